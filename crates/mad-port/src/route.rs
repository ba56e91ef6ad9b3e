//! From an IP address to a port and two GIDs.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use mad_agent::{Namespace, Path};
use serde::{Deserialize, Serialize};

/// An IP address to be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Destination {
    /// The address. One that is IPv4 is never in its IPv6 form.
    pub ip: IpAddr,
    /// The index of the interface that a link-local address is on, or zero.
    pub scope: u32,
    /// The address of ours to start from, if not the one that the route prefers.
    pub source: Option<IpAddr>,
    /// Whose routes and neighbours to use. The daemon sets it, and takes no client's word.
    #[doc(hidden)]
    #[serde(skip)]
    pub namespace: Namespace,
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        let scope = match address {
            SocketAddr::V4(_) => 0,
            SocketAddr::V6(v6) => v6.scope_id(),
        };
        Self { ip: address.ip().to_canonical(), scope, source: None, namespace: Namespace::OWN }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scope {
            0 => write!(f, "{}", self.ip),
            scope => write!(f, "{}%{scope}", self.ip),
        }
    }
}

/// The way to a [`Destination`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct IpRoute {
    /// On RoCE, the whole path. Over IPoIB it has only the port, the GIDs and the P_Key, and the
    /// subnet administrator knows the rest.
    pub path: Path,
    /// Our own IP address on that way.
    pub source: IpAddr,
    /// Whether it passes an IP router, which RoCE v1 cannot.
    #[doc(hidden)]
    pub has_gateway: bool,
}

impl IpRoute {
    /// A route with these values.
    pub const fn new(path: Path, source: IpAddr) -> Self {
        Self { path, source, has_gateway: false }
    }
}

/// Packets from one of our addresses to a peer, by one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    /// The namespace of the interface.
    pub namespace: Namespace,
    /// The interface's index.
    pub interface: u32,
    /// Our address.
    pub from: IpAddr,
    /// The peer's.
    pub to: IpAddr,
}
