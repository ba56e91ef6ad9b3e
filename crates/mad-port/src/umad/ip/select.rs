//! From the kernel's route to a port and a source GID. Nothing here does I/O.

use std::net::IpAddr;

use mad_agent::{GidEntry, GidKind, Interface, Namespace, Path, PortState};
use mad_wire::{Gid, Mtu};

use crate::umad::netlink::{Link, Route, ipoib_gid};
use crate::umad::sysfs::Found;
use crate::{Destination, Error, Flow, IpRoute};

/// What Linux takes off an interface's MTU: GRH, UDP, BTH, XRCETH, AtomicETH and ICRC.
const ROCE_HEADERS: u32 = 40 + 8 + 12 + 4 + 28 + 4;
const DEFAULT_HOP_LIMIT: u8 = 64;

/// The way to a destination, as far as it is known without hearing from a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Choice {
    pub(super) route: IpRoute,
    /// What a neighbour must answer for, unless the destination is this host.
    pub(super) flow: Option<Flow>,
}

pub(super) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local())
}

pub(super) fn interface(found: &Found, namespace: Namespace, index: u32) -> Option<&Interface> {
    found.port.interfaces_in(namespace).find(|interface| interface.index == index)
}

/// Of ports that would all do, the lowest is taken: one whose CM is ours, or else is free.
const fn rank(found: &Found) -> (bool, bool, bool) {
    (found.files.is_err(), !found.is_claimed, found.port.has_kernel_cm)
}

/// The port and GIDs for `route`. `None` if it leaves by no port's interface.
///
/// For one of the host's own addresses, the route's interface is the one that has the address.
pub(super) fn by_route(
    ports: &[&Found],
    destination: Destination,
    route: &Route,
) -> Option<Result<Choice, Error>> {
    let Destination { ip: to, namespace, .. } = destination;
    let source = if route.is_local { Some(to) } else { destination.source.or(route.source) };
    let choose = |found: &Found, interface: &Interface| {
        check_up(found, interface, destination)?;
        let from = source.ok_or(Error::NoRoute(destination))?;
        let path = match interface.pkey {
            Some(_) if route.gateway.is_some() => return Err(Error::BeyondIpoib(destination)),
            Some(_) => ipoib_path(found, interface).ok_or(Error::NoIpoib(destination))?,
            None => {
                let local = source_gid(found, interface, from, route).ok_or_else(|| {
                    Error::NoSourceGid { destination, address: from, port: found.port.to_string() }
                })?;
                roce_path(found, local, to.into(), route.hop_limit)
            }
        };
        let flow = Flow { namespace, interface: route.interface, from, to };
        let ip_route = IpRoute { has_gateway: route.gateway.is_some(), ..IpRoute::new(path, from) };
        Ok(Choice { route: ip_route, flow: (!route.is_local).then_some(flow) })
    };
    let choices = ports.iter().filter_map(|found| {
        Some((choose(found, interface(found, namespace, route.interface)?), rank(found)))
    });
    // The ports under a bond share its interface, and only one may work.
    choices.min_by_key(|(choice, rank)| (choice.is_err(), *rank)).map(|(choice, _)| choice)
}

/// A loopback address stands for the first active port's own address, as it does in rdma_cm.
pub(super) fn loopback(ports: &[&Found], destination: Destination) -> Option<Choice> {
    let Destination { ip, namespace, .. } = destination;
    // Every RoCE port has a link-local GID, even where that is no address of the host's.
    let rank_of_ip = |own: IpAddr| (is_link_local(own), own.is_ipv4() != ip.is_ipv4());
    let own_route = |found: &Found| match found.port.is_roce() {
        true => {
            let entries = found.port.gids.iter().filter(|entry| entry.namespace == namespace);
            let own = *entries
                .min_by_key(|it| (rank_of_ip(it.gid.to_ip()), it.kind != GidKind::RoceV2))?;
            Some(IpRoute::new(roce_path(found, own, own.gid, None), own.gid.to_ip()))
        }
        false if namespace.is_own() => {
            let own = *found.port.gids.first()?;
            let mut path = Path::new(found.port.id, own, own.gid);
            path.pkey = found.port.pkeys.first().copied().unwrap_or(path.pkey);
            Some(IpRoute::new(path, ip))
        }
        // Only a real address can show a listener which namespace is meant.
        false => found.port.interfaces_in(namespace).find_map(|interface| {
            let own = interface.addresses.iter().min_by_key(|&&own| rank_of_ip(own))?;
            Some(IpRoute::new(ipoib_path(found, interface)?, *own))
        }),
    };
    let active = ports.iter().filter(|found| found.port.state == PortState::Active);
    let routes = active.filter_map(|found| Some((rank(found), own_route(found)?)));
    let (_, route) = routes.min_by_key(|(rank, route)| (*rank, rank_of_ip(route.source)))?;
    Some(Choice { route, flow: None })
}

