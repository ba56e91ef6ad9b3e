//! Listeners, the ports that they need, and the requests that come to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use mad_agent::{Namespace, Port};
use mad_cm::{ListenerId, Serves, Service};
use mad_port::Error;
use mad_wire::{CommId, PortId, ServiceId};

use super::{Engine, Job};
use crate::target::{for_datagrams, stands_for_any};
use crate::{Cause, Handle, Key, Need, Notice, PortChoice};

impl Engine {
    /// Listens on every port, also on those that appear later. [`Notice::Listening`] follows.
    pub(super) fn listen(
        &mut self,
        key: Key,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(), Cause> {
        let mut service = if serves == Serves::Lookups { for_datagrams(service) } else { service };
        if let Service::Ip(_, address) = &mut service
            && stands_for_any(address.ip())
        {
            let is_ipv4 = address.ip().to_canonical().is_ipv4();
            address.set_ip(if is_ipv4 {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            });
        }
        self.claim_ports_for(service)?;
        let service = self.add_listener(key, service, serves, backlog)?;
        self.notices.push_back((key, Notice::Listening(service)));
        self.release_early_requests();
        Ok(())
    }

    pub(super) fn add_listener(
        &mut self,
        key: Key,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<Service, Cause> {
        let (id, service) = self.cm.listen_in(self.caller.namespace, service, serves, backlog)?;
        self.begin(key, Job::Listener(id, Box::new((self.caller.namespace, bound_ip(service)))));
        self.by_listener.insert(id, key);
        Ok(service)
    }

    /// Has a listener that served [`Serves::Nothing`] take requests.
    pub(super) fn start_serving(&mut self, key: Key, serves: Serves, backlog: usize) {
        if let Some(&Job::Listener(id, ..)) = self.jobs.get(&key) {
            if let Some(held) = self.cm.shared_with(id) {
                return self.end(key, Notice::Failed(mad_cm::Error::InUse(held).into()));
            }
            self.cm.start_serving(id, serves, backlog);
            self.release_early_requests();
        }
    }

    /// The listeners that hold `service` in a namespace, whether or not they take requests.
    pub fn holding(&self, namespace: Namespace, service: ServiceId) -> impl Iterator<Item = Key> {
        self.cm.holding(namespace, service).filter_map(|id| self.by_listener.get(&id).copied())
    }

    /// Claims each port that can be claimed. Fails if none that could get the requests can.
    fn claim_ports_for(&mut self, service: Service) -> Result<(), Cause> {
        PortChoice::ANY.pick(&self.ports, Need::Gsi)?;
        let (namespace, ip) = (self.caller.namespace, bound_ip(service));
        let wanted = self.find_in_ports(|engine| {
            let has_ip = |port: &Port| ip.is_some_and(|ip| has_address(port, namespace, ip));
            let is_assigned = engine.ports.iter().any(has_ip);
            let ports = engine.ports.iter().filter(|port| {
                port.has_cm() && can_reach(port, namespace, ip) && (has_ip(port) || !is_assigned)
            });
            Some(ports.map(|port| port.id).collect::<Vec<PortId>>()).filter(|all| !all.is_empty())
        });
        let Some(wanted) = wanted else { return ip.map_or(Ok(()), |ip| Err(Cause::NotLocal(ip))) };
        let mut refusals: Vec<Cause> =
            wanted.iter().filter_map(|&id| self.claim_cm(id).err()).collect();
        // It is no fault that the kernel serves a port, or that the configuration leaves it out.
        let is_intended = |cause: &Cause| {
            matches!(cause, Cause::Port(Error::KernelHoldsCm { .. }) | Cause::Incapable { .. })
        };
        if refusals.len() == wanted.len() {
            refusals.sort_by_key(|cause| matches!(cause, Cause::Incapable { .. }));
            return Err(refusals.swap_remove(0));
        }
        for cause in refusals.iter().filter(|cause| !is_intended(cause)) {
            tracing::warn!("{service} misses a port: {cause}");
        }
        Ok(())
    }

    /// Gives a new request a handle, and tells its listener.
    pub(super) fn tell_listener(
        &mut self,
        id: CommId,
        to: ListenerId,
        notice: impl FnOnce(Handle) -> Notice,
    ) {
        let Some(&listener) = self.by_listener.get(&to) else {
            return self.cm.abandon(self.now, id);
        };
        let handle = self.next_even_handle();
        self.begin(Key { handle, ..listener }, Job::Exchange { id, asked: None, named: None });
        self.notices.push_back((listener, notice(handle)));
    }
}

/// Whether requests for `ip` in a namespace, or for any address there, can come to `port`.
pub(super) fn can_reach(port: &Port, namespace: Namespace, ip: Option<IpAddr>) -> bool {
    match ip {
        None => namespace.is_own() || port.interfaces_in(namespace).next().is_some(),
        Some(ip) if port.is_roce() => port.find_gid_in(namespace, ip.into()).is_some(),
        // On InfiniBand a requester's address map can give the host any address.
        Some(ip) => namespace.is_own() || has_address(port, namespace, ip),
    }
}

pub(super) fn has_address(port: &Port, namespace: Namespace, ip: IpAddr) -> bool {
    port.interfaces_in(namespace).any(|it| it.addresses.contains(&ip))
}

fn bound_ip(service: Service) -> Option<IpAddr> {
    let ip = service.socket_addr()?.ip().to_canonical();
    (!ip.is_unspecified()).then_some(ip)
}
