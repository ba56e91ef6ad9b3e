//! A window of unanswered requests for each peer.
//!
//! A port's receive queue has 512 entries, and what overflows it costs a whole timeout.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use mad_agent::{Address, Instant, Timers};
use mad_wire::{CommId, Gid, Lid, PortId};

/// After this, a request has long left the peer's receive queue, answered or not. Giving up its
/// place then keeps one slow listener from blocking the others on its host.
const MAX_HOLD: Duration = Duration::from_millis(500);

/// The part of an [`Address`] that tells peers apart. A LID names one only within a port's subnet.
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

/// One request's turn. A connection that asks again gets a new one, at the end of the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) peer: Peer,
    /// Its place in the line: by round, and then by age.
    round: u64,
    number: u64,
}

/// Both tables are by ticket, so the oldest comes first.
#[derive(Clone, Debug, Default)]
struct Lane {
    /// When each request that has left gives up its place.
    flying: BTreeMap<u64, Instant>,
    /// By round and number, with the caller. Each caller has one message in a round.
    waiting: BTreeMap<(u64, u64), (CommId, u64)>,
    /// The round of the message that left last.
    round: u64,
    /// The last round of each caller that waits, and how many of its messages do.
    callers: BTreeMap<u64, (u64, usize)>,
}

impl Lane {
    fn leave_line(&mut self, place: (u64, u64)) -> Option<CommId> {
        let (id, caller) = self.waiting.remove(&place)?;
        match self.callers.get_mut(&caller) {
            Some((_, count)) if *count > 1 => *count -= 1,
            _ => drop(self.callers.remove(&caller)),
        }
        Some(id)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pacer {
    window: usize,
    lanes: HashMap<Peer, Lane>,
    /// For each lane with a queue, when its oldest request gives up its place.
    stalls: Timers<Peer>,
    issued: u64,
    /// Whose messages are being put in line.
    pub(crate) caller: u64,
}

impl Pacer {
    pub(crate) fn new(window: usize) -> Self {
        let (lanes, stalls) = Default::default();
        Self { window: window.max(1), lanes, stalls, issued: 0, caller: 0 }
    }

    pub(crate) fn enqueue(&mut self, peer: Peer, id: CommId) -> Ticket {
        self.issued += 1;
        let lane = self.lanes.entry(peer).or_default();
        let (round, count) = lane.callers.entry(self.caller).or_insert((lane.round, 0));
        (*round, *count) = (*round + 1, *count + 1);
        lane.waiting.insert((*round, self.issued), (id, self.caller));
        Ticket { peer, round: *round, number: self.issued }
    }

    /// Frees a place in the window or in the queue, if `ticket` still holds one.
    pub(crate) fn release(&mut self, ticket: Ticket) {
        if let Some(lane) = self.lanes.get_mut(&ticket.peer) {
            lane.flying.remove(&ticket.number);
            lane.leave_line((ticket.round, ticket.number));
        }
    }

    /// The next request that may go to `peer`. After any change, call this until it gives `None`.
    pub(crate) fn admit(&mut self, now: Instant, peer: Peer) -> Option<(CommId, Ticket)> {
        let lane = self.lanes.get_mut(&peer)?;
        while let Some(oldest) = lane.flying.first_entry().filter(|entry| *entry.get() <= now) {
            oldest.remove();
        }
        if lane.flying.len() < self.window
            && let Some(&(round, number)) = lane.waiting.keys().next()
            && let Some(id) = lane.leave_line((round, number))
        {
            lane.round = round;
            lane.flying.insert(number, now + MAX_HOLD);
            return Some((id, Ticket { peer, round, number }));
        }
        match lane.flying.values().next() {
            Some(&until) if !lane.waiting.is_empty() => self.stalls.set(peer, until),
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
