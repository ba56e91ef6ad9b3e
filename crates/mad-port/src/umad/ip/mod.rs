//! IP routes and neighbours.
//!
//! A write to umad on RoCE looks for the next hop itself, and freezes the descriptor for a second
//! if that is mute. So we look up the same route first, and write only once the hop has answered.

mod select;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::task::Poll;
use std::time::Duration;

use mad_agent::{GidKind, Grh, Instant, Namespace, Transmit};
use mad_wire::Gid;

use self::select::{Choice, is_link_local};
pub(super) use self::waiting::Waiters;
use self::waiting::Waiting;
use super::netlink::{Change, Hop, Neighbour, ipoib_gid};
use super::ports::Ports;
use super::sysfs::Found;
use crate::{Destination, Error, Flow, HostEvent, IpRoute};

/// A cache that reaches this size starts afresh.
const MAX_CACHED: usize = 65_536;
/// How long a peer that has sent us a MAD is taken to be a valid neighbour.
const HEARD_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Network {
    /// The generation of the ports that `choices` and `hops` were made from.
    generation: u64,
    choices: HashMap<Destination, Choice>,
    /// `None` where no neighbour need answer.
    hops: HashMap<Flow, Option<Hop>>,
    /// The answers of [`Self::has_route`].
    routed: HashMap<Flow, bool>,
    /// The hardware addresses of the valid neighbours that we have used.
    neighbours: HashMap<Hop, Vec<u8>>,
    /// The latest hardware address of each neighbour on a RoCE port, valid or not.
    last_addresses: HashMap<Hop, Vec<u8>>,
    /// When a MAD last came to a GID in a namespace that we cannot look into, from each peer.
    heard: HashMap<(Gid, Gid), Instant>,
    /// The latest flow that was found free to leave, and the latest route that was found. Traffic
    /// comes in runs, and the tables above need SipHash.
    open_flow: Option<Flow>,
    open_route: Option<(Destination, IpRoute)>,
    waiting: Waiting,
}

