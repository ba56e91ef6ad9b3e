//! Whom the engine works for when many programs share it, and what each may reach.

use mad_agent::{Namespace, Path};
use mad_port::{HostEvent, NamespaceSockets};

use super::Engine;
use crate::{Cause, Handle, Key, SessionId};

/// One of a daemon's clients. The default is the engine's own process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    /// Its user, who cannot name a queue pair while it is in another user's connection.
    pub user: Option<u32>,
    /// Its session. Sessions take turns in a peer's window.
    pub session: SessionId,
    /// Its network namespace, whose addresses, routes and port space it has.
    pub namespace: Namespace,
}

impl Engine {
    /// Makes the calls that follow those of `caller`.
    pub const fn act_for(&mut self, caller: Caller) {
        self.caller = caller;
        self.cm.queue_as(caller.session);
    }

    pub(super) const fn key(&self, handle: Handle) -> Key {
        Key { session: self.caller.session, handle }
    }

    /// Serves a namespace from now on.
    pub fn add_namespace(&mut self, id: Namespace, sockets: NamespaceSockets) -> Result<(), Cause> {
        self.transport.add_namespace(id, sockets)?;
        self.namespaces.insert(id);
        self.refresh_ports();
        self.call(Self::release_early_requests);
        Ok(())
    }

    /// Lets go of a namespace, so that the kernel can free it.
    pub fn remove_namespace(&mut self, id: Namespace) {
        self.namespaces.remove(&id);
        self.transport.remove_namespace(id);
    }

    /// The next change of a bond or a neighbour, or the next removal of a port.
    pub fn poll_host_event(&mut self) -> Option<(Namespace, HostEvent)> {
        self.host_events.pop_front()
    }

    /// Keeps a path within a namespace. The caller may have written the path itself.
    pub(super) fn confine(&mut self, path: &mut Path, namespace: Namespace) -> Result<(), Cause> {
        if self.port(path.port).is_ok_and(|port| port.is_roce()) {
            path.local_gid.namespace = namespace;
        }
        let is_within = |engine: &Self| {
            let port = engine.port(path.port).ok()?;
            match port.is_roce() {
                true => port.locate(&path.local_gid).map(drop),
                false => {
                    port.interfaces_in(namespace).find(|it| it.is_in_partition(path.pkey)).map(drop)
                }
            }
        };
        if namespace.is_own() {
            Ok(())
        } else {
            self.find_in_ports(is_within).ok_or(Cause::OutsideNamespace)
        }
    }
}
