//! Questions to the kernel's routing and neighbour tables, and news of their changes.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_MULTIPART, NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NetlinkPayload,
    Parseable,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

/// The kernel fills no datagram beyond this.
const DATAGRAM_SIZE: usize = 32 * 1024;
/// The most datagrams of news that one call reads, so that MADs get their turn.
const SLICE: usize = 64;

const GROUPS: [u32; 8] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV6_RULE,
];

/// The kernel's answer to "how would you send to this address?".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    /// Whether the address is the host's own.
    pub(super) is_local: bool,
    pub(super) interface: u32,
    pub(super) source: Option<IpAddr>,
    pub(super) gateway: Option<IpAddr>,
    pub(super) hop_limit: Option<u8>,
}

/// A neighbour: the next hop of some route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Hop {
    pub(super) interface: u32,
    pub(super) ip: IpAddr,
}

#[derive(Debug)]
pub(super) enum Change {
    /// An interface or an address, and with it perhaps any route.
    Interface,
    Route,
    /// A neighbour, with its hardware address if that is valid.
    Neighbour(Hop, Option<Vec<u8>>),
    /// News was lost.
    Unknown,
}

#[derive(Debug)]
pub(super) struct Netlink {
    questions: Socket,
    news: Socket,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Netlink {
    pub(super) fn open() -> io::Result<Self> {
        let (questions, mut news) = (Socket::new(NETLINK_ROUTE)?, Socket::new(NETLINK_ROUTE)?);
        news.bind_auto()?;
        GROUPS.into_iter().try_for_each(|group| news.add_membership(group))?;
        Ok(Self { questions, news, sequence: 0, buffer: Vec::with_capacity(DATAGRAM_SIZE) })
    }

    /// Readable when [`Self::changes`] has something.
    pub(super) fn as_fd(&self) -> BorrowedFd<'_> {
        self.news.as_fd()
    }

    /// The unicast route `to` an address, by `interface` unless that is zero.
    pub(super) fn route(
        &mut self,
        from: Option<IpAddr>,
        to: IpAddr,
        interface: u32,
    ) -> io::Result<Option<Route>> {
        let bits = if to.is_ipv4() { 32 } else { 128 };
        let mut question = RouteMessage::default();
        question.header.address_family = family(to);
        question.header.destination_prefix_length = bits;
        question.header.source_prefix_length = from.map_or(0, |_| bits);
        question.attributes.push(RouteAttribute::Destination(to.into()));
        question.attributes.extend(from.map(|from| RouteAttribute::Source(from.into())));
        question.attributes.extend((interface != 0).then_some(RouteAttribute::Oif(interface)));
        // Each kind of route that leads nowhere has an error number of its own.
        let answers = self.ask(RouteNetlinkMessage::GetRoute(question), 0)?.unwrap_or_default();
        Ok(answers.into_iter().find_map(|answer| match answer {
            RouteNetlinkMessage::NewRoute(message) => read_route(message),
            _ => None,
        }))
    }

    /// The hardware address of `hop`, if the kernel has a valid one.
    pub(super) fn neighbour(&mut self, hop: Hop) -> io::Result<Option<Vec<u8>>> {
        let mut all = NeighbourMessage::default();
        all.header.family = family(hop.ip);
        let mut one = all.clone();
        one.header.ifindex = hop.interface;
        one.attributes.push(NeighbourAttribute::Destination(hop.ip.into()));
        let answers = match self.ask(RouteNetlinkMessage::GetNeighbour(one), 0)? {
            // Before Linux 5.0 the table can only be read whole.
            Err(libc::EOPNOTSUPP) => {
                self.ask(RouteNetlinkMessage::GetNeighbour(all), NLM_F_DUMP)?
            }
            answers => answers,
        };
        Ok(answers.unwrap_or_default().into_iter().find_map(|answer| match answer {
            RouteNetlinkMessage::NewNeighbour(message) => {
                read_neighbour(message).filter(|(found, _)| *found == hop)?.1
            }
            _ => None,
        }))
    }

    pub(super) fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..SLICE {
            self.buffer.clear();
            match self.news.recv(&mut self.buffer, libc::MSG_DONTWAIT) {
                Ok(_) => changes.extend(messages(&self.buffer).filter_map(read_change)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => changes.push(Change::Unknown),
            }
        }
        changes
    }

    /// The kernel's answers, or the error number that it refused with.
    fn ask(
        &mut self,
        question: RouteNetlinkMessage,
        flags: u16,
    ) -> io::Result<Result<Vec<RouteNetlinkMessage>, i32>> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut question = NetlinkMessage::from(question);
        question.header.flags = NLM_F_REQUEST | flags;
        question.header.sequence_number = self.sequence;
        question.finalize();
        let mut bytes = vec![0; question.buffer_len()];
        question.serialize(&mut bytes);
        self.questions.send(&bytes, 0)?;

        let mut answers = Vec::new();
        loop {
            // The kernel has answered by the time that `send` returns.
            self.buffer.clear();
            self.questions.recv(&mut self.buffer, libc::MSG_DONTWAIT)?;
            for message in messages(&self.buffer).filter(|m| m.sequence_number() == self.sequence) {
                let is_last = message.flags() & NLM_F_MULTIPART == 0;
                let message = NetlinkMessage::deserialize(message.into_inner());
                match message.map_err(io::Error::other)?.payload {
                    NetlinkPayload::InnerMessage(answer) => answers.push(answer),
                    NetlinkPayload::Error(error) => return Ok(Err(error.raw_code().abs())),
                    _ => return Ok(Ok(answers)),
                }
                if is_last {
                    return Ok(Ok(answers));
                }
            }
        }
    }
}

fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn messages(mut datagram: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        let length = (message.length() as usize).next_multiple_of(4);
        datagram = datagram.get(length..).unwrap_or_default();
        Some(message)
    })
}

fn read_change(message: NetlinkBuffer<&[u8]>) -> Option<Change> {
    Some(match message.message_type() {
        libc::RTM_NEWLINK | libc::RTM_DELLINK => Change::Interface,
        libc::RTM_NEWADDR | libc::RTM_DELADDR => Change::Interface,
        kind @ (libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH) => {
            let (hop, address) = read_neighbour(NeighbourMessage::parse(message.payload()).ok()?)?;
            Change::Neighbour(hop, address.filter(|_| kind == libc::RTM_NEWNEIGH))
        }
        // A question to an ARP daemon.
        libc::RTM_GETNEIGH => return None,
        _ => Change::Route,
    })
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

fn read_neighbour(message: NeighbourMessage) -> Option<(Hop, Option<Vec<u8>>)> {
    use NeighbourState::{Delay, Noarp, Permanent, Probe, Reachable, Stale};

    let (mut ip, mut address) = (None, Vec::new());
    for attribute in message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => ip = Some(v4.into()),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => ip = Some(v6.into()),
            NeighbourAttribute::LinkLayerAddress(bytes) => address = bytes,
            _ => {}
        }
    }
    // These are the states in which a write to umad does not wait.
    let is_valid =
        matches!(message.header.state, Reachable | Stale | Delay | Probe | Noarp | Permanent);
    Some((Hop { interface: message.header.ifindex, ip: ip? }, is_valid.then_some(address)))
}