impl Network {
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
        let Choice { mut route, flow } = self.choice(ports, destination).or_else(|_| {
            ports.catch_up(now);
            if ports.namespaces.may_have_ports(destination.namespace) {
                ports.scan_on_demand(now);
            }
            self.choice(ports, destination)
        })?;
        let is_roce = ports.endpoint(route.path.port)?.0.port.is_roce();
        let Some(flow) = flow else { return Poll::Ready(Ok(route)) };
        let Some(hop) = self.next_hop(ports, flow, is_roce)? else { return Poll::Ready(Ok(route)) };
        if !self.has_answered(now, ports, hop, flow)? {
            self.waiting.add_destination(hop, destination)?;
            return Poll::Pending;
        }
        if !is_roce {
            let gid = self.neighbours.get(&hop).and_then(|address| ipoib_gid(address));
            route.path.remote_gid = gid.ok_or(Error::Unreachable(destination))?;
        }
        self.open_route = Some((destination, route));
        Poll::Ready(Ok(route))
    }

    /// Whether the routing table sends `flow` by its interface.
    pub(super) fn has_route(&mut self, ports: &Ports, flow: Flow) -> bool {
        if let Some(&is_routed) = self.routed.get(&flow) {
            return is_routed;
        }
        let answer = ports.namespaces.has_route(flow);
        let answer = answer.inspect_err(|error| tracing::warn!("{error}"));
        answer.inspect(|&is_routed| remember(&mut self.routed, flow, is_routed)).unwrap_or(false)
    }

    /// Parks `transmit` if writing it to a RoCE port would wait, and says whether it did.
    pub(super) fn park_if_unresolved(
        &mut self,
        now: Instant,
        ports: &Ports,
        transmit: &Transmit,
    ) -> Result<bool, Error> {
        let Some(grh) = &transmit.to.grh else { return Ok(false) };
        let Some(flow) = flow_of(grh) else { return Ok(false) };
        self.keep_up_with(ports);
        if self.open_flow == Some(flow) {
            return Ok(false);
        } else if !ports.namespaces.has(flow.namespace) {
            // We cannot ask for the neighbour there. Linux found it before it gave us its MAD.
            let heard = self.heard.get(&(grh.local.gid, grh.remote));
            let is_valid = heard.is_some_and(|&heard| now - heard < HEARD_FOR);
            return if is_valid { Ok(false) } else { Err(Error::Unreachable(peer(grh))) };
        } else if let Some(hop) = self.next_hop(ports, flow, true)?
            && !self.has_answered(now, ports, hop, flow)?
        {
            return self.waiting.park(hop, transmit).map(|()| true);
        }
        self.open_flow = Some(flow);
        Ok(false)
    }

    pub(super) fn note_heard(&mut self, now: Instant, local: Gid, remote: Gid) {
        remember(&mut self.heard, (local, remote), now);
    }

    /// Forgets what made us think that a write with `grh` would not wait.
    pub(super) fn distrust(&mut self, grh: &Grh) {
        (self.open_flow, self.open_route) = (None, None);
        self.heard.remove(&(grh.local.gid, grh.remote));
        if let Some(hop) = flow_of(grh).and_then(|flow| self.hops.remove(&flow)).flatten() {
            self.neighbours.remove(&hop);
        }
    }

    /// Notes the hardware addresses that a predecessor's connections use, to see when one changes.
    pub(super) fn learn_neighbours(&mut self, ports: &Ports, namespace: Namespace) {
        for (hop, neighbour) in ports.namespaces.neighbours(namespace) {
            if let Neighbour::Valid(address) = neighbour {
                self.note_address(ports, hop, &address);
            }
        }
    }

    pub(super) fn forget_namespace(&mut self, namespace: Namespace) {
        self.forget_routes();
        self.neighbours.retain(|hop, _| hop.namespace != namespace);
        self.last_addresses.retain(|hop, _| hop.namespace != namespace);
    }

    /// Reads the kernel's notifications. Returns those who waited for a neighbour that has now
    /// answered, and what programs must hear of.
    pub(super) fn handle_changes(
        &mut self,
        now: Instant,
        ports: &mut Ports,
        namespace: Namespace,
    ) -> (Vec<Waiters>, Vec<HostEvent>) {
        let (mut answered, mut events) = (Vec::new(), Vec::new());
        for change in ports.namespaces.changes(namespace) {
            (self.open_flow, self.open_route) = (None, None);
            match change {
                Change::Neighbour(hop @ Hop { interface, ip, .. }, Neighbour::Valid(address)) => {
                    if self.note_address(ports, hop, &address) {
                        events.push(HostEvent::NeighbourChanged { interface, ip });
                    }
                    if self.waiting.has(hop) || self.neighbours.contains_key(&hop) {
                        remember(&mut self.neighbours, hop, address);
                        answered.extend(self.waiting.end(hop));
                    }
                }
                Change::Neighbour(hop, _) => _ = self.neighbours.remove(&hop),
                Change::Route => self.forget_routes(),
                Change::Interface | Change::Failover(_) => {
                    self.forget_routes();
                    self.neighbours.retain(|hop, _| hop.namespace != namespace);
                    ports.expect_changes(now, namespace);
                    if let Change::Failover(bond) = change {
                        let (interface, hardware_address) = (bond.index, bond.hardware_address);
                        events.push(HostEvent::Failover { interface, hardware_address });
                    }
                }
            }
        }
        (answered, events)
    }

    /// Says whether `hop` is on a RoCE port, and had another hardware address before.
    fn note_address(&mut self, ports: &Ports, hop: Hop, address: &[u8]) -> bool {
        let has_hop =
            |found: &Found| select::interface(found, hop.namespace, hop.interface).is_some();
        if !ports.iter().any(|port| port.found.port.is_roce() && has_hop(&port.found)) {
            return false;
        }
        let has_changed = self.last_addresses.get(&hop).is_some_and(|last| last != address);
        remember(&mut self.last_addresses, hop, address.into());
        has_changed
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.waiting.poll_timeout()
    }

    /// Attends to one neighbour that is due. Returns its waiters if their wait is over, and
    /// whether it has answered.
    pub(super) fn handle_timeout(
        &mut self,
        now: Instant,
        ports: &Ports,
    ) -> Option<(Waiters, bool)> {
        let (hop, to_probe) = self.waiting.pop_due(now)?;
        // The news of its answer may have been lost.
        match (self.ask_for_neighbour(ports, hop).unwrap_or_default(), to_probe) {
            (Neighbour::Valid(_), _) => Some((self.waiting.end(hop)?, true)),
            (_, None) => Some((self.waiting.end(hop)?, false)),
            (Neighbour::Incomplete, _) => None,
            (Neighbour::Absent, Some(flow)) => {
                if let Err(error) = ports.namespaces.probe(flow) {
                    tracing::debug!(neighbour = %hop.ip, %error, "cannot probe");
                }
                None
            }
        }
    }

    fn forget_routes(&mut self) {
        (self.open_flow, self.open_route) = (None, None);
        self.choices.clear();
        self.hops.clear();
        self.routed.clear();
    }

    fn keep_up_with(&mut self, ports: &Ports) {
        if std::mem::replace(&mut self.generation, ports.generation) != ports.generation {
            self.forget_routes();
        }
    }

    fn choice(&mut self, ports: &Ports, destination: Destination) -> Result<Choice, Error> {
        self.keep_up_with(ports);
        if let Some(choice) = self.choices.get(&destination) {
            return Ok(*choice);
        }
        let choice = choose(ports, destination)?;
        remember(&mut self.choices, destination, choice);
        Ok(choice)
    }

    /// The neighbour that the kernel will look for when it sends `flow`, if any.
    fn next_hop(&mut self, ports: &Ports, flow: Flow, is_roce: bool) -> Result<Option<Hop>, Error> {
        if let Some(hop) = self.hops.get(&flow) {
            return Ok(*hop);
        }
        let Flow { namespace, interface, from, to } = flow;
        let route = ports.namespaces.route(namespace, Some(from), to, interface)?;
        let route = route.ok_or_else(|| Error::NoRoute(destination(to, interface)))?;
        let link = ports.namespaces.link(namespace, route.interface);
        let has_neighbours = link.is_none_or(|link| !link.has_flags(libc::IFF_NOARP));
        let hop = Hop { namespace, interface: route.interface, ip: route.gateway.unwrap_or(to) };
        let hop = (!route.is_local && (has_neighbours || !is_roce)).then_some(hop);
        remember(&mut self.hops, flow, hop);
        Ok(hop)
    }

    /// Whether `hop` is valid. If not, it is being sought from now on.
    fn has_answered(
        &mut self,
        now: Instant,
        ports: &Ports,
        hop: Hop,
        flow: Flow,
    ) -> Result<bool, Error> {
        if self.waiting.has(hop) {
            Ok(false)
        } else if self.neighbours.contains_key(&hop)
            || matches!(self.ask_for_neighbour(ports, hop)?, Neighbour::Valid(_))
        {
            Ok(true)
        } else {
            self.waiting.start(now, hop, flow).map(|()| false)
        }
    }

    fn ask_for_neighbour(&mut self, ports: &Ports, hop: Hop) -> Result<Neighbour, Error> {
        let neighbour = ports.namespaces.neighbour(hop)?;
        if let Neighbour::Valid(address) = &neighbour {
            remember(&mut self.neighbours, hop, address.clone());
            if !self.last_addresses.contains_key(&hop) {
                self.note_address(ports, hop, address);
            }
        }
        Ok(neighbour)
    }
}

