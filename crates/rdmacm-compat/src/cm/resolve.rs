//! Resolving an address, and then a route.
//!
//! The stack finds the whole path at once. So the second step has only options to apply, unless a
//! type of service needs another path from the subnet administrator, or that has given none.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::task::Waker;
use std::time::Duration;

use madstack::wire::TimeoutExp;
use madstack::wire::sa::PathRecord;
use madstack::{
    Cause, Gid, GidKind, Path, Pending, Port, PortError, Route, Service, Stack, Target,
};

use super::address::{is_link_local, scope_of, served};
use super::host::{RouteKey, stands_for_any};
use super::id::{Step, ready};
use super::{Attachment, Event, EventKind, State};
use crate::errors::{Errno, Result, errno_of, require};

/// How long a call waits for the daemon to confirm that there is no route.
const NO_ROUTE_PATIENCE: Duration = Duration::from_millis(500);

/// The time between two questions about a silent neighbour or subnet administrator.
const PAUSE: Duration = Duration::from_millis(100);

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

/// Whether the subnet administrator did not answer a path query.
fn is_sa_silent(cause: &Cause) -> bool {
    use Cause::{NoPathInTime, SaAbsent, SaSilent, Transaction};
    matches!(cause, SaSilent { .. } | SaAbsent | NoPathInTime | Transaction(_))
}

/// Asks again after each failure that `is_silence`, until the program's `timeout` has passed.
///
/// No question is cut short, since that would take a busy or restarting daemon for a silent peer.
fn find_route_within(
    stack: &Stack,
    target: Target,
    timeout: Duration,
    is_silence: fn(&Cause) -> bool,
) -> Pending<madstack::Result<Route>> {
    let (mut asked, until, again) =
        (stack.find_route(target), stack.now() + timeout, stack.clone());
    stack.pending(async move {
        loop {
            match asked.await {
                Err(error) if is_silence(error.kind()) && again.now() < until => {
                    again.sleep(PAUSE).await;
                    asked = again.find_route(target);
                }
                outcome => return outcome,
            }
        }
    })
}

impl State {
    pub(crate) fn resolve_address(
        &mut self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout: Duration,
    ) -> Result {
        if let Step::Idle = self.step {
            let is_scoped = !is_link_local(destination) || scope_of(destination) != 0;
            require(is_scoped || source.is_some())?;
            self.bind_as(source.unwrap_or_else(|| any_like(destination)), true)?;
        }
        let local = self.ends.local.ok_or(Errno::EINVAL)?;
        require(matches!(self.step, Step::Bound) && local.is_ipv4() == destination.is_ipv4())?;
        self.ends.remote = Some(destination);

        let service = self.service().ok_or(Errno::EINVAL)?;
        let destination = service.socket_addr().unwrap_or(destination);
        let routed = source_towards(destination);
        let key: RouteKey = (service, local.ip(), routed.as_ref().ok().map(SocketAddr::ip));
        let known = match destination.ip().is_multicast() {
            true => Some(self.route_without_path(destination.ip().into())),
            false => self.host.recent_route(&key).map(Ok),
        };
        if let Some(route) = known {
            let event = self.resolved(route);
            self.raise(event);
            return Ok(());
        }
        let stack = &self.host.stack();
        // On a port that the kernel serves, the wait for the neighbour would be in vain.
        if let (Ok(source), None) = (&routed, self.ends.attachment) {
            let has_source = |port: &Port| {
                let ip = source.ip().to_canonical();
                port.interfaces.iter().any(|it| it.addresses.contains(&ip)).then_some(())
            };
            served(&stack.port_statuses(), has_source).transpose()?;
        }
        let target = Target::ip(self.space, destination).with_source(local);
        let is_silence = |cause: &Cause| matches!(cause, Cause::Port(PortError::Unreachable(_)));
        let mut route = find_route_within(stack, target, timeout, is_silence);
        // Linux fails this one in the call. The daemon has the last word: it may have an address map.
        if routed.is_err() {
            route = match route.wait_timeout(NO_ROUTE_PATIENCE) {
                Ok(Err(error)) => {
                    self.host.remember_route(key, None);
                    return Err(errno_of(&error));
                }
                Ok(found) => stack.pending(async { found }),
                Err(pending) => pending,
            };
        }
        self.step = Step::Resolving { route, key };
        Ok(())
    }

    fn service(&self) -> Option<Service> {
        let (local, mut remote) = self.ends.local.zip(self.ends.remote)?;
        if let (SocketAddr::V6(v6), 1..) = (&mut remote, scope_of(local)) {
            v6.set_scope_id(scope_of(local));
        }
        Some(Service::Ip(self.space, remote))
    }

    /// The port that the host's routes name. A group needs no more, since it has no neighbour.
    fn route_without_path(&self, remote_gid: Gid) -> Result<Route> {
        let (local, remote) = self.ends.local.zip(self.ends.remote).ok_or(Errno::EINVAL)?;
        let source = match stands_for_any(local) {
            true => source_towards(remote).map_err(|_| Errno::ENETUNREACH)?,
            false => local,
        };
        let Attachment { port, gid, pkey } =
            Attachment::of(source, &self.host.stack().port_statuses())?;
        let mut path = Path::new(port, gid, remote_gid);
        path.pkey = pkey;
        Ok(Route::from_address(path, source.ip()))
    }

    pub(super) fn poll_resolving(&mut self, waker: &Waker) -> Option<Event> {
        let Step::Resolving { route, key } = &mut self.step else { return None };
        let (route, key) = (ready(route, waker)?, *key);
        // In Linux only the second step asks for the path, and a program may bring its own.
        if let Err(cause) = route.as_ref().map_err(madstack::Error::kind)
            && (is_sa_silent(cause) || matches!(cause, Cause::NoPath | Cause::SaStatus(_)))
            && let Ok(route) = self.route_without_path(Gid::default())
        {
            let event = self.resolved(Ok(route));
            self.ends.lacks_path = true;
            return Some(event);
        }
        let route = route.map_err(|error| errno_of(&error));
        let route = route.and_then(|route| {
            let is_its = |port: &Port| (port.id == route.path.port).then_some(route);
            served(&self.host.stack().port_statuses(), is_its).unwrap_or(Ok(route))
        });
        self.host.remember_route(key, route.ok());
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

    pub(crate) fn resolve_route(&mut self, timeout: Duration) -> Result {
        require(matches!(self.step, Step::AddressResolved))?;
        let (mut path, service) = self.ends.path.zip(self.service()).ok_or(Errno::EINVAL)?;
        let stack = &self.host.stack();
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
            return self.take_path(path);
        }
        let (local, remote) = self.ends.local.zip(service.socket_addr()).ok_or(Errno::EINVAL)?;
        let tos = self.options.tos.filter(|&tos| tos != 0 && remote.is_ipv4());
        let target = match (self.ends.lacks_path, tos) {
            (true, _) => Target::ip(self.space, remote).with_source(local),
            (false, None) => return self.take_path(path),
            (false, Some(_)) => {
                Target::gid(path.remote_gid, service).leaving_by(path.port).in_partition(path.pkey)
            }
        };
        let target = tos.map_or(target, |tos| target.with_tos(tos));
        self.step = Step::ResolvingRoute(find_route_within(stack, target, timeout, is_sa_silent));
        Ok(())
    }

    pub(super) fn poll_resolving_route(&mut self, waker: &Waker) -> Option<Event> {
        let Step::ResolvingRoute(route) = &mut self.step else { return None };
        Some(match ready(route, waker)? {
            Ok(Route { path, .. }) => {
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
