//! Whom a request is for.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use mad_agent::{Path, Port};
use mad_cm::{Scoped, Service};
use mad_port::Destination;
use mad_wire::cm::PortSpace;
use mad_wire::{Gid, Lid, PKey, PortId, ServiceId};
use serde::{Deserialize, Serialize};

use crate::AddressMap;

/// A service, and how to find the port that offers it. A [`SocketAddr`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub(crate) service: Service,
    pub(crate) via: Via,
    pub(crate) port: Option<PortId>,
    pub(crate) pkey: Option<PKey>,
    source: Option<Scoped>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tos: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Via {
    Ip(Destination),
    Gid(Gid),
    Lid(Lid),
    Path(Path),
}

impl Target {
    fn new(via: Via, service: impl Into<Service>) -> Self {
        Self { service: service.into(), via, port: None, pkey: None, source: None, tos: None }
    }

    /// An address and a port in one of rdma_cm's port spaces.
    pub fn ip(space: PortSpace, address: SocketAddr) -> Self {
        Self::new(Via::Ip(address.into()), Service::Ip(space, address))
    }

    /// A service on the port with `gid`. On InfiniBand the subnet administrator gives the path.
    /// On RoCE a GID is an IP address, and the host's routes give it.
    pub fn gid(gid: Gid, service: impl Into<Service>) -> Self {
        Self::new(Via::Gid(gid), service)
    }

    /// A service on the InfiniBand port with `lid`. The subnet administrator gives the path.
    pub fn lid(lid: Lid, service: impl Into<Service>) -> Self {
        Self::new(Via::Lid(lid), service)
    }

    /// A service at the end of a path that the caller knows.
    pub fn path(path: Path, service: impl Into<Service>) -> Self {
        Self::new(Via::Path(path), service)
    }

    /// Asks the subnet administrator for a path from this local port, and not from the first
    /// active one.
    #[must_use]
    pub const fn leaving_by(self, port: PortId) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Asks the subnet administrator for a path in this partition.
    ///
    /// Without this, the partition is that of the IPoIB interface that leads to the peer, or else
    /// the default one. Only if that has no path does the subnet administrator choose.
    #[must_use]
    pub const fn in_partition(self, pkey: PKey) -> Self {
        Self { pkey: Some(pkey), ..self }
    }

    /// Starts from this address of ours, and names it and its port in the IP CM header. An
    /// unspecified address leaves the choice to the route, and port 0 asks for an ephemeral one.
    #[must_use]
    pub const fn with_source(self, source: SocketAddr) -> Self {
        Self { source: Some(Scoped(source)), ..self }
    }

    /// Asks for a path with this type of service, as `RDMA_OPTION_ID_TOS` does.
    ///
    /// On RoCE it is the traffic class, in place of [the port's default](mad_agent::Port::default_tos),
    /// and gives [the service level](mad_agent::Interface::service_level). On InfiniBand it is the
    /// QoS class in the path query, though as in Linux not for a target by IPv6 address.
    /// [`Self::path`] takes no notice of it.
    #[must_use]
    pub const fn with_tos(self, tos: u8) -> Self {
        Self { tos: Some(tos), ..self }
    }

    /// The QoS class that Linux would ask the subnet administrator for.
    pub(crate) fn qos_class(&self) -> Option<u8> {
        match (self.via, self.service.socket_addr()) {
            (_, Some(peer)) if peer.ip().to_canonical().is_ipv4() => self.tos.or(Some(0)),
            (Via::Ip(_), _) => None,
            _ => self.tos,
        }
    }

    /// What [`Self::with_source`] was given.
    pub const fn source(&self) -> Option<SocketAddr> {
        match self.source {
            Some(Scoped(source)) => Some(source),
            None => None,
        }
    }

    pub(crate) fn source_ip(&self) -> Option<IpAddr> {
        self.source().map(|source| source.ip().to_canonical()).filter(|&ip| !stands_for_any(ip))
    }

    /// The service.
    pub const fn service(&self) -> Service {
        self.service
    }

