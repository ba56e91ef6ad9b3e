//! Ephemeral ports.

use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use mad_wire::ServiceId;
use mad_wire::cm::PortSpace;

use crate::Error;
use crate::listeners::Listeners;

#[derive(Clone, Debug)]
pub(crate) struct SourcePorts {
    range: RangeInclusive<u16>,
    cursor: usize,
    users: HashMap<(PortSpace, u16), u32>,
    /// Where the last search found every port taken, which saves searching again.
    exhausted: HashSet<PortSpace>,
}

impl SourcePorts {
    pub(crate) fn new(range: RangeInclusive<u16>, cursor: usize) -> Self {
        Self { range, cursor, users: HashMap::default(), exhausted: HashSet::default() }
    }

    /// The next port in turn that has no listener, and if possible no connection either. The CM
    /// matches nothing by source port, so unlike Linux we need not stop at 28,232 connections.
    pub(crate) fn pick(&mut self, space: PortSpace, listeners: &Listeners) -> Result<u16, Error> {
        let (size, may_share) = (self.range.len(), self.exhausted.contains(&space));
        for _ in 0..size {
            self.cursor = (self.cursor + 1) % size;
            let port = self.range.start() + self.cursor as u16;
            if port != 0
                && (may_share || !self.users.contains_key(&(space, port)))
                && !listeners.has(ServiceId::from_port(space, port))
            {
                return Ok(port);
            }
        }
        if self.exhausted.insert(space) {
            self.pick(space, listeners)
        } else {
            Err(Error::NoFreePort)
        }
    }

    /// Takes note that a port may have come free.
    pub(crate) fn search_again(&mut self) {
        self.exhausted.clear();
    }

    pub(crate) fn hold(&mut self, port: (PortSpace, u16)) {
        *self.users.entry(port).or_default() += 1;
    }

    pub(crate) fn release(&mut self, port: (PortSpace, u16)) {
        if let Entry::Occupied(mut users) = self.users.entry(port) {
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
                self.exhausted.remove(&port.0);
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.users.len()
    }
}
