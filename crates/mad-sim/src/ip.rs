//! The IP network, on Ethernet or IPoIB: addresses, routes and neighbour discovery.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use mad_agent::{
    Address, Capabilities, GidEntry, GidKind, Instant, Interface, Path, Port, PortState, Transmit,
};
use mad_port::{Destination, Error, Input, IpRoute};
use mad_wire::{Gid, Guid, Mad, PKey, PortId};

use crate::machine::{HostIndex, PortIndex};
use crate::umad::ProcessId;
use crate::wire::Flight;
use crate::world::{Event, World};

/// The index of each host's one interface.
const INTERFACE: u32 = 2;
const HOP_LIMIT: u8 = 64;
const IPV6_PREFIX: u64 = 0x2001_0db8 << 32;
/// As in Linux, a neighbour gets three solicitations, a second apart, and is then trusted for 30 s.
const PROBES: u8 = 3;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const REACHABLE_TIME: Duration = Duration::from_secs(30);
/// The most MADs that wait for one neighbour.
const MAX_PARKED: usize = 4096;

/// The addresses of the host with this number, from the ranges kept for examples and benchmarks.
pub(crate) fn addresses(number: u32) -> (Ipv4Addr, Ipv6Addr) {
    let ipv4 = match number {
        ..254 => Ipv4Addr::new(192, 0, 2, 1).to_bits() + number,
        254..131_324 => Ipv4Addr::new(198, 18, 0, 1).to_bits() + (number - 254),
        _ => panic!("a fabric has addresses for 131,324 hosts"),
    };
    (ipv4.into(), Gid::new(IPV6_PREFIX, Guid(u64::from(number) + 1)).0.into())
}

fn is_on_link(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(v4) => matches!(v4.octets(), [192, 0, 2, _] | [198, 18 | 19, ..]),
        IpAddr::V6(_) => matches!(Gid::from(ip).prefix(), IPV6_PREFIX | Gid::DEFAULT_PREFIX),
    }
}

#[derive(Default)]
pub(crate) struct Network {
    owners: BTreeMap<Gid, PortIndex>,
    last_heard: BTreeMap<(PortIndex, Gid), Instant>,
    searches: BTreeMap<(PortIndex, Gid), Search>,
}

/// A neighbour that has yet to answer, and all that waits for it.
#[derive(Default)]
struct Search {
    probes_sent: u8,
    askers: Vec<(ProcessId, Destination, IpRoute)>,
    parked: Vec<(ProcessId, Transmit)>,
}

fn destination(gid: Gid) -> Destination {
    SocketAddr::new(gid.to_ip(), 0).into()
}

impl World {
    pub(crate) fn add_roce_port(&mut self, host: HostIndex, device: &str) {
        let guid = Guid(0x0200_00ff_fe00_0001 + host as u64);
        let (ipv4, ipv6) = addresses(host as u32);
        let gids =
            [Gid::new(Gid::DEFAULT_PREFIX, guid), IpAddr::V4(ipv4).into(), Gid(ipv6.octets())];
        let mut port = Port::default();
        port.id = PortId { guid, number: 1 };
        port.device = device.into();
        port.capabilities = Capabilities::ROCE;
        port.state = PortState::Active;
        port.pkeys = vec![PKey::DEFAULT];
        port.interfaces = vec![Interface::new(INTERFACE, "eth0", 1500)];
        port.interfaces[0].addresses = gids.map(Gid::to_ip).into();
        for (index, gid) in (0..).zip(gids) {
            port.gids.push(GidEntry::new(index, gid, GidKind::RoceV2, INTERFACE));
            self.network.owners.insert(gid, self.ports.len());
        }
        self.add_port(host, port, None);
    }

    pub(crate) fn add_ipoib(&mut self, port: PortIndex) {
        let (ipv4, ipv6) = addresses(self.ports[port].host as u32);
        self.network
            .owners
            .extend([IpAddr::V4(ipv4), IpAddr::V6(ipv6)].map(|ip| (ip.into(), port)));
        let mut interface = Interface::new(INTERFACE, "ib0", 2044);
        interface.addresses = vec![ipv4.into(), ipv6.into()];
        interface.pkey = Some(PKey::DEFAULT);
        self.change_port(port, |info| (info.interfaces, info.uses_ipoib) = (vec![interface], true));
    }

