//! Questions to the kernel's routing and neighbour tables.

use std::io;
use std::net::IpAddr;

use mad_agent::Namespace;
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteMetric, RouteType, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::socket::Socket;
use crate::Flow;

/// The kernel's answer to "how would you send to this address?".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::umad) struct Route {
    /// Whether the address is the host's own.
    pub(in crate::umad) is_local: bool,
    pub(in crate::umad) interface: u32,
    pub(in crate::umad) source: Option<IpAddr>,
    pub(in crate::umad) gateway: Option<IpAddr>,
    pub(in crate::umad) hop_limit: Option<u8>,
}

/// A neighbour: the next hop of some route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::umad) struct Hop {
    pub(in crate::umad) namespace: Namespace,
    pub(in crate::umad) interface: u32,
    pub(in crate::umad) ip: IpAddr,
}

/// What the kernel knows of a [`Hop`].
#[derive(Debug, Default)]
pub(in crate::umad) enum Neighbour {
    /// It has this hardware address, and a write to umad does not wait.
    Valid(Vec<u8>),
    /// The kernel is asking for it.
    Incomplete,
    #[default]
    Absent,
}

impl Socket {
    /// The unicast route `to` an address, by `interface` unless that is zero.
    pub(super) fn route(
        &self,
        from: Option<IpAddr>,
        to: IpAddr,
        interface: u32,
    ) -> io::Result<Option<Route>> {
        Ok(self.ask_for_route(route_request(from, to, interface))?.and_then(read_route))
    }

    /// Whether an entry of the routing table sends `flow` by its interface. Asked only for a
    /// route, the kernel would take any IPv4 address to be on that interface's link.
    pub(super) fn has_route(&self, flow: Flow) -> io::Result<bool> {
        let mut request = route_request(Some(flow.from), flow.to, flow.interface);
        request.header.flags = RouteFlags::FibMatch;
        let is_by_interface = |attribute: &RouteAttribute| match attribute {
            RouteAttribute::Oif(interface) => *interface == flow.interface,
            RouteAttribute::MultiPath(hops) => {
                hops.iter().any(|hop| hop.interface_index == flow.interface)
            }
            _ => false,
        };
        Ok(self.ask_for_route(request)?.is_some_and(|entry| {
            matches!(entry.header.kind, RouteType::Unicast | RouteType::Local)
                && entry.attributes.iter().any(is_by_interface)
        }))
    }

    fn ask_for_route(&self, request: RouteMessage) -> io::Result<Option<RouteMessage>> {
        let mut answer = None;
        let take = |payload: &[u8]| answer = Some(RouteMessage::parse(payload));
        // Each kind of route that leads nowhere has an error number of its own.
        let _ = self.ask(RouteNetlinkMessage::GetRoute(request), 0, take)?;
        answer.transpose().map_err(io::Error::other)
    }

    pub(super) fn neighbour(&self, hop: Hop) -> io::Result<Neighbour> {
        let mut request = NeighbourMessage::default();
        (request.header.family, request.header.ifindex) = (family(hop.ip), hop.interface);
        request.attributes.push(NeighbourAttribute::Destination(hop.ip.into()));
        let mut found = None;
        let take = |payload: &[u8]| found = read_neighbour(hop.namespace, payload);
        // Before Linux 5.0 the table can only be read whole.
        if self.ask(RouteNetlinkMessage::GetNeighbour(request), 0, take)? == Err(libc::EOPNOTSUPP) {
            found = self.neighbours(hop.namespace)?.into_iter().find(|(other, _)| *other == hop);
        }
        Ok(found.map(|(_, neighbour)| neighbour).unwrap_or_default())
    }

    pub(super) fn neighbours(&self, namespace: Namespace) -> io::Result<Vec<(Hop, Neighbour)>> {
        let (mut all, request) = (Vec::new(), NeighbourMessage::default());
        let take = |payload: &[u8]| all.extend(read_neighbour(namespace, payload));
        let outcome = self.ask(RouteNetlinkMessage::GetNeighbour(request), NLM_F_DUMP, take)?;
        outcome.map(|()| all).map_err(io::Error::from_raw_os_error)
    }
}

fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn route_request(from: Option<IpAddr>, to: IpAddr, interface: u32) -> RouteMessage {
    let bits = if to.is_ipv4() { 32 } else { 128 };
    let mut request = RouteMessage::default();
    request.header.address_family = family(to);
    request.header.destination_prefix_length = bits;
    request.header.source_prefix_length = from.map_or(0, |_| bits);
    request.attributes.push(RouteAttribute::Destination(to.into()));
    request.attributes.extend(from.map(|from| RouteAttribute::Source(from.into())));
    request.attributes.extend((interface != 0).then_some(RouteAttribute::Oif(interface)));
    request
}

fn read_route(message: RouteMessage) -> Option<Route> {
    let mut route = match message.header.kind {
        RouteType::Local => Route { is_local: true, ..Route::default() },
        RouteType::Unicast => Route::default(),
        _ => return None,
    };
    let ip = |address| match address {
        RouteAddress::Inet(v4) => Some(IpAddr::from(v4)),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    };
    for attribute in message.attributes {
        match attribute {
            RouteAttribute::Oif(interface) => route.interface = interface,
            RouteAttribute::PrefSource(source) => route.source = ip(source),
            RouteAttribute::Gateway(gateway) => route.gateway = ip(gateway),
            RouteAttribute::Via(RouteVia::Inet6(gateway)) => route.gateway = Some(gateway.into()),
            RouteAttribute::Metrics(metrics) => {
                route.hop_limit = metrics.into_iter().find_map(|metric| match metric {
                    RouteMetric::Hoplimit(limit) => limit.try_into().ok(),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    Some(route)
}

pub(super) fn read_neighbour(namespace: Namespace, payload: &[u8]) -> Option<(Hop, Neighbour)> {
    use NeighbourState::{Delay, Incomplete, Noarp, Permanent, Probe, Reachable, Stale};

    let message = NeighbourMessage::parse(payload).ok()?;
    let (mut ip, mut address) = (None, Vec::new());
    for attribute in message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => ip = Some(v4.into()),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => ip = Some(v6.into()),
            NeighbourAttribute::LinkLayerAddress(bytes) => address = bytes,
            _ => {}
        }
    }
    let neighbour = match message.header.state {
        Reachable | Stale | Delay | Probe | Noarp | Permanent => Neighbour::Valid(address),
        Incomplete => Neighbour::Incomplete,
        _ => Neighbour::Absent,
    };
    Some((Hop { namespace, interface: message.header.ifindex, ip: ip? }, neighbour))
}
