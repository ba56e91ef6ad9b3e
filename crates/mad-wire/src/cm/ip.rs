//! Addressing by IP address and port, as rdma_cm does it (IBTA volume 1, annex A11).
//!
//! The destination port travels in the service ID. Both addresses and the source port travel in
//! a header at the start of the request's private data.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::codes::codes;
use crate::{Gid, ServiceId, layout};

codes! {
    /// A set of 65,536 ports. These have nothing to do with the host's TCP and UDP ports.
    pub struct PortSpace(u16) {
        IPOIB = 0x0002 => "IPoIB",
        TCP = 0x0106 => "TCP",
        UDP = 0x0111 => "UDP",
        IB = 0x013f => "IB",
    }
}

impl ServiceId {
    /// The service ID of `port` in `space`.
    pub const fn from_port(space: PortSpace, port: u16) -> Self {
        Self((space.0 as u64) << 16 | port as u64)
    }

    /// The space and port that this service ID stands for, if it lies in a known space.
    pub fn to_port(self) -> Option<(PortSpace, u16)> {
        let space = PortSpace(u16::try_from(self.0 >> 16).ok()?);
        space.name().map(|_| (space, self.0 as u16))
    }
}

layout! {
    /// The IP CM header.
    pub struct IpHeader[36] {
        /// The header's major and minor version, a nibble each: always zero.
        version: u8 = 0,
        /// 4 or 6.
        ip_version: u8 = 1[0; 4],
        /// The *requester's* port.
        source_port: u16 = 2,
        /// The requester's address. IPv4 follows 12 zero bytes, unlike in a real GID.
        source_address: Gid = 4,
        /// The listener's address, in the same form.
        destination_address: Gid = 20,
    }
}

impl IpHeader {
    /// The header for a request from `source` to `destination`; `None` if their families differ.
    pub fn between(source: SocketAddr, destination: IpAddr) -> Option<Self> {
        let pad = |v4: Ipv4Addr| u128::from(v4.to_bits()).to_be_bytes();
        let (ip_version, from, to) = match (source.ip().to_canonical(), destination.to_canonical())
        {
            (IpAddr::V4(from), IpAddr::V4(to)) => (4, pad(from), pad(to)),
            (IpAddr::V6(from), IpAddr::V6(to)) => (6, from.octets(), to.octets()),
            _ => return None,
        };
        let mut header = Self::new();
        header.set_ip_version(ip_version).set_source_port(source.port());
        Some(*header.set_source_address(Gid(from)).set_destination_address(Gid(to)))
    }

    /// The source and destination; `None` if either version is not one that we know.
    pub fn addresses(&self) -> Option<(SocketAddr, IpAddr)> {
        let read: fn(Gid) -> IpAddr = match (self.version(), self.ip_version()) {
            (0, 4) => |Gid([.., a, b, c, d])| Ipv4Addr::new(a, b, c, d).into(),
            (0, 6) => |Gid(octets)| Ipv6Addr::from(octets).into(),
            _ => return None,
        };
        let source = SocketAddr::new(read(self.source_address()), self.source_port());
        Some((source, read(self.destination_address())))
    }
}