    /// The port that has a host's IP addresses.
    pub(crate) fn ip_port(&self, host: HostIndex) -> Option<PortIndex> {
        self.hosts[host]
            .ports
            .iter()
            .copied()
            .find(|&port| !self.ports[port].info.interfaces.is_empty())
    }

    pub(crate) fn route_on_ethernet(&self, to: &Address, mad: &Mad) -> Option<Flight> {
        let grh = to.grh?;
        let &port = self.network.owners.get(&grh.remote)?;
        let info = &self.ports[port].info;
        let from = Address::global(info.id, info.find_gid(grh.remote)?, grh.local.gid);
        Some(Flight { to: port, from, mad: *mad, entry: None, packet: None })
    }

    pub(crate) fn resolve(
        &mut self,
        process: ProcessId,
        to: Destination,
    ) -> Poll<Result<IpRoute, Error>> {
        let (port, route) = self.find_route(process, to)?;
        let is_own = route.path.remote_gid == route.path.local_gid.gid;
        let Some(search) = (!is_own).then(|| self.search_for(port, to.ip.into())).flatten() else {
            return Poll::Ready(Ok(route));
        };
        if !search.askers.contains(&(process, to, route)) {
            search.askers.push((process, to, route));
        }
        Poll::Pending
    }

    fn find_route(
        &self,
        process: ProcessId,
        mut to: Destination,
    ) -> Result<(PortIndex, IpRoute), Error> {
        // A simulated host's interfaces are all in its own namespace.
        if !to.namespace.is_own() {
            return Err(Error::NoRoute(to));
        }
        let host = self.processes[process].host;
        let port = self.ip_port(host).ok_or(Error::NoIpoib(to))?;
        // As in rdma_cm, a loopback address stands for the port's own.
        if to.ip.is_loopback() || to.ip.is_unspecified() {
            let (ipv4, ipv6) = addresses(host as u32);
            to.ip = if to.ip.is_ipv4() { ipv4.into() } else { ipv6.into() };
        }
        let (info, remote) = (&self.ports[port].info, Gid::from(to.ip));
        let is_link_local = remote.prefix() == Gid::DEFAULT_PREFIX;
        if is_link_local && to.scope == 0 {
            return Err(Error::NoScope(to));
        } else if !is_on_link(to.ip) || is_link_local && (to.scope != INTERFACE || !info.is_roce())
        {
            return Err(Error::NoRoute(to));
        } else if self.ports_of(process).is_empty() {
            return Err(Error::PortGone(info.id));
        } else if info.state != PortState::Active {
            return Err(Error::PortDown { port: info.to_string(), state: info.state });
        }
        if info.is_roce() {
            let local = info.gids.iter().find(|entry| entry.gid.prefix() == remote.prefix());
            let mut path = Path::new(info.id, *local.ok_or(Error::NoRoute(to))?, remote);
            path.hop_limit = HOP_LIMIT;
            return Ok((port, IpRoute::new(path, path.local_gid.gid.to_ip())));
        }
        // If no port has the address, nobody will answer, and the route is never handed out.
        let owner = self.network.owners.get(&remote).map(|&owner| &self.ports[owner].info);
        let path =
            Path::new(info.id, info.gids[0], owner.map_or(Gid::default(), |o| o.gids[0].gid));
        let (ipv4, ipv6) = addresses(host as u32);
        Ok((port, IpRoute::new(path, if to.ip.is_ipv4() { ipv4.into() } else { ipv6.into() })))
    }

