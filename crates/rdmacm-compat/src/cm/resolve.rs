//! Resolving an address, and then a route.
//!
//! The stack finds the whole path at once. So the second step has only options to apply, unless a
//! type of service needs another path from the subnet administrator.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::task::Waker;
use std::time::Duration;

use madstack::wire::TimeoutExp;
use madstack::wire::sa::PathRecord;
use madstack::{GidKind, Path, Port, Route, Service, Target};

use super::address::{is_link_local, scope_of, served};
use super::host::{RouteKey, stands_for_any};
use super::id::{Step, ready};
use super::{Attachment, Event, EventKind, State};
use crate::errors::{Errno, Result, errno_of, require};

/// How long a call waits for the daemon to confirm that there is no route.
const NO_ROUTE_PATIENCE: Duration = Duration::from_millis(500);

/// The unspecified address of the same family.
pub(crate) fn any_like(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

/// The address that the host's routes would send from. Nothing is sent.
fn source_towards(destination: SocketAddr) -> io::Result<SocketAddr> {
    let socket = UdpSocket::bind(any_like(destination))?;
    socket.connect(destination).and_then(|()| socket.local_addr())
}

impl State {
    /// It has no timeout, which would take a busy or restarting daemon for a silent peer. The daemon
    /// gives up on a neighbour by itself.
    pub(crate) fn resolve_address(
        &mut self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Result {
        if let Step::Idle = self.step {
            let is_scoped = !is_link_local(destination) || scope_of(destination) != 0;
            require(is_scoped || source.is_some())?;
            self.bind_as(source.unwrap_or_else(|| any_like(destination)), true)?;
        }
        let local = self.ends.local.ok_or(Errno::EINVAL)?;
        require(matches!(self.step, Step::Bound) && local.is_ipv4() == destination.is_ipv4())?;
        self.ends.remote = Some(destination);

        let route_key @ (service, _) = self.route_key().ok_or(Errno::EINVAL)?;
        let known = match destination.ip().is_multicast() {
            true => Some(self.route_to_group(local, destination)),
            false => self.host.recent_route(&route_key).map(Ok),
        };
        if let Some(route) = known {
            let event = self.resolved(route);
            self.raise(event);
            return Ok(());
        }
        let (stack, destination) = (&self.host.stack, service.socket_addr().unwrap_or(destination));
        let routed = source_towards(destination);
        // On a port that the kernel serves, the wait for the neighbour would be in vain.
        if let (Ok(source), None) = (&routed, self.ends.attachment) {
            let has_source = |port: &Port| {
                let ip = source.ip().to_canonical();
                port.interfaces.iter().any(|it| it.addresses.contains(&ip)).then_some(())
            };
            served(&stack.port_statuses(), has_source).transpose()?;
        }
        let mut route = stack.find_route(Target::ip(self.space, destination).with_source(local));
        // Linux fails this one in the call. The daemon has the last word: it may have an address map.
        if routed.is_err() {
            route = match route.wait_timeout(NO_ROUTE_PATIENCE) {
                Ok(Err(error)) => {
                    self.host.remember_route(route_key, None);
                    return Err(errno_of(&error));
                }
                Ok(found) => stack.pending(async { found }),
                Err(pending) => pending,
            };
        }
        self.step = Step::Resolving { route };
        Ok(())
    }

    fn route_key(&self) -> Option<RouteKey> {
        let (local, mut remote) = self.ends.local.zip(self.ends.remote)?;
        if let (SocketAddr::V6(v6), 1..) = (&mut remote, scope_of(local)) {
            v6.set_scope_id(scope_of(local));
        }
        Some((Service::Ip(self.space, remote), local.ip()))
    }

    /// A group has no neighbour and no path, so the host's routes need only name the port.
    fn route_to_group(&self, local: SocketAddr, group: SocketAddr) -> Result<Route> {
        let source = match stands_for_any(local) {
            true => source_towards(group).map_err(|_| Errno::ENETUNREACH)?,
            false => local,
        };
        let Attachment { port, gid, pkey } =
            Attachment::of(source, &self.host.stack.port_statuses())?;
        let mut path = Path::new(port, gid, group.ip().into());
        path.pkey = pkey;
        Ok(Route::from_address(path, source.ip()))
    }

    pub(super) fn poll_resolving(&mut self, waker: &Waker) -> Option<Event> {
        let Step::Resolving { route } = &mut self.step else { return None };
        let route = ready(route, waker)?.map_err(|error| errno_of(&error));
        let route = route.and_then(|route| {
            let is_its = |port: &Port| (port.id == route.path.port).then_some(route);
            served(&self.host.stack.port_statuses(), is_its).unwrap_or(Ok(route))
        });
        if let Some(route_key) = self.route_key() {
            self.host.remember_route(route_key, route.ok());
        }
        Some(self.resolved(route))
    }

    fn resolved(&mut self, route: Result<Route>) -> Event {
        let Route { path, source, .. } = match route {
            Ok(route) => route,
            Err(errno) => {
                self.step = Step::Bound;
                return Event::failure(EventKind::AddrError, errno);
            }
        };
        self.ends.follow(path);
        if let Some(local) = self.ends.local.as_mut().filter(|local| stands_for_any(**local)) {
            *local = match (*local, source.ip()) {
                (SocketAddr::V6(_), std::net::IpAddr::V4(ip)) => {
                    (ip.to_ipv6_mapped(), local.port()).into()
                }
                (_, ip) => (ip, local.port()).into(),
            };
            if let (true, SocketAddr::V6(v6)) = (is_link_local(*local), local) {
                v6.set_scope_id(path.local_gid.interface);
            }
        }
        self.note_interface();
        self.step = Step::AddressResolved;
        // It can no longer listen, so it need not keep others from an ephemeral port.
        self.binding.take_if(|_| !self.has_chosen_port);
        Event::plain(EventKind::AddrResolved)
    }

    pub(crate) fn resolve_route(&mut self) -> Result {
        require(matches!(self.step, Step::AddressResolved))?;
        let (mut path, (service, _)) = self.ends.path.zip(self.route_key()).ok_or(Errno::EINVAL)?;
        let stack = &self.host.stack;
        if path.local_gid.kind != GidKind::InfiniBand {
            if let Some(tos) = self.options.tos {
                let ports = stack.port_statuses();
                let interface = self.ends.interface(&ports);
                (path.traffic_class, path.sl) =
                    (tos, interface.map_or(0, |it| it.service_level(tos)));
            }
            if let Some(timeout) = self.options.ack_timeout {
                // An acknowledgement takes two lifetimes.
                path.packet_lifetime = TimeoutExp::saturating(timeout.saturating_sub(1));
            }
            self.dependencies.has_neighbour = true;
        } else if let Some(tos @ 1..) = self.options.tos
            && service.socket_addr().is_some_and(|peer| peer.is_ipv4())
        {
            let target = Target::gid(path.remote_gid, service).leaving_by(path.port);
            let target = target.in_partition(path.pkey).with_tos(tos);
            self.step = Step::ResolvingRoute(stack.find_path(target));
            return Ok(());
        }
        self.take_path(path)
    }

    pub(super) fn poll_resolving_route(&mut self, waker: &Waker) -> Option<Event> {
        let Step::ResolvingRoute(path) = &mut self.step else { return None };
        Some(match ready(path, waker)? {
            Ok(path) => {
                self.ends.follow(path);
                self.step = Step::RouteResolved;
                Event::plain(EventKind::RouteResolved)
            }
            Err(error) => {
                self.step = Step::AddressResolved;
                Event::failure(EventKind::RouteError, errno_of(&error))
            }
        })
    }

    /// Takes the program's own path in place of the one that we found.
    pub(crate) fn set_path(&mut self, record: &PathRecord) -> Result {
        let mut path = self.ends.path.ok_or(Errno::EINVAL)?;
        (path.remote_gid, path.remote_lid) = (record.dgid(), record.dlid());
        (path.local_lid, path.pkey, path.sl) = (record.slid(), record.pkey(), record.sl());
        (path.traffic_class, path.flow_label) = (record.traffic_class(), record.flow_label());
        (path.hop_limit, path.mtu, path.rate) = (record.hop_limit(), record.mtu(), record.rate());
        path.packet_lifetime = record.packet_life_time();
        self.take_path(path)
    }

    fn take_path(&mut self, path: Path) -> Result {
        require(matches!(self.step, Step::AddressResolved))?;
        self.ends.follow(path);
        self.step = Step::RouteResolved;
        self.raise(Event::plain(EventKind::RouteResolved));
        Ok(())
    }
}
