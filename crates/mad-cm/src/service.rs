//! What a listener offers and a requester asks for.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use mad_agent::{GidEntry, Port};
use mad_wire::ServiceId;
use mad_wire::cm::{IpHeader, PortSpace};
use serde::{Deserialize, Serialize};

use crate::Ingress;

/// A service: by its plain ID, or by IP address and port as rdma_cm names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Service {
    /// A service ID. All private data is the application's.
    Id(ServiceId),
    /// An address and a port. Requests spend 36 bytes of private data on the IP CM header.
    ///
    /// A listener on `0.0.0.0` takes any IPv4 request, and one on `[::]` any of either family.
    Ip(PortSpace, #[serde(with = "crate::scoped")] SocketAddr),
    /// For a listener: a port on every IPv6 address, which leaves it free for IPv4.
    Ipv6Only(PortSpace, u16),
}

impl Service {
    /// The service ID on the wire.
    pub const fn id(&self) -> ServiceId {
        match *self {
            Self::Id(id) => id,
            Self::Ip(space, address) => ServiceId::from_port(space, address.port()),
            Self::Ipv6Only(space, port) => ServiceId::from_port(space, port),
        }
    }

    /// The address and port, if the service has them.
    pub const fn socket_addr(&self) -> Option<SocketAddr> {
        match *self {
            Self::Id(_) => None,
            Self::Ip(_, address) => Some(address),
            Self::Ipv6Only(_, port) => {
                Some(SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), port))
            }
        }
    }

    /// Whether a listener on this service takes requests that are sent to `destination`.
    pub(crate) fn covers(&self, destination: SocketAddr) -> bool {
        let Some(bound) = self.socket_addr() else { return true };
        let (ours, theirs) = (bound.ip().to_canonical(), destination.ip().to_canonical());
        let (our_scope, their_scope) = (scope(bound), scope(destination));
        match ours.is_unspecified() {
            true if matches!(self, Self::Ipv6Only(..)) => theirs.is_ipv6(),
            true => ours.is_ipv6() || theirs.is_ipv4(),
            false => {
                ours == theirs && (our_scope == their_scope || our_scope.min(their_scope) == 0)
            }
        }
    }

    /// Whether some request would go to listeners on both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        match (self.socket_addr(), other.socket_addr()) {
            (Some(ours), Some(theirs)) => self.covers(theirs) || other.covers(ours),
            _ => true,
        }
    }
}

/// The address and port in rdma_cm's TCP port space.
impl From<SocketAddr> for Service {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(PortSpace::TCP, address)
    }
}

impl From<ServiceId> for Service {
    fn from(id: ServiceId) -> Self {
        Self::Id(id)
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "service {id}"),
            Self::Ip(_, address) => write!(f, "{address}"),
            Self::Ipv6Only(_, port) => write!(f, "[::]:{port} (IPv6 only)"),
        }
    }
}

fn scope(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(v6) => v6.scope_id(),
    }
}

/// The two addresses of a request that was made by IP address and port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IpEndpoints {
    /// Ours.
    #[serde(with = "crate::scoped")]
    pub local: SocketAddr,
    /// The peer's. On the listener's side it is what the peer claims. A stack takes the request
    /// only if the host has a route to that address by the interface that the request came by.
    #[serde(with = "crate::scoped")]
    pub remote: SocketAddr,
}

impl IpEndpoints {
    /// Reads the IP CM header of a request for `service` that came in at `port`. `None` if there
    /// is no such header, or if its addresses cannot be true.
    pub(crate) fn of_request(
        service: ServiceId,
        private_data: &[u8],
        ingress: Ingress,
        port: &Port,
    ) -> Option<Self> {
        let (source, destination) =
            IpHeader::from_bytes(*private_data.first_chunk()?).addresses()?;
        let is_destination = |entry: &GidEntry| {
            entry.gid == destination.into()
                && (entry.namespace, entry.interface) == (ingress.namespace, ingress.interface)
        };
        // On InfiniBand a GID says nothing of IP addresses.
        if !ingress.has_valid_addresses || port.is_roce() && !port.gids.iter().any(is_destination) {
            return None;
        }
        let scoped = |ip: IpAddr, port: u16| match SocketAddr::new(ip, port) {
            SocketAddr::V6(mut v6) if v6.ip().is_unicast_link_local() => {
                v6.set_scope_id(ingress.interface);
                v6.into()
            }
            other => other,
        };
        let local = scoped(destination, service.0 as u16);
        Some(Self { local, remote: scoped(source.ip(), source.port()) })
    }
}