fn choose(ports: &Ports, destination: Destination) -> Result<Choice, Error> {
    let Destination { ip, scope, source, namespace } = destination;
    let (namespaces, links) = (&ports.namespaces, ports.namespaces.links(namespace));
    let ports: Vec<_> = ports.iter().map(|port| &port.found).collect();
    if ip.is_loopback() || ip.is_unspecified() {
        let choice = select::loopback(&ports, destination);
        return choice.ok_or_else(|| select::explain(&ports, &[], destination, None));
    } else if is_link_local(ip) && scope == 0 {
        return Err(Error::NoScope(destination));
    }
    // The interface that has one of our addresses. Of several, a port's goes first.
    let owner = |ip| {
        let owners = links.iter().filter(|it| it.has_address(ip) && [0, it.index].contains(&scope));
        let is_ports =
            |&on: &u32| ports.iter().any(|it| select::interface(it, namespace, on).is_some());
        owners.map(|link| link.index).max_by_key(is_ports)
    };
    let mut route = namespaces.route(namespace, source, ip, scope)?;
    if let Some(route) = route.as_mut().filter(|route| route.is_local) {
        // The kernel names the loopback interface.
        route.interface = owner(ip).unwrap_or(route.interface);
    } else if let Some(bound) = source.and_then(owner)
        && route.is_none_or(|route| route.interface != bound)
    {
        // As in rdma_cm, a source binds to its interface, even where another has a better route.
        route = namespaces.route(namespace, source, ip, bound)?;
    }
    route.and_then(|route| select::by_route(&ports, destination, &route)).unwrap_or_else(|| {
        Err(select::explain(&ports, links, destination, route.map(|route| route.interface)))
    })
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
    is_routed.then_some(Flow {
        namespace: grh.local.namespace,
        interface: grh.local.interface,
        from,
        to,
    })
}

fn remember<K: Eq + Hash, V>(cache: &mut HashMap<K, V>, key: K, value: V) {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(key, value);
}
