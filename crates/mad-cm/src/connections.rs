//! The table of connections, and the two ways to find one by what the peer says.

use std::collections::HashMap;

use mad_wire::{CommId, Guid, Qpn};

use crate::connection::{Connection, Side};
use crate::{Error, State};

#[derive(Clone, Debug, Default)]
pub(crate) struct Connections {
    /// We choose these keys, so a quick hash will do. A peer chooses the others.
    by_id: foldhash::HashMap<CommId, Box<Connection>>,
    /// A hit here is a duplicate.
    by_remote_id: HashMap<(Guid, CommId), CommId>,
    /// A hit here, without one above, is a stale connection.
    by_remote_qpn: HashMap<(Guid, Qpn), CommId>,
}

impl Connections {
    pub(crate) fn insert(&mut self, connection: Connection) {
        self.by_id.insert(connection.local.id, Box::new(connection));
    }

    pub(crate) fn remove(&mut self, id: CommId) -> Option<Box<Connection>> {
        self.by_id.remove(&id)
    }

    pub(crate) fn get(&self, id: CommId) -> Option<&Connection> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub(crate) fn get_mut(&mut self, id: CommId) -> Option<&mut Connection> {
        self.by_id.get_mut(&id).map(Box::as_mut)
    }

    /// The connection for a user's call that only `state` allows.
    pub(crate) fn in_state(&mut self, id: CommId, state: State) -> Result<&mut Connection, Error> {
        match self.get_mut(id) {
            Some(connection) if connection.state == state => Ok(connection),
            Some(connection) if !connection.told_closed => Err(Error::WrongState(connection.state)),
            _ => Err(Error::Ended),
        }
    }

    /// The connection that a message names with both IDs. Like Linux, we compare nothing else.
    pub(crate) fn named(&mut self, ours: CommId, theirs: CommId) -> Option<&mut Connection> {
        self.get_mut(ours).filter(|connection| connection.remote.id == theirs)
    }

    pub(crate) fn with_remote_id(&self, guid: Guid, id: CommId) -> Option<CommId> {
        self.by_remote_id.get(&(guid, id)).copied()
    }

    /// Finds the connection to a remote queue pair, and lets another take its place.
    pub(crate) fn take_remote_qpn(&mut self, guid: Guid, qpn: Qpn) -> Option<CommId> {
        self.by_remote_qpn.remove(&(guid, qpn))
    }

    pub(crate) fn index(&mut self, id: CommId, remote: &Side) {
        self.by_remote_id.insert((remote.guid, remote.id), id);
        self.by_remote_qpn.insert((remote.guid, remote.qpn), id);
    }

    pub(crate) fn unindex(&mut self, id: CommId, remote: &Side) {
        if self.with_remote_id(remote.guid, remote.id) == Some(id) {
            self.by_remote_id.remove(&(remote.guid, remote.id));
        }
        if self.by_remote_qpn.get(&(remote.guid, remote.qpn)) == Some(&id) {
            self.by_remote_qpn.remove(&(remote.guid, remote.qpn));
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.by_id.values().map(Box::as_ref)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn index_len(&self) -> usize {
        self.by_remote_id.len() + self.by_remote_qpn.len()
    }
}