    /// The same target by GID, if `map` has its IP address, and from the nearest of the addresses
    /// that it gives our `ports`.
    #[doc(hidden)]
    #[must_use]
    pub fn mapped_by<'a>(
        mut self,
        map: &AddressMap,
        ports: impl Iterator<Item = &'a Port>,
    ) -> Self {
        let Via::Ip(destination) = self.via else { return self };
        let Some(gid) = map.gid(destination.ip) else { return self };
        self.via = Via::Gid(gid);
        let allowed = ports.filter(|port| self.port.is_none_or(|id| id == port.id));
        if let (None, Some((port, ip))) = (self.source_ip(), map.nearest(allowed, destination.ip)) {
            self.port = Some(port.id);
            // A container may name only its interfaces' addresses.
            if port.interfaces.is_empty()
                || port.interfaces.iter().any(|it| it.addresses.contains(&ip))
            {
                self.source = Some(Scoped((ip, self.source().map_or(0, |it| it.port())).into()));
            }
        }
        self
    }

    /// The same port number, at whatever address the peer has.
    #[doc(hidden)]
    #[must_use]
    pub fn to_any_address(mut self) -> Self {
        if let Service::Ip(_, peer) = &mut self.service {
            peer.set_ip(std::net::Ipv6Addr::UNSPECIFIED.into());
        }
        self
    }

    /// A target that names no IP address, with those that `map` gives the two ends of `path`.
    /// A Linux listener on an IP address takes no other request.
    #[doc(hidden)]
    #[must_use]
    pub fn with_mapped_addresses(self, map: &AddressMap, path: &Path) -> Self {
        let Service::Ip(space, peer) = self.service else { return self };
        let mut theirs = map.addresses(path.remote_gid);
        match theirs.find_map(|ip| Some((map.address(path.local_gid.gid, ip)?, ip))) {
            Some((ours, theirs)) if peer.ip().is_unspecified() && self.source().is_none() => Self {
                service: Service::Ip(space, (theirs, peer.port()).into()),
                ..self.with_source((ours, 0).into())
            },
            _ => self,
        }
    }

    /// The peer's IP address and port, if that is how the target names it.
    #[doc(hidden)]
    pub fn peer(&self) -> Option<SocketAddr> {
        let address = self.service.socket_addr()?;
        let is_by_address = match self.via {
            Via::Ip(_) => true,
            Via::Path(_) => !address.ip().is_unspecified(),
            Via::Gid(_) | Via::Lid(_) => false,
        };
        is_by_address.then_some(address)
    }

    /// The same target for a lookup.
    pub(crate) fn for_datagrams(self) -> Self {
        Self { service: for_datagrams(self.service), ..self }
    }
}

/// RDMA has no loopback device, so rdma_cm takes a loopback address for any of the host's.
pub(crate) const fn stands_for_any(ip: IpAddr) -> bool {
    ip.to_canonical().is_unspecified() || ip.to_canonical().is_loopback()
}

/// The TCP port space has no datagram services, so the UDP one stands in for it.
pub(crate) const fn for_datagrams(service: Service) -> Service {
    match service {
        Service::Ip(PortSpace::TCP, address) => Service::Ip(PortSpace::UDP, address),
        Service::Ipv6Only(PortSpace::TCP, port) => Service::Ipv6Only(PortSpace::UDP, port),
        other => other,
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self::ip(PortSpace::TCP, address)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.via, self.service) {
            (Via::Ip(_), service) => return write!(f, "{service}"),
            (_, Service::Ip(_, address)) => write!(f, "port {} at ", address.port())?,
            (_, Service::Id(ServiceId(0))) => {}
            (_, service) => write!(f, "{service} at ")?,
        }
        match self.via {
            Via::Ip(_) => Ok(()),
            Via::Gid(gid) | Via::Path(Path { remote_gid: gid, .. }) => write!(f, "GID {gid}"),
            Via::Lid(lid) => write!(f, "LID {lid}"),
        }
    }
}
