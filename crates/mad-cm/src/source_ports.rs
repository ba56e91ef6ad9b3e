//! Ephemeral ports.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use mad_wire::ServiceId;
use mad_wire::cm::PortSpace;

use crate::Error;
use crate::listeners::Listeners;

/// How many busy ports are passed over before one is shared. The CM matches nothing by source
/// port, so unlike Linux we need not stop at 28,232 connections.
const MAX_PROBES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct SourcePorts {
    range: RangeInclusive<u16>,
    cursor: usize,
    users: HashMap<(PortSpace, u16), u32>,
}

impl SourcePorts {
    pub(crate) fn new(range: RangeInclusive<u16>, cursor: usize) -> Self {
        Self { range, cursor, users: HashMap::new() }
    }

    /// The next port in turn that has no listener, and if possible no connection either.
    pub(crate) fn pick(&mut self, space: PortSpace, listeners: &Listeners) -> Result<u16, Error> {
        let (size, mut busy) = (self.range.len(), None);
        for probe in 0..size {
            self.cursor = (self.cursor + 1) % size;
            let port = self.range.start() + self.cursor as u16;
            if port == 0 || listeners.has(ServiceId::from_port(space, port)) {
                continue;
            }
            if probe >= MAX_PROBES || !self.users.contains_key(&(space, port)) {
                return Ok(port);
            }
            busy = Some(port);
        }
        busy.ok_or(Error::NoFreePort)
    }

    pub(crate) fn hold(&mut self, port: (PortSpace, u16)) {
        *self.users.entry(port).or_default() += 1;
    }

    pub(crate) fn release(&mut self, port: (PortSpace, u16)) {
        if let Entry::Occupied(mut users) = self.users.entry(port) {
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.users.len()
    }
}
