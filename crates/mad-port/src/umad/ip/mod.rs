//! IP routes and neighbours.
//!
//! A write to umad on RoCE looks for the next hop itself, and freezes the descriptor for a second
//! if that is mute. So we look up the same route first, and write only once the hop has answered.

mod host;
mod netlink;
mod select;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::BorrowedFd;
use std::task::Poll;

use mad_agent::{GidKind, Grh, Instant, Transmit};

use self::host::{Flow, HostAddress};
use self::netlink::{Change, Hop, Netlink};
use self::select::{Choice, is_link_local};
pub(super) use self::waiting::Waiters;
use self::waiting::Waiting;
use super::ports::{Depth, Ports};
use super::sysfs::{Found, ipoib_gid};
use crate::{Destination, Error, IpRoute};

/// A cache that reaches this size starts afresh.
const MAX_CACHED: usize = 65_536;

#[derive(Debug)]
pub(super) struct Network {
    /// An InfiniBand host is of use without it, so its absence is an error only when it is needed.
    netlink: Result<Netlink, Error>,
    /// The generation of the ports that `choices` and `hops` were made from.
    generation: u64,
    choices: HashMap<Destination, Choice>,
    /// `None` where no neighbour need answer.
    hops: HashMap<Flow, Option<Hop>>,
    /// The hardware addresses of the valid neighbours that we have used.
    neighbours: HashMap<Hop, Vec<u8>>,
    /// The latest flow that was found free to leave, and the latest route that was found. Traffic
    /// comes in runs, and the tables above need SipHash.
    open_flow: Option<Flow>,
    open_route: Option<(Destination, IpRoute)>,
    waiting: Waiting,
}

impl Network {
    pub(super) fn open() -> Self {
        Self {
            netlink: Netlink::open().map_err(netlink_error),
            generation: 0,
            choices: HashMap::new(),
            hops: HashMap::new(),
            neighbours: HashMap::new(),
            open_flow: None,
            open_route: None,
            waiting: Waiting::default(),
        }
    }

