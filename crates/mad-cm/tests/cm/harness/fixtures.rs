//! The hosts' ports and addresses.

use std::net::{IpAddr, SocketAddr};

use mad_agent::Capabilities;

use super::*;

pub const BY_ID: Service = Service::Id(ServiceId(0x1122_3344_5566_7788));
/// The network interface of every RoCE GID but one, which is on [`VLAN`].
pub const INTERFACE: u32 = 2;
pub const VLAN: u32 = 9;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The time that the wire means by this exponent.
pub fn exp(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent)
}

pub fn offer(qpn: u32) -> Offer {
    Offer::new(Qpn::from_low_bits(qpn))
}

pub fn port_id(host: usize, number: u8) -> PortId {
    PortId { guid: Guid(0x0002_c903_0000_00a0 + 0x10 * host as u64), number }
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn tcp(text: &str) -> Service {
    Service::Ip(PortSpace::TCP, text.parse().unwrap())
}

/// Port 7471 on 10.0.0.1, .2 or .3.
pub fn service(host: usize) -> Service {
    Service::Ip(PortSpace::TCP, SocketAddr::new([10, 0, 0, host as u8 + 1].into(), 7471))
}

pub fn roce_ports(host: usize) -> Vec<Port> {
    let mut port = Port::default();
    (port.id, port.capabilities) = (port_id(host, 1), Capabilities::ROCE);
    port.pkeys.push(PKey::DEFAULT);
    for (index, prefix) in (0..).zip(["10.0.0.", "fd00::", "fe80::", "10.0.1.", "10.0.9."]) {
        let gid = ip(&format!("{prefix}{}", host + 1)).into();
        let interface = if index == 4 { VLAN } else { INTERFACE };
        port.gids.push(GidEntry::new(index, gid, GidKind::RoceV2, interface));
    }
    vec![port]
}

/// The path between the two hosts' GIDs with this index.
pub fn roce_path_by(from: usize, to: usize, index: usize) -> Path {
    let [local, remote] = [from, to].map(|host| roce_ports(host)[0].gids[index]);
    let mut path = Path::new(port_id(from, 1), local, remote.gid);
    path.hop_limit = 64;
    path
}

pub fn roce_path(from: usize, to: usize) -> Path {
    roce_path_by(from, to, 0)
}

/// Each has four LIDs: from 0x110 and 0x120 on A, and from 0x210 and 0x220 on B. A partition has
/// another index on each host.
pub fn infiniband_ports(host: usize) -> Vec<Port> {
    let port = |number: u8| {
        let mut port = Port::default();
        (port.id, port.capabilities) = (port_id(host, number), Capabilities::INFINIBAND);
        (port.lid, port.lmc) = (Lid(0x100 * (host as u16 + 1) + 0x10 * u16::from(number)), 2);
        port.pkeys.push(PKey::DEFAULT);
        port.pkeys.extend(std::iter::repeat_n(PKey(0), host).chain([PKey(0x8005)]));
        let gid = Gid::new(Gid::DEFAULT_PREFIX, Guid(port.id.guid.0 + u64::from(number)));
        port.gids.push(GidEntry::new(0, gid, GidKind::InfiniBand, 0));
        port
    };
    vec![port(1), port(2)]
}

/// The path between the two hosts' ports with this number.
pub fn infiniband_path(from: usize, to: usize, number: usize) -> Path {
    let [local, remote] = [from, to].map(|host| infiniband_ports(host).swap_remove(number - 1));
    let mut path = Path::new(local.id, local.gids[0], remote.gids[0].gid);
    (path.local_lid, path.remote_lid) = (local.lid, remote.lid);
    path
}
