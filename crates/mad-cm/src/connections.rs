//! The table of connections, and the two ways to find one by what the peer says.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use mad_agent::Instant;
use mad_wire::{CommId, Guid, Qpn};
use slab::Slab;

use crate::connection::{Connection, Side};
use crate::{Error, State};

/// A peer's node GUID, and one of its IDs or queue pair numbers. As bytes it has no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Remote([u8; 12]);

impl Remote {
    fn new(guid: Guid, number: u32) -> Self {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&guid.0.to_ne_bytes());
        bytes[8..].copy_from_slice(&number.to_ne_bytes());
        Self(bytes)
    }

    fn id_and_qpn(side: &Side) -> [Self; 2] {
        [side.id.0, side.qpn.get()].map(|number| Self::new(side.guid, number))
    }
}

impl Hash for Remote {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Connections {
    records: Slab<Connection>,
    /// We choose these keys, so a quick hash will do. A peer chooses the others.
    by_id: foldhash::HashMap<CommId, u32>,
    /// A hit here is a duplicate.
    by_remote_id: HashMap<Remote, CommId>,
    /// A hit here, without one above, is a stale connection.
    by_remote_qpn: HashMap<Remote, CommId>,
    /// How many are in each state.
    pub(crate) counts: [usize; State::ALL.len()],
}

impl Connections {
    pub(crate) fn insert(&mut self, connection: Connection) {
        // There are no more records than IDs, which have 32 bits.
        self.by_id.insert(connection.local.id, self.records.vacant_key() as u32);
        self.counts[connection.state as usize] += 1;
        self.records.insert(connection);
    }

    pub(crate) fn remove(&mut self, id: CommId) -> Option<Connection> {
        let connection = self.records.try_remove(self.by_id.remove(&id)? as usize)?;
        self.counts[connection.state as usize] -= 1;
        Some(connection)
    }

    /// Returns the state that it has left.
    pub(crate) fn set_state(&mut self, id: CommId, state: State) -> Option<(State, &Connection)> {
        let connection = self.records.get_mut(*self.by_id.get(&id)? as usize)?;
        let left = std::mem::replace(&mut connection.state, state);
        self.counts[left as usize] -= 1;
        self.counts[state as usize] += 1;
        Some((left, connection))
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.records.compact(|moved, _, to| self.by_id.insert(moved.local.id, to as u32).is_some());
        self.by_id.shrink_to_fit();
        self.by_remote_id.shrink_to_fit();
        self.by_remote_qpn.shrink_to_fit();
    }

    pub(crate) fn get(&self, id: CommId) -> Option<&Connection> {
        self.records.get(*self.by_id.get(&id)? as usize)
    }

    pub(crate) fn get_mut(&mut self, id: CommId) -> Option<&mut Connection> {
        self.records.get_mut(*self.by_id.get(&id)? as usize)
    }

    /// The connection for a user's call that only `state` allows.
    pub(crate) fn in_state(&mut self, id: CommId, state: State) -> Result<&mut Connection, Error> {
        let connection = self.get_mut(id).ok_or(Error::Ended)?;
        connection.require(state)?;
        Ok(connection)
    }

    /// The connection that a message names with both IDs. Like Linux, we compare nothing else.
    pub(crate) fn named(&mut self, ours: CommId, theirs: CommId) -> Option<&mut Connection> {
        self.get_mut(ours).filter(|connection| connection.remote.id == theirs)
    }

    pub(crate) fn with_remote_id(&self, guid: Guid, id: CommId) -> Option<CommId> {
        self.by_remote_id.get(&Remote::new(guid, id.0)).copied()
    }

    /// Finds the connection to a remote queue pair, and lets another take its place.
    pub(crate) fn take_remote_qpn(&mut self, guid: Guid, qpn: Qpn) -> Option<CommId> {
        self.by_remote_qpn.remove(&Remote::new(guid, qpn.get()))
    }

    pub(crate) fn index(&mut self, id: CommId, remote: &Side) {
        self.index_id(id, remote);
        self.by_remote_qpn.insert(Remote::new(remote.guid, remote.qpn.get()), id);
    }

    pub(crate) fn index_id(&mut self, id: CommId, remote: &Side) {
        self.by_remote_id.insert(Remote::new(remote.guid, remote.id.0), id);
    }

    pub(crate) fn unindex(&mut self, id: CommId, remote: &Side) {
        let tables = [&mut self.by_remote_id, &mut self.by_remote_qpn];
        for (table, key) in tables.into_iter().zip(Remote::id_and_qpn(remote)) {
            if let Entry::Occupied(entry) = table.entry(key)
                && *entry.get() == id
            {
                entry.remove();
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.records.iter().map(|(_, connection)| connection)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn index_len(&self) -> usize {
        self.by_remote_id.len() + self.by_remote_qpn.len()
    }

    pub(crate) fn hash_state(&self, now: Instant, id: CommId, state: &mut impl Hasher) {
        let Some(connection) = self.get(id) else { return };
        let [remote_id, remote_qpn] = Remote::id_and_qpn(&connection.remote);
        (self.by_remote_id.get(&remote_id), self.by_remote_qpn.get(&remote_qpn)).hash(state);
        let mut timeless = connection.clone();
        timeless.peer_gives_up = Instant::ZERO + (connection.peer_gives_up - now);
        (timeless.began, timeless.repeats) = (Instant::ZERO, 0);
        timeless.migration.iter_mut().for_each(|migration| migration.count_time_from(now));
        timeless.hash(state);
    }
}
