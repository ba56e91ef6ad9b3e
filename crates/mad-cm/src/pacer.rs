//! A window of unanswered requests for each peer.
//!
//! A port's receive queue has 512 entries, and what overflows it costs a whole timeout.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use mad_agent::{Address, Instant, Timers};
use mad_wire::{CommId, Gid, Lid, PortId};

/// After this, a request has long left the peer's receive queue, answered or not. Giving up its
/// place then keeps one slow listener from blocking the others on its host.
const MAX_HOLD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Peer(PortId, Lid, Gid);

impl From<&Address> for Peer {
    fn from(address: &Address) -> Self {
        match address.grh {
            Some(grh) => Self(address.port, Lid(0), grh.remote),
            None => Self(address.port, address.lid, Gid::default()),
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Lane {
    /// Oldest first, each with the time when it gives up its place.
    flying: VecDeque<(CommId, Instant)>,
    /// May hold requests that have ended meanwhile.
    waiting: VecDeque<CommId>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pacer {
    window: usize,
    lanes: HashMap<Peer, Lane>,
    /// For each lane with a queue, when its oldest request gives up its place.
    stalls: Timers<Peer>,
}

impl Pacer {
    pub(crate) fn new(window: usize) -> Self {
        Self { window: window.max(1), lanes: HashMap::new(), stalls: Timers::default() }
    }

    pub(crate) fn enqueue(&mut self, peer: Peer, id: CommId) {
        self.lanes.entry(peer).or_default().waiting.push_back(id);
    }

    /// Frees the place of `id`, if it holds one.
    pub(crate) fn release(&mut self, peer: Peer, id: CommId) {
        let Some(lane) = self.lanes.get_mut(&peer) else { return };
        if let Some(place) = lane.flying.iter().position(|&(flying, _)| flying == id) {
            lane.flying.remove(place);
        }
    }

    /// The next request that may go to `peer`. After any change, call this until it gives `None`.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        peer: Peer,
        still_waits: impl Fn(CommId) -> bool,
    ) -> Option<CommId> {
        let lane = self.lanes.get_mut(&peer)?;
        while lane.flying.pop_front_if(|(_, until)| *until <= now).is_some() {}
        while lane.waiting.pop_front_if(|id| !still_waits(*id)).is_some() {}
        if let Some(id) = lane.waiting.pop_front_if(|_| lane.flying.len() < self.window) {
            lane.flying.push_back((id, now + MAX_HOLD));
            return Some(id);
        }
        match lane.flying.front() {
            Some(&(_, until)) if !lane.waiting.is_empty() => self.stalls.set(peer, until),
            Some(_) => self.stalls.cancel(peer),
            None => {
                self.stalls.cancel(peer);
                self.lanes.remove(&peer);
            }
        }
        None
    }

    pub(crate) fn pop_stalled(&mut self, now: Instant) -> Option<Peer> {
        self.stalls.pop_due(now)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.stalls.next()
    }

    pub(crate) fn len(&self) -> usize {
        self.lanes.len()
    }
}
