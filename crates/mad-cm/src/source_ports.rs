//! Ephemeral ports.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use mad_agent::Namespace;
use mad_wire::ServiceId;
use mad_wire::cm::PortSpace;

use crate::Error;
use crate::listeners::Listeners;

/// A search passes over this many ports at once if all are taken.
const BLOCK: u16 = 64;

#[derive(Clone, Debug)]
pub(crate) struct SourcePorts {
    range: RangeInclusive<u16>,
    cursor: usize,
    users: HashMap<(PortSpace, u16), u32>,
    /// How many ports of each block have users.
    blocks: HashMap<(PortSpace, u16), u16>,
    /// Where the last search found every port taken, which saves searching again.
    exhausted: HashSet<PortSpace>,
}

impl SourcePorts {
    pub(crate) fn new(range: RangeInclusive<u16>, cursor: usize) -> Self {
        let (users, blocks, exhausted) = Default::default();
        Self { range, cursor, users, blocks, exhausted }
    }

    /// The next port in turn that has no listener, and if possible no connection either. The CM
    /// matches nothing by source port, so unlike Linux we need not stop at 28,232 connections.
    pub(crate) fn pick(
        &mut self,
        namespace: Namespace,
        space: PortSpace,
        listeners: &Listeners,
    ) -> Result<u16, Error> {
        let (size, may_share) = (self.range.len(), self.exhausted.contains(&space));
        let mut searched = 0;
        while searched < size {
            self.cursor = (self.cursor + 1) % size;
            searched += 1;
            let port = self.range.start() + self.cursor as u16;
            if !may_share && self.blocks.get(&(space, port / BLOCK)) == Some(&BLOCK) {
                let rest = usize::from((port | (BLOCK - 1)).min(*self.range.end()) - port);
                (self.cursor, searched) = (self.cursor + rest, searched + rest);
                continue;
            }
            if port != 0
                && (may_share || !self.users.contains_key(&(space, port)))
                && listeners.holding(namespace, ServiceId::from_port(space, port)).next().is_none()
            {
                return Ok(port);
            }
        }
        if self.exhausted.insert(space) {
            self.pick(namespace, space, listeners)
        } else {
            Err(Error::NoFreePort)
        }
    }

    /// Takes note that a port may have come free.
    pub(crate) fn search_again(&mut self) {
        self.exhausted.clear();
    }

    pub(crate) fn hold(&mut self, port: (PortSpace, u16)) {
        let users = self.users.entry(port).or_default();
        *users += 1;
        if *users == 1 {
            *self.blocks.entry((port.0, port.1 / BLOCK)).or_default() += 1;
        }
    }

    pub(crate) fn release(&mut self, port: (PortSpace, u16)) {
        if let Entry::Occupied(mut users) = self.users.entry(port) {
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
                self.blocks.entry((port.0, port.1 / BLOCK)).and_modify(|taken| *taken -= 1);
                self.exhausted.remove(&port.0);
            }
        }
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.users.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.users.len()
    }

    /// The users follow from the connections.
    pub(crate) fn hash_state(&self, state: &mut impl Hasher) {
        (self.cursor, self.exhausted.len()).hash(state);
    }
}
