//! Deadlines in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};

use crate::Instant;

/// At most one deadline for each key. Every operation takes logarithmic time on average, and
/// allocates only to grow. Where no peer chooses the keys, `S` may be a quicker hash.
#[derive(Clone, Debug)]
pub struct Timers<K, S = RandomState> {
    by_key: HashMap<K, Instant, S>,
    /// Cancelled deadlines stay here until they come to the top, or outnumber the others.
    by_time: BinaryHeap<Reverse<(Instant, K)>>,
}

impl<K: Ord, S: Default> Default for Timers<K, S> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), by_time: BinaryHeap::new() }
    }
}

impl<K: Copy + Ord + Hash, S: BuildHasher> Timers<K, S> {
    /// Sets the deadline of `key`, in place of any that it had.
    pub fn set(&mut self, key: K, deadline: Instant) {
        self.by_time.push(Reverse((deadline, key)));
        if let Some(old) = self.by_key.insert(key, deadline) {
            self.after_cancel(key, old);
        }
    }

    /// Removes the deadline of `key`, if it has one.
    pub fn cancel(&mut self, key: K) {
        if let Some(old) = self.by_key.remove(&key) {
            self.after_cancel(key, old);
        }
    }

    /// Gives back the memory of deadlines that are gone.
    pub fn shrink_to_fit(&mut self) {
        self.by_key.shrink_to_fit();
        self.by_time.shrink_to_fit();
    }

    fn after_cancel(&mut self, key: K, deadline: Instant) {
        if self.by_key.is_empty() {
            return self.by_time.clear();
        }
        let is_live = |Reverse((at, key)): &Reverse<(Instant, K)>| self.by_key.get(key) == Some(at);
        if self.by_time.peek() == Some(&Reverse((deadline, key))) {
            while self.by_time.peek().is_some_and(|top| !is_live(top)) {
                self.by_time.pop();
            }
        }
        if self.by_time.len() > 2 * self.by_key.len() + 64 {
            let mut live = std::mem::take(&mut self.by_time).into_vec();
            live.retain(is_live);
            // A deadline that was cancelled and set again is there twice.
            live.sort_unstable();
            live.dedup();
            self.by_time = live.into();
        }
    }

    /// The deadline of `key`.
    pub fn get(&self, key: K) -> Option<Instant> {
        self.by_key.get(&key).copied()
    }

    /// The earliest deadline.
    pub fn next(&self) -> Option<Instant> {
        self.by_time.peek().map(|&Reverse((deadline, _))| deadline)
    }

    /// Removes the earliest deadline if it has come, and returns its key.
    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        let &Reverse((deadline, key)) = self.by_time.peek()?;
        (deadline <= now).then(|| {
            self.cancel(key);
            key
        })
    }

    /// How many deadlines there are.
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::*;

    #[test]
    fn they_agree_with_a_plain_map_and_keep_few_cancelled_ones() {
        let (mut timers, mut plain) = (Timers::<u8>::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..20_000 {
            let (key, at) = (rng.u8(..20), Instant::ZERO + Duration::from_secs(rng.u64(1..5)));
            let first = plain.iter().map(|(&key, &at)| (at, key)).min();
            assert_eq!(timers.next(), first.map(|(at, _)| at));
            if step % 1000 == 0 {
                // While this one is on top, nothing cancelled leaves by the top.
                timers.set(99, Instant::ZERO);
                plain.insert(99, Instant::ZERO);
            } else if step % 1000 > 800 && rng.bool() {
                let due = first.filter(|&(first, _)| first <= at).map(|(_, key)| key);
                assert_eq!(timers.pop_due(at), due);
                plain.retain(|&key, _| Some(key) != due);
            } else if rng.bool() {
                timers.set(key, at);
                plain.insert(key, at);
            } else {
                timers.cancel(key);
                plain.remove(&key);
            }
            assert_eq!((timers.len(), timers.get(key)), (plain.len(), plain.get(&key).copied()));
            assert!(timers.by_time.len() <= 2 * 21 + 64);
        }
    }
}
