//! From the kernel's route to a port and a source GID. Nothing here does I/O.

use std::net::IpAddr;

use mad_agent::{GidEntry, GidKind, Path, PortState};
use mad_wire::{Gid, Mtu};

use super::host::{Flow, HostAddress};
use super::netlink::Route;
use crate::umad::sysfs::{Found, Link};
use crate::{Destination, Error, IpRoute};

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

/// The port and GIDs for `route`. `None` if it leaves by no port's interface.
///
/// For one of the host's own addresses, the route's interface is the one that has the address.
pub(super) fn by_route(
    ports: &[&Found],
    destination: Destination,
    route: &Route,
) -> Option<Result<Choice, Error>> {
    let source =
        if route.is_local { Some(destination.ip) } else { destination.source.or(route.source) };
    let on_link = ports.iter().filter_map(|found| Some((*found, found.link(route.interface)?)));
    let choices = on_link.map(|(found, link)| {
        check_up(found, link, destination)?;
        let source = source.ok_or(Error::NoRoute(destination))?;
        let path = match link.ipoib {
            Some(_) => ipoib_path(found, link, destination, route)?,
            None => {
                let local = source_gid(found, source, route).ok_or_else(|| Error::NoSourceGid {
                    destination,
                    address: source,
                    port: found.port.to_string(),
                })?;
                roce_path(found, local, destination.ip.into(), route.hop_limit)
            }
        };
        let flow = Flow { from: source, to: destination.ip, interface: route.interface };
        Ok(Choice { route: IpRoute::new(path, source), flow: (!route.is_local).then_some(flow) })
    });
    // The ports under a bond share its interface, and only one may work.
    choices.min_by_key(Result::is_err)
}

/// A loopback address stands for the first active port's own address, as it does in rdma_cm.
pub(super) fn loopback(ports: &[&Found], destination: Destination) -> Option<Choice> {
    let active = ports.iter().filter(|found| found.port.state == PortState::Active);
    let entries = active.flat_map(|found| found.port.gids.iter().map(move |gid| (*found, *gid)));
    // Every RoCE port has a link-local GID, even where that is no address of the host's.
    let (found, own) = entries.min_by_key(|(found, entry)| {
        let ip = entry.gid.to_ip();
        let is_other_family = ip.is_ipv4() != destination.ip.is_ipv4();
        let rank = (is_link_local(ip), is_other_family, entry.kind != GidKind::RoceV2);
        (found.files.is_err(), found.port.is_roce().then_some(rank))
    })?;
    let route = match found.port.is_roce() {
        true => IpRoute::new(roce_path(found, own, own.gid, None), own.gid.to_ip()),
        false => {
            let mut path = Path::new(found.port.id, own, own.gid);
            path.pkey = found.port.pkeys.first().copied().unwrap_or(path.pkey);
            IpRoute::new(path, destination.ip)
        }
    };
    Some(Choice { route, flow: None })
}

/// Why no port leads to `destination`. `leaves_by` is the interface of its route, if it has one.
pub(super) fn explain(
    ports: &[&Found],
    addresses: &[HostAddress],
    destination: Destination,
    leaves_by: Option<String>,
) -> Error {
    // An interface that is switched off loses its routes, and keeps only its IPv4 addresses.
    let is_meant = |own: &&HostAddress| {
        own.is_on_network_of(destination.ip) && [0, own.interface].contains(&destination.scope)
    };
    let meant = addresses.iter().filter(is_meant).max_by_key(|own| own.is_up);
    let interface = meant.map_or(destination.scope, |own| own.interface);
    let down = |found: &&Found| check_up(found, found.link(interface)?, destination).err();
    if let Some(error) = ports.iter().find_map(down) {
        return error;
    }
    if let Some(own) = meant.filter(|own| !own.is_up) {
        return Error::InterfaceDown { destination, interface: own.interface_name.clone() };
    }

    let ports = || ports.iter().map(|found| &found.port).filter(|port| port.has_cm());
    let active = || ports().filter(|port| port.state == PortState::Active);
    if let (None, Some(port)) = (active().next(), ports().next()) {
        Error::PortDown { port: port.to_string(), state: port.state }
    } else if active().any(|port| port.has_sa())
        && ports().all(|port| port.is_roce() || port.interfaces.is_empty())
    {
        Error::NoIpoib(destination)
    } else if let Some(interface) = leaves_by {
        Error::NotRdma { destination, interface }
    } else {
        Error::NoRoute(destination)
    }
}

fn check_up(found: &Found, link: &Link, destination: Destination) -> Result<(), Error> {
    // A RoCE port is down because its interface is, but an IPoIB interface because its port is.
    let (port, is_active) = (&found.port, found.port.state == PortState::Active);
    if !link.is_up && (port.is_roce() || is_active) {
        let interface = link.interface.name.escape_debug().to_string();
        Err(Error::InterfaceDown { destination, interface })
    } else if !is_active {
        Err(Error::PortDown { port: port.to_string(), state: port.state })
    } else {
        Ok(())
    }
}

fn source_gid(found: &Found, source: IpAddr, route: &Route) -> Option<GidEntry> {
    let fits = |entry: &&GidEntry| {
        let can_reach = entry.kind == GidKind::RoceV2 || route.gateway.is_none();
        entry.gid == source.into() && entry.interface == route.interface && can_reach
    };
    found.port.gids.iter().filter(fits).min_by_key(|entry| entry.kind != GidKind::RoceV2).copied()
}

fn roce_path(found: &Found, local: GidEntry, remote: Gid, hop_limit: Option<u8>) -> Path {
    let mut path = Path::new(found.port.id, local, remote);
    if let Some(interface) = found.port.interface(local.interface) {
        path.mtu =
            Mtu::at_most(interface.mtu.saturating_sub(ROCE_HEADERS)).unwrap_or(Mtu::BYTES_256);
    }
    // With 1, the REQ would call the path subnet-local and carry LIDs.
    path.hop_limit = hop_limit.unwrap_or(DEFAULT_HOP_LIMIT).max(2);
    path
}

/// The path to our own GID. A peer's takes its place once the neighbour has answered.
fn ipoib_path(
    found: &Found,
    link: &Link,
    destination: Destination,
    route: &Route,
) -> Result<Path, Error> {
    if route.gateway.is_some() {
        return Err(Error::BeyondIpoib(destination));
    }
    let (own, (_, pkey)) =
        found.ipoib_entry(link).zip(link.ipoib).ok_or(Error::NoIpoib(destination))?;
    let mut path = Path::new(found.port.id, own, own.gid);
    path.pkey = pkey;
    Ok(path)
}