    /// Keeps `transmit` back, if its next hop has yet to answer.
    pub(crate) fn park(
        &mut self,
        process: ProcessId,
        port: PortIndex,
        transmit: &Transmit,
    ) -> Result<bool, Error> {
        let Some(grh) = transmit.to.grh else {
            let (action, cause) = (format!("send to {}", transmit.to), "RoCE needs a GID".into());
            return Err(Error::System { action, cause });
        };
        let remote = grh.remote.to_ip();
        if !is_on_link(remote) || remote.is_ipv4() != grh.local.gid.to_ip().is_ipv4() {
            return Err(Error::NoRoute(destination(grh.remote)));
        }
        let Some(search) = self.search_for(port, grh.remote) else { return Ok(false) };
        if search.parked.len() == MAX_PARKED {
            return Err(Error::Overloaded {
                limit: MAX_PARKED,
                what: "MADs wait for this neighbour",
            });
        }
        search.parked.push((process, *transmit));
        Ok(true)
    }

    pub(crate) fn learn_neighbour(&mut self, port: PortIndex, from: &Address) {
        if let Some(grh) = from.grh.filter(|grh| grh.local.kind != GidKind::InfiniBand) {
            self.network.last_heard.insert((port, grh.remote), self.clock.now);
        }
    }

    pub(crate) fn forget_neighbours(&mut self, port: PortIndex) {
        self.network.last_heard.retain(|&(by, _), _| by != port);
    }

    /// The search for a neighbour, begun if need be. `None` if it is known.
    fn search_for(&mut self, port: PortIndex, gid: Gid) -> Option<&mut Search> {
        let (key, now) = ((port, gid), self.clock.now);
        if !self.network.searches.contains_key(&key) {
            match self.network.last_heard.get(&key) {
                Some(&heard) if now - heard < REACHABLE_TIME => return None,
                Some(_) if self.answers(port, gid) => {
                    self.network.last_heard.insert(key, now);
                    return None;
                }
                _ if self.network.owners.get(&gid) == Some(&port) => return None,
                _ => {}
            }
            let round_trip = self.faults.delay.saturating_mul(2).min(PROBE_INTERVAL);
            self.plan(round_trip, Event::Probe(port, gid));
        }
        Some(self.network.searches.entry(key).or_default())
    }

    fn answers(&self, asker: PortIndex, gid: Gid) -> bool {
        let is_up = |port: PortIndex| {
            let info = &self.ports[port].info;
            !self.host_of(port).is_mute
                && info.state == PortState::Active
                && info.is_roce() == self.ports[asker].info.is_roce()
        };
        is_up(asker) && self.network.owners.get(&gid).is_some_and(|&owner| is_up(owner))
    }

    pub(crate) fn probe(&mut self, port: PortIndex, gid: Gid) {
        let (key, is_found) = ((port, gid), self.answers(port, gid));
        let Some(mut search) = self.network.searches.remove(&key) else { return };
        if is_found {
            self.network.last_heard.insert(key, self.clock.now);
            self.end_search(port, search, Ok(()));
        } else if search.probes_sent < PROBES {
            search.probes_sent += 1;
            self.network.searches.insert(key, search);
            self.plan(PROBE_INTERVAL, Event::Probe(port, gid));
        } else {
            self.network.last_heard.remove(&key);
            self.end_search(port, search, Err(Error::Unreachable(destination(gid))));
        }
    }

    /// Fails all that waits on a port that has gone. The searches themselves run their course.
    pub(crate) fn abandon_searches(&mut self, port: PortIndex) {
        let searches = self.network.searches.iter_mut().filter(|((by, _), _)| *by == port);
        let abandoned: Vec<_> = searches.map(|(_, search)| std::mem::take(search)).collect();
        for search in abandoned {
            self.end_search(port, search, Err(Error::PortGone(self.ports[port].info.id)));
        }
    }

    /// Drops what waits on behalf of a transport that was dropped.
    pub(crate) fn leave_searches(&mut self, process: ProcessId) {
        for search in self.network.searches.values_mut() {
            search.askers.retain(|&(asker, ..)| asker != process);
            search.parked.retain(|&(sender, _)| sender != process);
        }
    }

    fn end_search(&mut self, port: PortIndex, search: Search, outcome: Result<(), Error>) {
        for (process, transmit) in search.parked {
            if outcome.is_ok() {
                self.post(process, port, &transmit);
            }
            self.tell(process, Input::Unparked(transmit, outcome.clone()));
        }
        for (process, to, route) in search.askers {
            self.tell(process, Input::Resolved(to, outcome.clone().map(|()| route)));
        }
    }
}
