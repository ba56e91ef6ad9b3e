//! Whose turn it is on one queue pair.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use mad_wire::{Class, Mad};

use crate::peer::Peer;
use crate::{Address, Refused, TransactionId};

/// Where a request goes. Directed SMPs share one LID, and differ in their route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    peer: Peer,
    route_hash: u64,
}

impl Destination {
    pub(crate) fn of(to: &Address, request: &Mad) -> Self {
        let mut route = DefaultHasher::new();
        if request.header.class() == Class::SUBNET_DIRECTED {
            request.directed_header().route().hash(&mut route);
        }
        Self { peer: Peer::at(to), route_hash: route.finish() }
    }
}

#[derive(Clone, Debug, Default)]
struct Line {
    in_flight: usize,
    /// Oldest first, since IDs only grow.
    queued: BTreeSet<TransactionId>,
    /// Its key in [`Window::turns`].
    turn: Option<u64>,
}

/// Destinations take turns, and none gets more than half of the window or of the queue, so that
/// a dead one delays only its own requests.
#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    in_flight: usize,
    queued: usize,
    lines: HashMap<Destination, Line>,
    turns: BTreeMap<u64, Destination>,
    turns_given: u64,
}

impl Window {
    /// Queues a transaction, unless it would have to wait behind `limit` others.
    pub(crate) fn join(
        &mut self,
        to: Destination,
        id: TransactionId,
        size: usize,
        limit: usize,
    ) -> Result<(), Refused> {
        let (flying, queued) =
            self.lines.get(&to).map_or((0, 0), |line| (line.in_flight, line.queued.len()));
        let must_wait = self.in_flight >= size || flying >= size.div_ceil(2);
        if must_wait && self.queued >= limit {
            return Err(Refused::QueueFull(self.queued));
        } else if must_wait && queued >= limit.div_ceil(2) {
            return Err(Refused::QueueFull(queued));
        }
        self.lines.entry(to).or_default().queued.insert(id);
        self.queued += 1;
        self.review(to, size);
        Ok(())
    }

    /// The next transaction that may start.
    pub(crate) fn admit(&mut self, size: usize) -> Option<TransactionId> {
        if self.in_flight >= size {
            return None;
        }
        let (_, to) = self.turns.pop_first()?;
        let line = self.lines.get_mut(&to)?;
        let id = line.queued.pop_first()?;
        line.turn = None;
        line.in_flight += 1;
        self.in_flight += 1;
        self.queued -= 1;
        self.review(to, size);
        Some(id)
    }

    /// Takes a transaction out of the queue, or out of the window.
    pub(crate) fn leave(&mut self, to: Destination, id: TransactionId, size: usize) {
        let Some(line) = self.lines.get_mut(&to) else { return };
        if line.queued.remove(&id) {
            self.queued -= 1;
        } else {
            line.in_flight -= 1;
            self.in_flight -= 1;
        }
        self.review(to, size);
    }

    /// Gives a destination a turn if it can use one, and forgets it if it is idle.
    fn review(&mut self, to: Destination, size: usize) {
        let Some(line) = self.lines.get_mut(&to) else { return };
        if line.queued.is_empty() || line.in_flight >= size.div_ceil(2) {
            line.turn.take().and_then(|turn| self.turns.remove(&turn));
        } else if line.turn.is_none() {
            self.turns_given += 1;
            line.turn = Some(self.turns_given);
            self.turns.insert(self.turns_given, to);
        }
        if line.queued.is_empty() && line.in_flight == 0 {
            self.lines.remove(&to);
        }
    }
}
