//! The requests that wait for a place in one peer's window. Their callers take turns.

use std::collections::BTreeMap;

use mad_wire::CommId;

/// A place in the line: by round, and then by age. Each caller has one request in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueuePosition {
    round: u64,
    number: u64,
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Line {
    /// With each request's caller.
    waiting: BTreeMap<QueuePosition, (CommId, u64)>,
    /// The last round of each caller that waits, and how many of its requests do.
    callers: BTreeMap<u64, (u64, usize)>,
    /// The round of the request that left last.
    round: u64,
    issued: u64,
}

impl Line {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn join(&mut self, id: CommId, caller: u64) -> QueuePosition {
        self.issued += 1;
        let (round, count) = self.callers.entry(caller).or_insert((self.round, 0));
        (*round, *count) = (*round + 1, *count + 1);
        let ticket = QueuePosition { round: *round, number: self.issued };
        self.waiting.insert(ticket, (id, caller));
        ticket
    }

    pub(super) fn leave(&mut self, ticket: QueuePosition) -> Option<CommId> {
        let (id, caller) = self.waiting.remove(&ticket)?;
        match self.callers.get_mut(&caller) {
            Some((_, count)) if *count > 1 => *count -= 1,
            _ => drop(self.callers.remove(&caller)),
        }
        Some(id)
    }

    pub(super) fn pop(&mut self) -> Option<CommId> {
        let &first = self.waiting.keys().next()?;
        self.round = first.round;
        self.leave(first)
    }
}