    /// Readable when [`Self::handle_changes`] has work.
    pub(super) fn as_fd(&self) -> Option<BorrowedFd<'_>> {
        self.netlink.as_ref().ok().map(Netlink::as_fd)
    }

    /// Pending while the next hop has yet to answer.
    pub(super) fn resolve(
        &mut self,
        now: Instant,
        ports: &mut Ports,
        destination: Destination,
    ) -> Poll<Result<IpRoute, Error>> {
        self.keep_up_with(ports);
        if let Some((_, route)) = self.open_route.filter(|(known, _)| *known == destination) {
            return Poll::Ready(ports.endpoint(route.path.port).map(|_| route));
        }
        let Choice { mut route, flow } = match self.choice(ports, destination) {
            Err(_) if ports.scan_on_demand(now, Depth::Changes) => {
                self.choice(ports, destination)?
            }
            choice => choice?,
        };
        let (found, _) = ports.endpoint(route.path.port)?;
        let Some(flow) = flow else { return Poll::Ready(Ok(route)) };
        let Some(hop) = self.next_hop(found, flow)? else { return Poll::Ready(Ok(route)) };
        if !self.has_answered(now, hop, flow)? {
            self.waiting.add_destination(hop, destination)?;
            return Poll::Pending;
        }
        if !found.port.is_roce() {
            let gid = self.neighbours.get(&hop).and_then(|address| ipoib_gid(address));
            route.path.remote_gid = gid.ok_or(Error::Unreachable(destination))?;
        }
        self.open_route = Some((destination, route));
        Poll::Ready(Ok(route))
    }

    /// Parks `transmit` if writing it to a RoCE port would wait, and says whether it did.
    pub(super) fn park_if_unresolved(
        &mut self,
        now: Instant,
        ports: &Ports,
        transmit: &Transmit,
    ) -> Result<bool, Error> {
        let found = ports.get(transmit.to.port)?;
        let Some(flow) = transmit.to.grh.as_ref().and_then(flow_of) else { return Ok(false) };
        self.keep_up_with(ports);
        if self.open_flow != Some(flow)
            && let Some(hop) = self.next_hop(found, flow)?
            && !self.has_answered(now, hop, flow)?
        {
            return self.waiting.park(hop, transmit).map(|()| true);
        }
        self.open_flow = Some(flow);
        Ok(false)
    }

    /// Forgets what made us think that a write with `grh` would not wait.
    pub(super) fn distrust(&mut self, grh: &Grh) {
        (self.open_flow, self.open_route) = (None, None);
        if let Some(hop) = flow_of(grh).and_then(|flow| self.hops.remove(&flow)).flatten() {
            self.neighbours.remove(&hop);
        }
    }

    /// Reads the kernel's news. Returns those who waited for a neighbour that has now answered.
    pub(super) fn handle_changes(&mut self, now: Instant, ports: &mut Ports) -> Vec<Waiters> {
        let mut answered = Vec::new();
        (self.open_flow, self.open_route) = (None, None);
        for change in self.netlink.as_mut().map(Netlink::changes).unwrap_or_default() {
            match change {
                Change::Neighbour(hop, Some(address)) => {
                    if self.waiting.has(hop) || self.neighbours.contains_key(&hop) {
                        remember(&mut self.neighbours, hop, address);
                        answered.extend(self.waiting.end(hop));
                    }
                }
                Change::Neighbour(hop, None) => _ = self.neighbours.remove(&hop),
                Change::Route => self.forget_routes(),
                Change::Interface | Change::Unknown => {
                    self.forget_routes();
                    self.neighbours.clear();
                    ports.expect_changes(now);
                }
            }
        }
        answered
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.waiting.poll_timeout()
    }

    /// Attends to one neighbour that is due. Returns its waiters if their wait is over, and
    /// whether it has answered.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Option<(Waiters, bool)> {
        let (hop, to_probe) = self.waiting.pop_due(now)?;
        // The news of its answer may have been lost.
        let has_answered = self.ask_for_neighbour(hop).unwrap_or(false);
        match to_probe {
            Some(flow) if !has_answered => {
                if let Err(error) = flow.probe() {
                    tracing::debug!(neighbour = %hop.ip, %error, "cannot probe");
                }
                None
            }
            _ => Some((self.waiting.end(hop)?, has_answered)),
        }
    }

    fn forget_routes(&mut self) {
        (self.open_flow, self.open_route) = (None, None);
        self.choices.clear();
        self.hops.clear();
    }

    fn keep_up_with(&mut self, ports: &Ports) {
        if std::mem::replace(&mut self.generation, ports.generation) != ports.generation {
            self.forget_routes();
        }
    }

    fn netlink(&mut self) -> Result<&mut Netlink, Error> {
        self.netlink.as_mut().map_err(|error| error.clone())
    }

    fn choice(&mut self, ports: &Ports, destination: Destination) -> Result<Choice, Error> {
        self.keep_up_with(ports);
        if let Some(choice) = self.choices.get(&destination) {
            return Ok(*choice);
        }
        let ports: Vec<_> = ports.iter().map(|port| &port.found).collect();
        let choice = self.choose(&ports, destination)?;
        remember(&mut self.choices, destination, choice);
        Ok(choice)
    }

    fn choose(&mut self, ports: &[&Found], destination: Destination) -> Result<Choice, Error> {
        let Destination { ip, scope, source } = destination;
        if ip.is_loopback() || ip.is_unspecified() {
            let choice = select::loopback(ports, destination);
            return choice.ok_or_else(|| select::explain(ports, &[], destination, None));
        }
        if is_link_local(ip) && scope == 0 {
            return Err(Error::NoScope(destination));
        }
        let mut route = self.netlink()?.route(source, ip, scope).map_err(netlink_error)?;
        if let Some(route) = route.as_mut().filter(|route| route.is_local) {
            // The kernel names the loopback interface.
            route.interface = owner(ports, ip, scope).unwrap_or(route.interface);
        } else if let Some(bound) = source.and_then(|source| owner(ports, source, scope))
            && route.is_none_or(|route| route.interface != bound)
        {
            // As in rdma_cm, a source binds to its interface, even where another has a better route.
            route = self.netlink()?.route(source, ip, bound).map_err(netlink_error)?;
        }
        route.and_then(|route| select::by_route(ports, destination, &route)).unwrap_or_else(|| {
            let leaves_by = route.map(|route| host::interface_name(route.interface));
            Err(select::explain(ports, &HostAddress::all(), destination, leaves_by))
        })
    }

    /// The neighbour that the kernel will look for when it sends `flow`, if any.
    fn next_hop(&mut self, found: &Found, flow: Flow) -> Result<Option<Hop>, Error> {
        if let Some(hop) = self.hops.get(&flow) {
            return Ok(*hop);
        }
        let route = self.netlink()?.route(Some(flow.from), flow.to, flow.interface);
        let no_route = || Error::NoRoute(destination(flow.to, flow.interface));
        let route = route.map_err(netlink_error)?.ok_or_else(no_route)?;
        let has_neighbours = found.link(route.interface).is_none_or(|link| link.has_neighbours);
        let hop = Hop { interface: route.interface, ip: route.gateway.unwrap_or(flow.to) };
        let hop = (!route.is_local && (has_neighbours || !found.port.is_roce())).then_some(hop);
        remember(&mut self.hops, flow, hop);
        Ok(hop)
    }

    /// Whether `hop` is valid. If not, it is being sought from now on.
    fn has_answered(&mut self, now: Instant, hop: Hop, flow: Flow) -> Result<bool, Error> {
        if self.waiting.has(hop) {
            Ok(false)
        } else if self.neighbours.contains_key(&hop) || self.ask_for_neighbour(hop)? {
            Ok(true)
        } else {
            self.waiting.start(now, hop, flow).map(|()| false)
        }
    }

    fn ask_for_neighbour(&mut self, hop: Hop) -> Result<bool, Error> {
        let address = self.netlink()?.neighbour(hop).map_err(netlink_error)?;
        Ok(address.map(|address| remember(&mut self.neighbours, hop, address)).is_some())
    }
}

