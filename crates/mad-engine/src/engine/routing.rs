//! From a target to a path: by the host's IP routes, an address map, or the subnet administrator.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use mad_agent::{GidKind, Instant, Namespace, Path, Port};
use mad_cm::{Connect, Lookup, Route, Service};
use mad_port::{Destination, Flow, IpRoute};
use mad_wire::{Gid, PKey, PortId};

use super::listeners::{can_reach, has_address};
use super::{Caller, Engine, Job};
use crate::sa::path_cache::{FarEnd, PathQuery};
use crate::target::{Via, stands_for_any};
use crate::{Cause, Key, Need, Notice, PortChoice, Target};

/// Work that waits for its path.
#[derive(Debug)]
pub(super) struct Routing {
    pub(super) target: Target,
    pub(super) purpose: Purpose,
    /// Whether the partition that the SA is asked for first is only our preference.
    pub(super) takes_any_partition: bool,
    pub(super) caller: Caller,
    source: Option<IpAddr>,
    began: Instant,
}

#[derive(Debug)]
pub(super) enum Purpose {
    Connect(Box<Connect>),
    Lookup(Lookup),
    Path,
}

impl Purpose {
    /// Refuses now what the CM would refuse once there is a path, which can take seconds.
    fn check(&self, service: Service) -> Result<(), Cause> {
        match self {
            Self::Connect(connect) => Ok(connect.check(service)?),
            Self::Lookup(lookup) => Ok(lookup.check(service)?),
            Self::Path => Ok(()),
        }
    }

    fn deadline(&mut self) -> Option<&mut Duration> {
        match self {
            Self::Connect(connect) => connect.timing.deadline.as_mut(),
            Self::Lookup(lookup) => lookup.timing.deadline.as_mut(),
            Self::Path => None,
        }
    }
}

impl Engine {
    pub(super) fn begin_routing(&mut self, key: Key, target: Target, mut purpose: Purpose) {
        let (began, caller) = (self.now, self.caller);
        let mut checked = purpose.check(target.service);
        if let Purpose::Connect(connect) = &mut purpose
            && let Some(path) = &mut connect.alternate_path
        {
            checked = checked.and_then(|()| self.confine(path, caller.namespace));
        }
        if let Some(&mut deadline) = purpose.deadline() {
            self.timers.set(key, began + deadline);
        }
        let routing =
            Routing { target, purpose, takes_any_partition: false, caller, source: None, began };
        self.begin(key, Job::Routing(Box::new(routing)));
        if let Err(cause) = checked.and_then(|()| self.route(key, target)) {
            self.end(key, Notice::Failed(cause));
        }
    }

