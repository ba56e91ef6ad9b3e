//! Resolving an address, and then a route.
//!
//! The stack finds the whole path at once, so the second step has only options to apply.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::task::Waker;
use std::time::Duration;

use madstack::wire::TimeoutExp;
use madstack::wire::sa::PathRecord;
use madstack::{GidKind, Path, Route, Service, Target};

use super::address::{is_link_local, scope_of};
use super::host::{Way, stands_for_any};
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
            self.bind_to_connect(source.unwrap_or_else(|| any_like(destination)))?;
        }
        let local = self.ends.local.ok_or(Errno::EINVAL)?;
        require(matches!(self.step, Step::Bound) && local.is_ipv4() == destination.is_ipv4())?;
        self.ends.remote = Some(destination);

        let way @ (service, _) = self.way().ok_or(Errno::EINVAL)?;
        let known = match destination.ip().is_multicast() {
            true => Some(self.route_to_group(local, destination)),
            false => self.host.recent_route(&way).map(Ok),
        };
        if let Some(route) = known {
            let event = self.resolved(route);
            self.raise(event);
            return Ok(());
        }
        let (stack, destination) = (&self.host.stack, service.socket_addr().unwrap_or(destination));
        let mut route = stack.find_route(Target::ip(self.space, destination).with_source(local));
        // Linux fails this one in the call. The daemon has the last word: it may have an address map.
        if source_towards(destination).is_err() {
            route = match route.wait_timeout(NO_ROUTE_PATIENCE) {
                Ok(Err(error)) => {
                    self.host.remember_route(way, None);
                    return Err(errno_of(&error));
                }
                Ok(found) => stack.pending(async { found }),
                Err(pending) => pending,
            };
        }
        self.step = Step::Resolving { route };
        Ok(())
    }

    fn way(&self) -> Option<Way> {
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
        let Attachment { port, gid, pkey } = Attachment::of(source, &self.host.stack.ports())?;
        let mut path = Path::new(port, gid, group.ip().into());
        path.pkey = pkey;
        Ok(Route::from_address(path, source.ip()))
    }

    pub(super) fn poll_resolving(&mut self, waker: &Waker) -> Option<Event> {
        let Step::Resolving { route } = &mut self.step else { return None };
        let route = ready(route, waker)?.map_err(|error| errno_of(&error));
        if let Some(way) = self.way() {
            self.host.remember_route(way, route.ok());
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
        self.step = Step::AddressResolved;
        Event::plain(EventKind::AddrResolved)
    }

    pub(crate) fn resolve_route(&mut self) -> Result {
        let mut path = self.ends.path.ok_or(Errno::EINVAL)?;
        if path.local_gid.kind != GidKind::InfiniBand {
            path.traffic_class = self.options.tos.unwrap_or(path.traffic_class);
            if let Some(timeout) = self.options.ack_timeout {
                // An acknowledgement takes two lifetimes.
                path.packet_lifetime = TimeoutExp::saturating(timeout.saturating_sub(1));
            }
        }
        self.take_path(path)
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