/// Why no port leads to `destination`. `leaves_by` is the interface of its route, if it has one.
pub(super) fn explain(
    ports: &[&Found],
    links: &[Link],
    destination: Destination,
    leaves_by: Option<u32>,
) -> Error {
    let Destination { ip, scope, namespace, .. } = destination;
    // An interface that is switched off loses its routes, and keeps only its IPv4 addresses.
    let is_meant = |link: &&Link| link.is_on_network_of(ip) && [0, link.index].contains(&scope);
    let meant = links.iter().filter(is_meant).max_by_key(|link| link.is_up());
    let index = meant.map_or(scope, |link| link.index);
    let down = |it: &&Found| check_up(it, interface(it, namespace, index)?, destination).err();
    if let Some(error) = ports.iter().find_map(down) {
        return error;
    }
    if let Some(link) = meant.filter(|link| !link.is_up()) {
        return Error::InterfaceDown {
            destination,
            interface: link.name.escape_debug().to_string(),
        };
    }

    // What the host's ports lack is no concern of another namespace.
    let ports = ports.iter().map(|found| &found.port);
    let ports = ports.filter(|port| port.has_cm() && namespace.is_own());
    let active = || ports.clone().filter(|port| port.state == PortState::Active);
    if let (None, Some(port)) = (active().next(), ports.clone().next()) {
        Error::PortDown { port: port.to_string(), state: port.state }
    } else if active().any(|port| port.has_sa())
        && ports.clone().all(|it| it.is_roce() || it.interfaces_in(namespace).next().is_none())
    {
        Error::NoIpoib(destination)
    } else if let Some(index) = leaves_by {
        let name = links.iter().find(|link| link.index == index).map(|it| it.name.escape_debug());
        let interface = name.map_or_else(|| format!("interface {index}"), |name| name.to_string());
        Error::NotRdma { destination, interface }
    } else {
        Error::NoRoute(destination)
    }
}

fn check_up(found: &Found, interface: &Interface, destination: Destination) -> Result<(), Error> {
    // A RoCE port is down because its interface is, but an IPoIB interface because its port is.
    let (port, is_active) = (&found.port, found.port.state == PortState::Active);
    if !interface.is_up && (port.is_roce() || is_active) {
        let interface = interface.name.escape_debug().to_string();
        Err(Error::InterfaceDown { destination, interface })
    } else if !is_active {
        Err(Error::PortDown { port: port.to_string(), state: port.state })
    } else {
        Ok(())
    }
}

fn source_gid(found: &Found, on: &Interface, source: IpAddr, route: &Route) -> Option<GidEntry> {
    let fits = |entry: &&GidEntry| {
        let can_reach = entry.kind == GidKind::RoceV2 || route.gateway.is_none();
        entry.gid == source.into()
            && (entry.namespace, entry.interface) == (on.namespace, on.index)
            && can_reach
    };
    found.port.gids.iter().filter(fits).min_by_key(|entry| entry.kind != GidKind::RoceV2).copied()
}

fn roce_path(found: &Found, local: GidEntry, remote: Gid, hop_limit: Option<u8>) -> Path {
    let mut path = Path::new(found.port.id, local, remote);
    if let Some(interface) = found.port.interface_of(&local) {
        path.mtu =
            Mtu::at_most(interface.mtu.saturating_sub(ROCE_HEADERS)).unwrap_or(Mtu::BYTES_256);
    }
    // With 1, the REQ would call the path subnet-local and carry LIDs.
    path.hop_limit = hop_limit.unwrap_or(DEFAULT_HOP_LIMIT).max(2);
    path
}

/// The path to our own GID. A peer's takes its place once the neighbour has answered.
fn ipoib_path(found: &Found, interface: &Interface) -> Option<Path> {
    // The interface may not know the subnet's prefix yet.
    let guid = ipoib_gid(&interface.hardware_address)?.guid();
    let own = *found.port.gids.iter().find(|entry| entry.gid.guid() == guid)?;
    let mut path = Path::new(found.port.id, own, own.gid);
    path.pkey = interface.pkey?;
    Some(path)
}
