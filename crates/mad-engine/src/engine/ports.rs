//! The local ports, what we hold on them, and what follows when they change.

use mad_agent::{AgentId, Namespace, Port, PortState, Registration};
use mad_port::{Error, HostEvent};
use mad_wire::{PKey, PortId};

use super::listeners::can_reach;
use super::{Engine, Job};
use crate::{Cause, Handle, Need, roce_defaults};

impl Engine {
    /// The ports as they are now.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// One of them.
    pub fn port(&self, id: PortId) -> Result<&Port, Cause> {
        self.ports.iter().find(|port| port.id == id).ok_or_else(|| Error::PortGone(id).into())
    }

    /// Asks both the dispatcher and the transport for some requests.
    pub(super) fn claim(&mut self, id: PortId, wanted: Registration) -> Result<AgentId, Cause> {
        let agent = self.dispatcher.register(id, wanted)?;
        let claimed = self.transport.claim(id, wanted.with_acks());
        claimed.inspect_err(|_| self.dispatcher.unregister(agent))?;
        Ok(agent)
    }

    pub(super) fn unclaim(&mut self, id: PortId, held: Registration, agent: AgentId) {
        self.dispatcher.unregister(agent);
        self.transport.release(id, held.with_acks());
    }

    /// Takes the CM class of a port, unless it is ours already.
    pub fn claim_cm(&mut self, id: PortId) -> Result<(), Cause> {
        if self.cm_agents.contains_key(&id) {
            return Ok(());
        }
        let port = self.port(id)?;
        if !port.has_cm() {
            return Err(Cause::lacks(port, Need::Gsi));
        } else if !self.may_claim(port) {
            let reason = match self.is_kernels(port) {
                true => {
                    "the kernel's ib_cm serves it, and the configuration leaves it out; use another port"
                }
                false => "the configuration leaves it out; use another port",
            };
            return Err(Cause::incapable(port, reason));
        }
        let agent = self.claim(id, self.mode.registration())?;
        self.cm_agents.insert(id, agent);
        self.port_changes += 1;
        Ok(())
    }

    /// Whether the port has a CM, and the configuration lets us take it.
    pub fn may_claim(&self, port: &Port) -> bool {
        let is_chosen =
            self.cm_ports.is_empty() || self.cm_ports.iter().any(|any| any.allows(port));
        port.has_cm() && (is_chosen || self.cm_agents.contains_key(&port.id))
    }

    /// Whether the kernel holds the class that our CM speaks on.
    pub fn is_kernels(&self, port: &Port) -> bool {
        port.has_kernel_cm && !self.mode.is_beside_kernel()
    }

    /// A number that changes whenever a port does, or our hold on one.
    pub const fn port_changes(&self) -> u64 {
        self.port_changes
    }

    /// Gives up the CM class of every port, so that another program can take it.
    pub fn release_cm(&mut self) {
        for (port, agent) in std::mem::take(&mut self.cm_agents) {
            self.unclaim(port, self.mode.registration(), agent);
        }
    }

    /// Marks a port as that of a subnet manager until the key is closed.
    pub fn mark_sm(&mut self, handle: Handle, port: PortId) -> Result<(), Cause> {
        if !self.is_marked_sm(port) {
            self.transport.set_is_sm(port, true)?;
        }
        self.begin(self.key(handle), Job::SmMark(port));
        Ok(())
    }

    pub(super) fn active_port(&self, id: PortId) -> Result<&Port, Cause> {
        match self.port(id)? {
            port if port.state == PortState::Active => Ok(port),
            port => Err(Error::PortDown { port: port.to_string(), state: port.state }.into()),
        }
    }

    fn is_marked_sm(&self, port: PortId) -> bool {
        self.standing.iter().any(|key| matches!(self.jobs[key], Job::SmMark(on) if on == port))
    }

    pub(super) fn unmark_sm(&mut self, port: PortId) {
        if !self.is_marked_sm(port)
            && let Err(error) = self.transport.set_is_sm(port, false)
        {
            tracing::debug!(%port, "the port's mark went with it: {error}");
        }
    }

    /// Takes on a new port all that our jobs held there before. One refusal stops no other job.
    pub(super) fn on_port_added(&mut self, port: Port) {
        let (id, label) = (port.id, port.to_string());
        self.on_port_changed(port);
        for key in &self.standing {
            let resumed = match &self.jobs[key] {
                Job::Server(served, _) if served.0 == id => {
                    self.transport.claim(id, served.1.with_acks())
                }
                Job::SmMark(on) if *on == id => self.transport.set_is_sm(id, true),
                _ => Ok(()),
            };
            if let Err(cause) = resumed {
                tracing::warn!("cannot serve {label}: {cause}");
            }
        }
    }

