//! Deadlines that are never cancelled.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::{Hash, Hasher};

use mad_agent::Instant;

/// Most things of one kind last equally long, and so expire in the order in which they began.
/// Those take constant time here, and the others logarithmic time.
#[derive(Clone, Debug)]
pub(crate) struct Expiry<K> {
    in_order: VecDeque<(Instant, K)>,
    others: BinaryHeap<Reverse<(Instant, K)>>,
}

impl<K: Copy + Ord + Hash> Expiry<K> {
    pub(crate) fn new() -> Self {
        Self { in_order: VecDeque::new(), others: BinaryHeap::new() }
    }

    pub(crate) fn add(&mut self, key: K, at: Instant) {
        if self.in_order.back().is_none_or(|&(last, _)| last <= at) {
            self.in_order.push_back((at, key));
        } else {
            self.others.push(Reverse((at, key)));
        }
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        let firsts = [self.in_order.front(), self.others.peek().map(|first| &first.0)];
        Instant::earliest(firsts.map(|first| first.map(|&(at, _)| at)))
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<(Instant, K)> {
        let next = self.next().filter(|&next| next <= now)?;
        let in_order = self.in_order.pop_front_if(|(at, _)| *at == next);
        in_order.or_else(|| Some(self.others.pop()?.0))
    }

    /// Takes linear time.
    pub(crate) fn retain(&mut self, keep: impl Fn(K) -> bool) {
        self.in_order.retain(|&(_, key)| keep(key));
        self.others.retain(|&Reverse((_, key))| keep(key));
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.in_order.shrink_to_fit();
        self.others.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    pub(crate) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        let all = self.in_order.iter().chain(self.others.iter().map(|other| &other.0));
        let mut left: Vec<_> = all.map(|&(at, key)| (at - now, key)).collect();
        left.sort_unstable();
        left.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn keys_expire_in_the_order_of_their_times() {
        let (mut expiry, at) = (Expiry::new(), |secs| Instant::ZERO + Duration::from_secs(secs));
        [3, 5, 1, 8, 4, 9, 6, 2].into_iter().for_each(|key| expiry.add(key, at(key)));
        expiry.retain(|key| key != 2 && key != 5);
        assert_eq!((expiry.len(), expiry.next()), (6, Some(at(1))));
        let due = std::iter::from_fn(|| expiry.pop_due(at(8))).map(|(_, key)| key);
        assert_eq!(due.collect::<Vec<_>>(), [1, 3, 4, 6, 8]);
    }
}
