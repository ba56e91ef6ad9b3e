//! What waits for neighbours to answer. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_agent::{Instant, Transmit};

use crate::umad::netlink::Hop;
use crate::{Destination, Error, Flow};

/// Linux asks three times, a second apart, and then gives up until it is prodded again.
/// This leaves room for five questions.
const PATIENCE: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Linux's neighbour table holds 1,024 by default.
const MAX_HOPS: usize = 4096;
const MAX_PER_HOP: usize = 4096;
/// Once all hops together have this many, each may still have its share.
const MAX_IN_ALL: usize = 32_768;
const SHARE: usize = 8;

/// All that waits for one neighbour.
#[derive(Debug)]
pub(in crate::umad) struct Waiters {
    pub(in crate::umad) destinations: BTreeSet<Destination>,
    pub(in crate::umad) parked: Vec<Transmit>,
    flow: Flow,
    next_probe: Instant,
    deadline: Instant,
}

impl Waiters {
    fn len(&self) -> usize {
        self.destinations.len() + self.parked.len()
    }
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    hops: BTreeMap<Hop, Waiters>,
    timers: BTreeSet<(Instant, Hop)>,
    count: usize,
}

impl Waiting {
    pub(super) fn has(&self, hop: Hop) -> bool {
        self.hops.contains_key(&hop)
    }

    /// Starts to wait for `hop`. Its first probe is due at once.
    pub(super) fn start(&mut self, now: Instant, hop: Hop, flow: Flow) -> Result<(), Error> {
        if self.hops.len() >= MAX_HOPS {
            return Err(Error::Overloaded { limit: MAX_HOPS, what: "neighbours are being sought" });
        }
        let (destinations, parked) = Default::default();
        let waiters =
            Waiters { destinations, parked, flow, next_probe: now, deadline: now + PATIENCE };
        self.hops.insert(hop, waiters);
        self.timers.insert((now, hop));
        Ok(())
    }

    pub(super) fn add_destination(&mut self, hop: Hop, to: Destination) -> Result<(), Error> {
        if !self.hops.get(&hop).is_some_and(|waiters| waiters.destinations.contains(&to)) {
            self.make_room(hop)?.destinations.insert(to);
        }
        Ok(())
    }

    pub(super) fn park(&mut self, hop: Hop, transmit: &Transmit) -> Result<(), Error> {
        self.make_room(hop)?.parked.push(*transmit);
        Ok(())
    }

    fn make_room(&mut self, hop: Hop) -> Result<&mut Waiters, Error> {
        let limit = if self.count < MAX_IN_ALL { MAX_PER_HOP } else { SHARE };
        let waiters = self.hops.get_mut(&hop).filter(|waiters| waiters.len() < limit);
        self.count += usize::from(waiters.is_some());
        waiters.ok_or(Error::Overloaded { limit, what: "MADs wait for this neighbour to answer" })
    }

    pub(super) fn end(&mut self, hop: Hop) -> Option<Waiters> {
        let waiters = self.hops.remove(&hop)?;
        self.timers.remove(&(waiters.next_probe, hop));
        self.count -= waiters.len();
        Some(waiters)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// A hop whose time has come, with the flow to probe. Without one, it is time to give up.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<(Hop, Option<Flow>)> {
        self.poll_timeout().filter(|&due| due <= now)?;
        let (_, hop) = self.timers.pop_first()?;
        let waiters = self.hops.get_mut(&hop)?;
        waiters.next_probe = (now + PROBE_INTERVAL).min(waiters.deadline);
        self.timers.insert((waiters.next_probe, hop));
        Some((hop, (now < waiters.deadline).then_some(waiters.flow)))
    }
}
