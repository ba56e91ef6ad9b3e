//! Socket addresses in serde. Its own binary form of one leaves out the IPv6 scope.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use mad_wire::Gid;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An address that keeps its scope in every format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Scoped(#[serde(with = "self")] pub SocketAddr);

/// An IPv4 address or else an IPv6 one with its scope, and the port.
type Binary = (Option<u32>, Option<(Gid, u32)>, u16);

pub(crate) fn serialize<S: Serializer>(address: &SocketAddr, to: S) -> Result<S::Ok, S::Error> {
    let binary: Binary = match address {
        _ if to.is_human_readable() => return address.serialize(to),
        SocketAddr::V4(v4) => (Some(v4.ip().to_bits()), None, v4.port()),
        SocketAddr::V6(v6) => (None, Some((Gid(v6.ip().octets()), v6.scope_id())), v6.port()),
    };
    binary.serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    if from.is_human_readable() {
        return SocketAddr::deserialize(from);
    }
    Ok(match Binary::deserialize(from)? {
        (_, Some((ip, scope)), port) => SocketAddrV6::new(ip.0.into(), port, 0, scope).into(),
        (ip, None, port) => (Ipv4Addr::from_bits(ip.unwrap_or(0)), port).into(),
    })
}
