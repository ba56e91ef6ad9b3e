//! Which user has named which queue pair.
//!
//! A peer closes a live connection whose queue pair turns up in another request. So where users
//! share a CM, one who named another's queue pair could close that user's connection.

use std::collections::BTreeMap;

use mad_agent::Namespace;
use mad_wire::{CommId, Guid, PortId, Qpn};

use super::{Caller, Engine};
use crate::Cause;

/// A device, and a number on it. Every connection has one, so it has no padding.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
pub(super) struct QueuePair(Guid, Qpn);

/// The user of each connection that names a queue pair. Those of one queue pair have the same.
#[derive(Debug, Default)]
pub(super) struct Owners(BTreeMap<(Guid, Qpn, CommId), (u32, Namespace)>);

impl Owners {
    /// Returns what [`Self::release`] needs. Only a daemon's callers are tracked.
    pub(super) fn take(
        &mut self,
        id: CommId,
        (guid, qpn): (Guid, Qpn),
        by: Caller,
    ) -> Option<QueuePair> {
        self.0.insert((guid, qpn, id), (by.user?, by.namespace));
        Some(QueuePair(guid, qpn))
    }

    pub(super) fn release(&mut self, id: CommId, named: Option<QueuePair>) {
        named.map(|QueuePair(guid, qpn)| self.0.remove(&(guid, qpn, id)));
    }
}

impl Engine {
    /// Lets `caller` name a queue pair, unless that is in another user's connection.
    ///
    /// The kernel settles such a conflict, since it knows whose the queue pair is. If it is nobody's,
    /// the host's root wins, and else whoever came first. The loser's connections are closed.
    pub(super) fn clear_qpn(
        &mut self,
        port: PortId,
        qpn: Qpn,
        caller: Caller,
    ) -> Result<(), Cause> {
        let Some(user) = caller.user else { return Ok(()) };
        let naming = (port.guid, qpn, CommId(0))..=(port.guid, qpn, CommId(u32::MAX));
        let holder = match self.owners.0.range(naming.clone()).next() {
            Some((_, &holder)) if holder != (user, caller.namespace) => holder,
            _ => return Ok(()),
        };
        let wins = match self.transport.user_of(port, qpn) {
            Some(owner) if owner == holder.0 => false,
            owner => owner == Some(user) || (user == 0 && caller.namespace.is_own()),
        };
        if !wins {
            return Err(Cause::QpnTaken(qpn));
        }
        tracing::warn!(uid = holder.0, "closing the connections that name another's QPN {qpn}");
        for ((.., id), _) in self.owners.0.extract_if(naming, |_, _| true) {
            self.cm.abandon(self.now, id);
        }
        // Their other ends may be on this host, and would make the winner's connection look stale.
        self.cm.forget_remote_qpn(port.guid, qpn);
        Ok(())
    }
}