/// The interface that has one of the host's addresses. Of several, a port's goes first.
fn owner(ports: &[&Found], ip: IpAddr, scope: u32) -> Option<u32> {
    let owners = HostAddress::all().into_iter().filter(|own| own.ip == ip);
    let owners = owners.map(|own| own.interface).filter(|&on| [0, on].contains(&scope));
    owners.max_by_key(|&on| ports.iter().any(|port| port.link(on).is_some()))
}

/// The peer of a MAD with `grh`, as an error names it.
pub(super) fn peer(grh: &Grh) -> Destination {
    destination(grh.remote.to_ip(), grh.local.interface)
}

fn destination(ip: IpAddr, interface: u32) -> Destination {
    Destination::from(match ip {
        IpAddr::V6(v6) if is_link_local(ip) => SocketAddrV6::new(v6, 0, 0, interface).into(),
        _ => SocketAddr::new(ip, 0),
    })
}

/// `None` where the kernel looks for no route: it derives the MAC address, or refuses at once.
fn flow_of(grh: &Grh) -> Option<Flow> {
    let (from, to) = (grh.local.gid.to_ip(), grh.remote.to_ip());
    let is_routed = match grh.local.kind {
        GidKind::RoceV1 => !is_link_local(to),
        kind => kind == GidKind::RoceV2,
    };
    let is_routed = is_routed && !to.is_multicast() && from.is_ipv4() == to.is_ipv4();
    is_routed.then_some(Flow { from, to, interface: grh.local.interface })
}

fn remember<K: Eq + Hash, V>(cache: &mut HashMap<K, V>, key: K, value: V) {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(key, value);
}

fn netlink_error(error: io::Error) -> Error {
    Error::system("ask the kernel for routes and neighbours by netlink", error)
}
