//! From a target to a path: by the host's IP routes, an address map, or the subnet administrator.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use mad_agent::{GidKind, Instant, Path, Port};
use mad_cm::{Connect, Lookup, Route, Service};
use mad_port::{Destination, IpRoute};

use super::{Engine, Job};
use crate::sa::path_cache::{FarEnd, Question};
use crate::target::{Via, stands_for_any};
use crate::{Cause, Key, Need, Notice, PortChoice, Target};

/// Work that waits for its path.
#[derive(Debug)]
pub(super) struct Routing {
    pub(super) target: Target,
    pub(super) purpose: Purpose,
    /// The question that the path answers, if it comes from the SA.
    pub(super) question: Option<Question>,
    pub(super) user: Option<u32>,
    pub(super) client: u64,
    source: Option<IpAddr>,
    began: Instant,
}

#[derive(Debug)]
pub(super) enum Purpose {
    Connect(Connect),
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
    /// Finds the route that a connection to `target` would take. [`Notice::Route`] or
    /// [`Notice::Failed`] follows.
    pub fn find_route(&mut self, target: Target) -> Key {
        self.begin_routing(target, Purpose::Path)
    }

    pub(super) fn begin_routing(&mut self, target: Target, mut purpose: Purpose) -> Key {
        self.call(|engine| {
            let (began, deadline) = (engine.now, purpose.deadline().copied());
            let checked = purpose.check(target.service);
            let routing = Routing {
                target,
                purpose,
                question: None,
                user: engine.owners.caller,
                client: engine.owners.client,
                source: None,
                began,
            };
            let key = engine.begin(Job::Routing(Box::new(routing)));
            if let Some(deadline) = deadline {
                engine.timers.set(key, began + deadline);
            }
            if let Err(cause) = checked.and_then(|()| engine.route(key, target)) {
                engine.end(key, Notice::Failed(cause));
            }
            key
        })
    }

    fn route(&mut self, key: Key, target: Target) -> Result<(), Cause> {
        let to = match target.via {
            Via::Path(path) => return self.on_path(key, path),
            Via::Ip(mut destination) => match self.address_map.gid(destination.ip) {
                Some(gid) => FarEnd::Gid(gid),
                None => {
                    destination.source = target.source_ip();
                    return self.resolve(key, destination);
                }
            },
            Via::Gid(gid) => FarEnd::Gid(gid),
            Via::Lid(lid) => FarEnd::Lid(lid),
        };
        let port = match target.port {
            Some(id) => self.port(id)?,
            None => self.default_port()?,
        };
        if let Via::Gid(gid) = target.via
            && (port.is_roce() || gid.to_ip().is_ipv4())
        {
            let mut destination = Destination::from(SocketAddr::new(gid.to_ip(), 0));
            if matches!(destination.ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
                destination.scope = port.gids.first().map_or(0, |entry| entry.interface);
            }
            return self.resolve(key, destination);
        }
        let from = port.gids.first().map(|entry| entry.gid).unwrap_or_default();
        let service = target.service.id();
        self.ask_sa(key, Question { port: port.id, from, to, pkey: target.pkey, service })
    }

    /// The port to ask for paths from: one whose CM we may take, and one with an SA, if possible.
    fn default_port(&self) -> Result<&Port, Cause> {
        let able = self.ports.iter().filter(|port| port.has_cm());
        able.min_by_key(|port| Reverse((self.may_claim(port), port.has_sa(), port.state)))
            .map_or_else(|| PortChoice::ANY.pick(&self.ports, Need::Gsi), Ok)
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

    fn on_route(&mut self, key: Key, IpRoute { path, source, .. }: IpRoute) -> Result<(), Cause> {
        let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) else { return Ok(()) };
        routing.source = Some(source);
        let service = routing.target.service.id();
        if !self.port(path.port)?.has_sa() {
            return self.on_path(key, path);
        }
        let (from, to) = (path.local_gid.gid, FarEnd::Gid(path.remote_gid));
        self.ask_sa(key, Question { port: path.port, from, to, pkey: Some(path.pkey), service })
    }

    pub(super) fn on_path(&mut self, key: Key, path: Path) -> Result<(), Cause> {
        let Some(Job::Routing(routing)) = self.jobs.get_mut(&key) else { return Ok(()) };
        if let Some(deadline) = routing.purpose.deadline() {
            *deadline = deadline.saturating_sub(self.now - routing.began);
        }
        let own_gid = path.local_gid.gid;
        let is_roce = path.local_gid.kind != GidKind::InfiniBand;
        if let Service::Ip(space, peer) = routing.target.service
            && is_roce
            && stands_for_any(peer.ip())
        {
            let peer = SocketAddr::new(path.remote_gid.to_ip(), peer.port());
            routing.target.service = Service::Ip(space, peer);
        }
        let source = routing.target.source_ip().or(routing.source);
        let source = source.unwrap_or_else(|| match routing.target.service.socket_addr() {
            Some(peer) => match self.address_map.address(own_gid, peer.ip().to_canonical()) {
                Some(mapped) => mapped,
                None if peer.ip().to_canonical().is_ipv4() == own_gid.to_ip().is_ipv4() => {
                    own_gid.to_ip()
                }
                None => Ipv4Addr::UNSPECIFIED.into(),
            },
            None => own_gid.to_ip(),
        });
        let has_source = |port: &Port| port.find_gid(source.into()).is_some();
        if is_roce && routing.target.source_ip().is_some() && !self.ports.iter().any(has_source) {
            return Err(Cause::NotLocal(source));
        }
        let mut route = Route::from_address(path, source);
        route.source.set_port(routing.target.source.map_or(0, |source| source.port()));
        if let Purpose::Path = routing.purpose {
            self.end(key, Notice::Route(Box::new(route)));
            return Ok(());
        }
        self.send_request(key, &route)
    }
}
