//! Listeners, the ports that they need, and the requests that come to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use mad_cm::{ListenerId, Serves, Service};
use mad_wire::{CommId, PortId};

use super::{Engine, Job};
use crate::target::{for_datagrams, stands_for_any};
use crate::{Cause, Key, Need, Notice, PortChoice};

impl Engine {
    /// Listens on every port, also on those that appear later. Returns the service with an
    /// ephemeral port in place of port 0.
    pub fn listen(
        &mut self,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(Key, Service), Cause> {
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
        self.add_listener(service, serves, backlog)
    }

    pub(super) fn add_listener(
        &mut self,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(Key, Service), Cause> {
        let (id, service) = self.cm.listen(service, serves, backlog)?;
        let key = self.begin(Job::Listener(id, bound_ip(service)));
        self.by_listener.insert(id, key);
        self.on_new_listener();
        Ok((key, service))
    }

    /// Has a listener that served [`Serves::Nothing`] take requests.
    pub fn start_serving(&mut self, key: Key, serves: Serves, backlog: usize) {
        if let Some(&Job::Listener(id, _)) = self.jobs.get(&key) {
            self.cm.start_serving(id, serves, backlog);
            self.on_new_listener();
        }
    }

    /// Claims each port that can be claimed. Fails if none that could get the requests can.
    fn claim_ports_for(&mut self, service: Service) -> Result<(), Cause> {
        PortChoice::ANY.pick(&self.ports, Need::Gsi)?;
        let ip = bound_ip(service);
        let wanted = self.ports.iter().filter(|port| self.can_serve(port, ip));
        let wanted: Vec<PortId> = wanted.map(|port| port.id).collect();
        if let (Some(ip), true) = (ip, wanted.is_empty()) {
            return Err(Cause::NotLocal(ip));
        }
        let refusals: Vec<Cause> =
            wanted.iter().filter_map(|&id| self.claim_cm(id).err()).collect();
        match refusals.first() {
            Some(cause) if refusals.len() == wanted.len() => Err(cause.clone()),
            _ => {
                refusals
                    .iter()
                    .for_each(|cause| tracing::warn!("{service} misses a port: {cause}"));
                Ok(())
            }
        }
    }

    /// Gives a new request a key, and tells its listener.
    pub(super) fn tell_listener(
        &mut self,
        id: CommId,
        to: ListenerId,
        notice: impl FnOnce(Key) -> Notice,
    ) {
        let Some(&listener) = self.by_listener.get(&to) else {
            return self.cm.abandon(self.now, id);
        };
        let key = self.begin(Job::Exchange(id, None));
        self.by_comm_id.insert(id, key);
        self.notices.push_back((listener, notice(key)));
    }
}

fn bound_ip(service: Service) -> Option<IpAddr> {
    let ip = service.socket_addr()?.ip().to_canonical();
    (!ip.is_unspecified()).then_some(ip)
}
