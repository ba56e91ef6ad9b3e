//! The local ports, what we hold on them, and what follows when they change.

use mad_agent::{Port, PortState};
use mad_port::Error;
use mad_wire::PortId;

use super::{Engine, Job};
use crate::{Cause, Key, Need, Notice};

impl Engine {
    /// The ports as they are now.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// One of them.
    pub fn port(&self, id: PortId) -> Result<&Port, Cause> {
        self.ports.iter().find(|port| port.id == id).ok_or(Error::PortGone(id).into())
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
            let reason = "the configuration leaves it out; use another port";
            return Err(Cause::Incapable { port: port.to_string(), reason });
        }
        let agent = self.dispatcher.register(id, self.mode.registration())?;
        if let Err(error) = self.transport.claim(id, self.mode.registration()) {
            self.dispatcher.unregister(agent);
            return Err(error.into());
        }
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

    /// A number that changes whenever a port does, or our hold on one.
    pub const fn port_changes(&self) -> u64 {
        self.port_changes
    }

    /// Gives up the CM class of every port, so that another program can take it.
    pub fn release_cm(&mut self) {
        for (port, agent) in std::mem::take(&mut self.cm_agents) {
            self.dispatcher.unregister(agent);
            self.transport.release(port, self.mode.registration());
        }
    }

    /// Marks a port as that of a subnet manager until the key is closed.
    pub fn mark_sm(&mut self, port: PortId) -> Result<Key, Cause> {
        if !self.is_marked_sm(port) {
            self.transport.set_is_sm(port, true)?;
        }
        Ok(self.begin(Job::SmMark(port)))
    }

    /// Sends [`Notice::PortChanged`] until the key is closed.
    pub fn watch(&mut self, port: PortId) -> Key {
        self.begin(Job::Watch(port))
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

    /// Takes on a new port all that our jobs held there before, or want everywhere.
    pub(super) fn on_port_added(&mut self, port: Port) {
        let (id, label, has_cm) = (port.id, port.to_string(), self.may_claim(&port));
        self.on_port_changed(port);
        for key in self.standing.clone() {
            let resumed = match self.jobs[&key] {
                Job::Listener(_) if has_cm => self.claim_cm(id),
                Job::Server(on, registration, _) if on == id => {
                    self.transport.claim(id, registration.with_acks()).map_err(Cause::from)
                }
                Job::SmMark(on) if on == id => {
                    self.transport.set_is_sm(id, true).map_err(Cause::from)
                }
                _ => Ok(()),
            };
            if let Err(cause) = resumed {
                return tracing::warn!("cannot serve {label}: {cause}");
            }
        }
    }

    pub(super) fn on_port_changed(&mut self, port: Port) {
        let id = port.id;
        self.port_changes += 1;
        self.dispatcher.set_port(&port);
        self.cm.set_port(port.clone());
        for &key in &self.standing {
            if matches!(self.jobs[&key], Job::Watch(on) if on == id) {
                self.notices.push_back((key, Notice::PortChanged(Box::new(port.clone()))));
            }
        }
        match self.ports.iter_mut().find(|known| known.id == id) {
            Some(known) => *known = port,
            None => self.ports.push(port),
        }
        self.ask_paths_again(id);
        self.renew_holdings(id);
    }

    pub(super) fn on_port_removed(&mut self, id: PortId) {
        self.port_changes += 1;
        self.ports.retain(|port| port.id != id);
        self.clients.retain(|&(port, _)| port != id);
        if let Some(agent) = self.cm_agents.remove(&id) {
            self.dispatcher.unregister(agent);
        }
        self.dispatcher.handle_port_gone(self.now, id);
        self.cm.remove_port(self.now, id);
        self.paths.flush(id);
        self.renew_holdings(id);
    }
}