    fn route(&mut self, key: Key, target: Target) -> Result<(), Cause> {
        let namespace = self.caller.namespace;
        let to = match target.via {
            Via::Path(path) => {
                self.recheck_if_down(path.port);
                return self.on_path(key, path);
            }
            // The map has the host's addresses, and no container's.
            Via::Ip(mut destination) => match self.address_map.gid(destination.ip) {
                Some(gid) if namespace.is_own() => FarEnd::Gid(gid),
                _ => {
                    (destination.source, destination.namespace) = (target.source_ip(), namespace);
                    return self.resolve(key, destination);
                }
            },
            Via::Gid(gid) => FarEnd::Gid(gid),
            Via::Lid(lid) => FarEnd::Lid(lid),
        };
        let id = match target.port.or_else(|| self.port_by_address(&target, namespace)) {
            Some(id) => id,
            None => self.default_port(namespace)?.id,
        };
        self.recheck_if_down(id);
        let port = self.port(id)?;
        let interface = port.interfaces_in(namespace).next();
        if let Via::Gid(gid) = target.via
            && (port.is_roce() || gid.to_ip().is_ipv4())
        {
            let mut destination = Destination::from(SocketAddr::new(gid.to_ip(), 0));
            destination.namespace = namespace;
            if matches!(destination.ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
                destination.scope = interface.map_or(0, |interface| interface.index);
            }
            return self.resolve(key, destination);
        }
        if !namespace.is_own() && interface.is_none() {
            return Err(Cause::OutsideNamespace);
        }
        let source = target.source_ip().and_then(|ip| port.find_gid(self.address_map.gid(ip)?));
        let from = source.or(port.gids.first().copied()).unwrap_or_default().gid;
        let pkey = target.pkey.or_else(|| self.preferred_partition(id, &target, namespace));
        if let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) {
            routing.takes_any_partition = target.pkey.is_none() && namespace.is_own();
        }
        let (service, qos_class) = (target.service.id(), target.qos_class());
        self.ask_sa(key, PathQuery { port: id, from, to, pkey, service, qos_class })
    }

    /// The port that has the chosen source address, or else the mapped address nearest the peer's.
    fn port_by_address(&self, target: &Target, namespace: Namespace) -> Option<PortId> {
        let mut usable = self
            .ports
            .iter()
            .filter(|port| port.has_sa() && self.may_claim(port) && !self.is_kernels(port));
        let map = Some(&self.address_map).filter(|_| namespace.is_own());
        let port = match (target.source_ip(), target.via) {
            (Some(source), _) => usable.find(|port| {
                has_address(port, namespace, source)
                    || map.is_some_and(|map| map.of_port(port).any(|ip| ip == source))
            }),
            (None, Via::Ip(peer)) => map?.nearest(usable, peer.ip).map(|(port, _)| port),
            (None, _) => None,
        };
        port.map(|port| port.id)
    }

    /// A Linux listener takes a request only in the partition of an IPoIB interface. Ours that has
    /// the source address or leads to the peer is the best guess, and then the default partition.
    fn preferred_partition(
        &mut self,
        id: PortId,
        target: &Target,
        namespace: Namespace,
    ) -> Option<PKey> {
        let port = self.ports.iter().find(|port| port.id == id)?;
        let peer = target.service.socket_addr().map(|peer| peer.ip().to_canonical());
        let peer = peer.filter(|ip| !stands_for_any(*ip) && port.interfaces.len() > 1);
        let best = port.interfaces_in(namespace).min_by_key(|it| {
            let has_source = target.source_ip().is_some_and(|ip| it.addresses.contains(&ip));
            let leads_to = |to: IpAddr| {
                // Every interface has a route to a link-local address, such as a GID.
                let is_like = |from: &&IpAddr| match from {
                    IpAddr::V4(_) => to.is_ipv4(),
                    IpAddr::V6(from) => to.is_ipv6() && !from.is_unicast_link_local(),
                };
                let flow = |&from| Flow { namespace, interface: it.index, from, to };
                it.addresses
                    .iter()
                    .find(is_like)
                    .is_some_and(|from| self.transport.has_route(flow(from)))
            };
            Reverse((has_source, peer.is_some_and(leads_to), it.is_in_partition(PKey::DEFAULT)))
        });
        best.and_then(|it| it.pkey).or(port.pkey_index(PKey::DEFAULT).map(|_| PKey::DEFAULT))
    }

    /// The port to ask for paths from: one whose CM we may take, and one with an SA, if possible.
    fn default_port(&self, namespace: Namespace) -> Result<&Port, Cause> {
        let able = self.ports.iter().filter(|port| port.has_cm());
        let rank = |port: &&Port| {
            let may_take = self.may_claim(port) && !self.is_kernels(port);
            Reverse((can_reach(port, namespace, None), may_take, port.has_sa(), port.state))
        };
        able.min_by_key(rank).map_or_else(|| PortChoice::ANY.pick(&self.ports, Need::Gsi), Ok)
    }

    fn resolve(&mut self, key: Key, destination: Destination) -> Result<(), Cause> {
        match self.transport.resolve(self.now, destination) {
            Poll::Ready(route) => self.on_route(key, route?),
            Poll::Pending => {
                self.by_destination.entry(destination).or_default().push(key);
                Ok(())
            }
        }
    }

    pub(super) fn on_resolved(
        &mut self,
        destination: Destination,
        route: &Result<IpRoute, mad_port::Error>,
    ) {
        for key in self.by_destination.remove(&destination).unwrap_or_default() {
            let route = route.clone().map_err(Cause::from);
            if let Err(cause) = route.and_then(|route| self.on_route(key, route)) {
                self.end(key, Notice::Failed(cause));
            }
        }
    }

    fn on_route(&mut self, key: Key, route: IpRoute) -> Result<(), Cause> {
        let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) else { return Ok(()) };
        routing.source = Some(route.source);
        let (target, mut path) = (routing.target, route.path);
        self.recheck_if_down(path.port);
        if self.port(path.port)?.has_sa() {
            let (from, to) = (path.local_gid.gid, FarEnd::Gid(path.remote_gid));
            let (service, qos_class) = (target.service.id(), target.qos_class());
            let (port, pkey) = (path.port, target.pkey.or(Some(path.pkey)));
            return self.ask_sa(key, PathQuery { port, from, to, pkey, service, qos_class });
        }
        // The transport may have found an interface of which we have yet to hear.
        self.find_in_ports(|engine| engine.port(path.port).ok()?.locate(&path.local_gid));
        let port = self.port(path.port)?;
        if !route.has_gateway {
            let mut of_version = path.local_gid;
            of_version.kind = port.roce_version();
            path.local_gid = port.locate(&of_version).unwrap_or(path.local_gid);
        }
        path.traffic_class = target.tos.unwrap_or(port.default_tos);
        let interface = port.interface_of(&path.local_gid);
        path.sl = interface.map_or(0, |interface| interface.service_level(path.traffic_class));
        self.on_path(key, path)
    }

    pub(super) fn on_path(&mut self, key: Key, mut path: Path) -> Result<(), Cause> {
        let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) else { return Ok(()) };
        let namespace = routing.caller.namespace;
        if namespace.is_own() && path.local_gid.kind == GidKind::InfiniBand {
            routing.target = routing.target.with_mapped_addresses(&self.address_map, &path);
        }
        let (target, routed_from) = (routing.target, routing.source);
        self.recheck_unless_member(path.port, path.pkey);
        self.confine(&mut path, namespace)?;
        let is_roce = path.local_gid.kind != GidKind::InfiniBand;
        let source = match (target.source_ip(), routed_from) {
            (Some(chosen), _) => self.check_source(chosen, &path, namespace)?,
            (None, Some(routed)) => routed,
            (None, None) => {
                self.default_source(&target, &path, namespace).ok_or(Cause::OutsideNamespace)?
            }
        };

        let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) else { return Ok(()) };
        if let Some(deadline) = routing.purpose.deadline() {
            *deadline = deadline.saturating_sub(self.now - routing.began);
        }
        // A listener takes only a request that names an address of its own namespace.
        if let Service::Ip(_, peer) = &mut routing.target.service
            && stands_for_any(peer.ip())
        {
            if is_roce {
                *peer = SocketAddr::new(path.remote_gid.to_ip(), peer.port());
            } else if !namespace.is_own() && path.remote_gid == path.local_gid.gid {
                *peer = SocketAddr::new(source, peer.port());
            }
        }
        let mut route = Route::from_address(path, source);
        route.source.set_port(target.source().map_or(0, |source| source.port()));
        if let Purpose::Path = routing.purpose {
            self.end(key, Notice::Route(Box::new(route)));
            return Ok(());
        }
        self.send_request(key, &route)
    }

    /// Refuses a source address that the caller has chosen, unless its namespace has it.
    fn check_source(
        &mut self,
        ip: IpAddr,
        path: &Path,
        namespace: Namespace,
    ) -> Result<IpAddr, Cause> {
        let is_roce = path.local_gid.kind != GidKind::InfiniBand;
        let has_it =
            |port: &Port| port.is_roce() == is_roce && can_reach(port, namespace, Some(ip));
        let found = self.find_in_ports(|engine| engine.ports.iter().any(has_it).then_some(ip));
        found.ok_or(Cause::NotLocal(ip))
    }

    /// The source address where neither the caller nor an IP route has given one. A container must
    /// have one of its own, or it would pass for the host.
    fn default_source(&self, target: &Target, path: &Path, namespace: Namespace) -> Option<IpAddr> {
        let own_gid = path.local_gid.gid;
        let Some(peer) = target.service.socket_addr() else { return Some(own_gid.to_ip()) };
        let peer = peer.ip().to_canonical();
        let is_like_peer = |ip: &IpAddr| ip.is_ipv4() == peer.is_ipv4();
        let own = Some(own_gid.to_ip()).filter(is_like_peer);
        if !namespace.is_own() && path.local_gid.kind == GidKind::InfiniBand {
            let interfaces = self.port(path.port).ok()?.interfaces_in(namespace);
            let interfaces = interfaces.filter(|it| it.is_in_partition(path.pkey));
            return interfaces.flat_map(|it| it.addresses.iter().copied()).find(is_like_peer);
        }
        // With any other source than its GID, a request by GID or LID would need a route back.
        let is_by_gid = peer.is_unspecified() || Gid::from(peer) == path.remote_gid;
        let mapped = self.address_map.address(own_gid, peer);
        let mapped = mapped.filter(|_| namespace.is_own() && !is_by_gid);
        Some(mapped.or(own).unwrap_or(Ipv4Addr::UNSPECIFIED.into()))
    }
}