    /// A listener's address may have come to a port that it did not need before.
    fn claim_for_listeners(&mut self, port: &Port) {
        let needs_port = |key| match &self.jobs[key] {
            Job::Listener(_, bound) => can_reach(port, bound.0, bound.1),
            _ => false,
        };
        if !self.cm_agents.contains_key(&port.id)
            && self.may_claim(port)
            && !self.is_kernels(port)
            && self.standing.iter().any(needs_port)
            && let Err(cause) = self.claim_cm(port.id)
        {
            tracing::warn!("cannot listen on {port}: {cause}");
        }
    }

    /// Takes in the changes of the host that are under way, without waiting for their news.
    pub fn refresh_ports(&mut self) {
        self.transport.refresh(self.scheduler.now());
        self.take_ports();
    }

    /// Has the ports' states and LIDs read more often for a while, since someone looks at them.
    pub fn need_status(&mut self) {
        self.transport.need_status(self.scheduler.now());
    }

    /// An idle stack reads a port's state seldom, so it looks again before work fails for that.
    pub fn recheck_if_down(&mut self, id: PortId) {
        if self.port(id).is_ok_and(|port| port.state != PortState::Active) {
            self.call(|engine| engine.recheck(id));
        }
    }

    /// The same holds for its partitions.
    pub(super) fn recheck_unless_member(&mut self, id: PortId, pkey: PKey) {
        if self.port(id).is_ok_and(|port| port.has_sa() && port.pkey_index(pkey).is_none()) {
            self.recheck(id);
        }
    }

    fn recheck(&mut self, id: PortId) {
        self.transport.recheck(self.now, id);
        self.take_ports();
    }

    fn take_ports(&mut self) {
        for port in self.transport.ports() {
            if self.port(port.id).is_ok() {
                self.on_port_changed(port);
            }
        }
    }

    /// What `find` finds in the ports. If that is nothing, it may have come a moment ago.
    pub(super) fn find_in_ports<T>(&mut self, find: impl Fn(&Self) -> Option<T>) -> Option<T> {
        find(self).or_else(|| {
            self.refresh_ports();
            find(self)
        })
    }

    pub(super) fn on_port_changed(&mut self, mut port: Port) {
        roce_defaults::apply(&self.roce_defaults, &mut port);
        let (id, at) = (port.id, self.ports.iter().position(|known| known.id == port.id));
        let mut before = match at {
            Some(at) if self.ports[at] == port => return,
            Some(at) => std::mem::replace(&mut self.ports[at], port.clone()),
            None => {
                self.ports.push(port.clone());
                Port::default()
            }
        };
        self.port_changes += 1;
        self.dispatcher.set_port(&port);
        self.cm.set_port(port.clone());
        self.claim_for_listeners(&port);

        // The subnet administrator's answers do not depend on the host's interfaces.
        (before.interfaces, before.uses_ipoib) = (port.interfaces.clone(), port.uses_ipoib);
        if before != port {
            // On these Linux takes every membership as lost, and a subnet manager does drop them.
            let place = |it: &Port| (it.state, it.lid, it.sm_lid);
            self.ask_paths_again(id);
            self.renew_holdings(id, place(&before) != place(&port));
        }
    }

    pub(super) fn on_port_removed(&mut self, id: PortId) {
        self.port_changes += 1;
        self.ports.retain(|port| port.id != id);
        self.host_events.push_back((Namespace::OWN, HostEvent::PortRemoved(id)));
        self.clients.retain(|&(port, _)| port != id);
        if let Some(agent) = self.cm_agents.remove(&id) {
            self.dispatcher.unregister(agent);
        }
        self.dispatcher.handle_port_gone(self.now, id);
        self.cm.remove_port(self.now, id);
        self.paths.flush(id);
        self.renew_holdings(id, true);
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use mad_cm::Serves;

    use super::*;
    use crate::Config;

    #[test]
    fn a_listener_takes_a_port_when_its_address_comes_there_and_no_sooner() {
        let host = mad_sim::Fabric::new(1).add_host("server");
        let mut engine = Engine::new(Box::new(host.transport()), Config::default());
        let address = SocketAddr::from((host.ipv4(), 7471));
        engine.add_listener(engine.key(Handle(1)), address.into(), Serves::Connections, 1).unwrap();

        let with_address = engine.ports[0].clone();
        let mut without = with_address.clone();
        without.gids.retain(|entry| entry.gid.to_ip() != address.ip());
        engine.on_port_added(without);
        assert!(engine.cm_agents.is_empty());
        engine.on_port_changed(with_address);
        assert!(engine.cm_agents.contains_key(&host.port()));
    }
}
