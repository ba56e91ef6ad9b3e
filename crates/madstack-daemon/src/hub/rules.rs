//! The rules of sharing: what each user holds, and what it may have.

use std::collections::BTreeMap;

use mad_agent::Namespace;
use mad_cm::Service;
use mad_engine::{Cause, SessionId, Target};
use mad_wire::ServiceId;

use super::{Hub, Session};
use crate::entry::{Kind, Owner};

/// The last quarter of the ephemeral ports is for users who have fewer listeners than this.
const FEW_LISTENERS: usize = 64;

/// What one user holds.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub(super) clients: usize,
    ids: usize,
    listeners: usize,
    groups: usize,
    pub(super) queued_events: usize,
}

#[derive(Debug, Default)]
pub(super) struct Usages {
    by_user: BTreeMap<u32, Usage>,
    /// The listeners of all users, in each namespace and port space.
    by_port_space: BTreeMap<(Namespace, u16), usize>,
}

impl Usages {
    pub(super) fn of(&mut self, uid: u32) -> &mut Usage {
        self.by_user.entry(uid).or_default()
    }

    pub(super) fn add(&mut self, owner: Owner, kind: &Kind) {
        let usage = self.of(owner.uid);
        usage.ids += 1;
        usage.groups += usize::from(kind.is_group());
        usage.listeners += usize::from(kind.is_listener());
        if let Some(space) = port_space(owner, kind) {
            *self.by_port_space.entry(space).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, owner: Owner, kind: &Kind) {
        let usage = self.of(owner.uid);
        usage.ids -= 1;
        usage.groups -= usize::from(kind.is_group());
        usage.listeners -= usize::from(kind.is_listener());
        if let Some(space) = port_space(owner, kind)
            && let Some(count @ 2..) = self.by_port_space.remove(&space)
        {
            self.by_port_space.insert(space, count - 1);
        }
    }

    pub(super) fn forget_if_idle(&mut self, uid: u32) {
        if self.by_user.get(&uid) == Some(&Usage::default()) {
            self.by_user.remove(&uid);
        }
    }

    pub(super) fn listeners(&self) -> usize {
        self.by_user.values().map(|usage| usage.listeners).sum()
    }
}

fn port_space(owner: Owner, kind: &Kind) -> Option<(Namespace, u16)> {
    let Kind::Listener { service, .. } = kind else { return None };
    service.id().to_port().map(|(space, _)| (owner.namespace, space.0))
}

impl Hub {
    pub(super) fn check_quota_of_ids(&mut self, session: SessionId) -> Result<(), Cause> {
        let limit = self.settings.quotas.ids;
        match self.usages.of(self.owner(session).uid).ids {
            held if held >= limit => Err(Cause::Quota { what: "IDs".into(), limit }),
            _ => Ok(()),
        }
    }

    /// Each costs the subnet administrator a request a minute.
    pub(super) fn check_quota_of_groups(&mut self, session: SessionId) -> Result<(), Cause> {
        let limit = self.settings.quotas.listeners;
        match self.usages.of(self.owner(session).uid).groups {
            held if held >= limit => Err(Cause::Quota { what: "multicast joins".into(), limit }),
            _ => Ok(()),
        }
    }

    pub(super) fn check_listener(
        &mut self,
        session: SessionId,
        service: Service,
    ) -> Result<(), Cause> {
        let (owner, limit) = (self.owner(session), self.settings.quotas.listeners);
        let held = self.usages.of(owner.uid).listeners;
        if held >= limit {
            return Err(Cause::Quota { what: "listeners".into(), limit });
        }
        let Some((space, port)) = service.id().to_port() else { return Ok(()) };
        let ephemeral = &self.settings.stack.cm.ephemeral_ports;
        let taken =
            self.usages.by_port_space.get(&(owner.namespace, space.0)).copied().unwrap_or(0);
        let is_scarce =
            (port == 0 || ephemeral.contains(&port)) && taken >= ephemeral.len() * 3 / 4;
        if is_scarce && held >= FEW_LISTENERS {
            return Err(Cause::Daemon(format!(
                "three quarters of the ephemeral ports are taken, and the rest are kept for users \
                 with fewer than {FEW_LISTENERS} listeners; close some, or widen ephemeral_ports"
            )));
        }
        self.check_port(session, port)
    }

    /// Whether a session's client, or its user, has so much to read that it must get no new work.
    /// A client that keeps up does not suffer for its user's others.
    pub(super) fn is_slow(&self, session: SessionId) -> bool {
        let Session { owner, client, missed, .. } = &self.sessions[&session];
        let quota = self.settings.quotas.queued_events;
        let Some(client) = client.and_then(|id| self.clients.get(&id)) else {
            return *missed >= quota.div_ceil(8);
        };
        let is_over = |usage: &Usage| usage.queued_events >= quota;
        (client.is_blocked() && self.usages.by_user.get(&owner.uid).is_some_and(is_over))
            || client.queued() >= quota.div_ceil(8)
    }

    /// Servers such as NFS trust a low source port.
    pub(super) fn check_source_port(
        &self,
        session: SessionId,
        target: &Target,
    ) -> Result<(), Cause> {
        let namespace = self.owner(session).namespace;
        match (target.service(), target.source()) {
            (Service::Ip(space, _), Some(source)) => {
                // A program may bind a low port, and give up its privilege before it connects.
                let mut holders =
                    self.engine.holding(namespace, ServiceId::from_port(space, source.port()));
                self.check_port(session, source.port()).or_else(|cause| {
                    if holders.any(|key| key.session == session) { Ok(()) } else { Err(cause) }
                })
            }
            (Service::Ip(..), None) => Ok(()),
            (other, _) if other.id().to_port().is_none() => Ok(()),
            // Whoever names an IP port in any other way writes the IP CM header itself.
            _ if namespace.is_own()
                && (self.settings.first_unprivileged_port == 0 || self.is_privileged(session)) =>
            {
                Ok(())
            }
            _ => Err(Cause::Daemon(
                "a request to an IP port by its service ID can claim any source, which needs root \
                 in the daemon's namespace; name the service by address and port"
                    .into(),
            )),
        }
    }

    fn check_port(&self, session: SessionId, port: u16) -> Result<(), Cause> {
        let first = self.settings.first_unprivileged_port;
        match (1..first).contains(&port) && !self.is_privileged(session) {
            true => Err(Cause::Privileged { port, first }),
            false => Ok(()),
        }
    }

    fn is_privileged(&self, session: SessionId) -> bool {
        let client = self.sessions[&session].client.and_then(|id| self.clients.get(&id));
        client.is_some_and(|client| client.privilege.holds_now())
    }
}
