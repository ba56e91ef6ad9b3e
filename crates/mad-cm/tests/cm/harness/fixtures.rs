//! The hosts' ports and addresses.

use std::net::{IpAddr, SocketAddr};

pub use mad_cm_check::fabric::{INTERFACE, VLAN, infiniband_ports, port_id, roce_ports};

use super::*;

pub const BY_ID: Service = Service::Id(ServiceId(0x1122_3344_5566_7788));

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

/// The time that Linux makes of it, which is 5% less.
pub const fn linux_exp(exponent: u8) -> Duration {
    Duration::from_millis(1 << (exponent - 8))
}

pub fn offer(qpn: u32) -> Offer {
    Offer::new(Qpn::from_low_bits(qpn))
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

/// The path between the two hosts' ports with this number.
pub fn infiniband_path(from: usize, to: usize, number: usize) -> Path {
    let [local, remote] = [from, to].map(|host| infiniband_ports(host).swap_remove(number - 1));
    let mut path = Path::new(local.id, local.gids[0], remote.gids[0].gid);
    (path.local_lid, path.remote_lid) = (local.lid, remote.lid);
    path
}
