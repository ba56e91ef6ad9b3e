//! The hosts' ports, and the way of a MAD between them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use mad_agent::{Address, Capabilities, GidEntry, GidKind, Path, Port};
use mad_cm::Service;
use mad_wire::{Gid, Guid, Lid, PKey, PortId, ServiceId};

/// The network interface of every RoCE GID but one, which is on [`VLAN`].
pub const INTERFACE: u32 = 2;
/// The interface of the last RoCE GID.
pub const VLAN: u32 = 9;

/// A port of the host's one adapter.
pub const fn port_id(host: usize, number: u8) -> PortId {
    PortId { guid: Guid(0x0002_c903_0000_00a0 + 0x10 * host as u64), number }
}

/// One port, with five addresses that end in the host's number plus one.
pub fn roce_ports(host: usize) -> Vec<Port> {
    let mut port = Port::default();
    (port.id, port.capabilities) = (port_id(host, 1), Capabilities::ROCE);
    port.pkeys.push(PKey::DEFAULT);
    for (index, prefix) in (0..).zip(["10.0.0.", "fd00::", "fe80::", "10.0.1.", "10.0.9."]) {
        let address: IpAddr = format!("{prefix}{}", host + 1).parse().expect("hosts are few");
        let interface = if index == 4 { VLAN } else { INTERFACE };
        port.gids.push(GidEntry::new(index, address.into(), GidKind::RoceV2, interface));
    }
    vec![port]
}

/// Two ports with four LIDs each: from 0x110 and 0x120 on the first host, and from 0x210 and 0x220
/// on the second. A partition has another index on each host.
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

/// Finds the host that gets what `from` sends `to` an address, and makes the sender's address as
/// umad would give it there.
pub fn route(hosts: &[&[Port]], from: usize, to: &Address) -> Option<(usize, Address)> {
    let source = hosts[from].iter().find(|port| port.id == to.port)?;
    let has_address = |port: &&Port| match port.is_roce() {
        true => to.grh.is_some_and(|grh| port.find_gid(grh.remote).is_some()),
        false => to.lid.0 >> port.lmc == port.lid.0 >> port.lmc,
    };
    let mut hosts = hosts.iter().enumerate();
    let (host, port) =
        hosts.find_map(|(host, ports)| Some((host, ports.iter().find(has_address)?)))?;
    let mut sender = match to.grh {
        Some(grh) => Address::global(port.id, port.find_gid(grh.remote)?, grh.local.gid),
        None => Address::new(port.id, Lid(0)),
    };
    sender.pkey_index = port.pkey_index(source.pkeys[usize::from(to.pkey_index)])?;
    if !port.is_roce() {
        sender.lid = Lid(source.lid.0 | u16::from(to.path_bits));
        (sender.sl, sender.path_bits) = (to.sl, port.path_bits(to.lid));
        sender.grh.iter_mut().for_each(|grh| grh.hop_limit = 255);
    }
    Some((host, sender))
}

/// Three hosts. On RoCE they serve by IP address, and on InfiniBand by service ID.
#[derive(Clone, Debug)]
pub(crate) struct Fabric {
    pub(crate) ports: [Vec<Port>; Self::HOSTS],
}

impl Fabric {
    pub(crate) const HOSTS: usize = 3;
    const SERVED: u16 = 7471;

    pub(crate) fn new(ports: fn(usize) -> Vec<Port>) -> Self {
        Self { ports: std::array::from_fn(ports) }
    }

    pub(crate) fn route(&self, from: usize, to: &Address) -> Option<(usize, Address)> {
        route(&self.ports.each_ref().map(Vec::as_slice), from, to)
    }

    /// One of the ways between two hosts: by another port, or else by another address.
    pub(crate) fn path(&self, from: usize, to: usize, way: usize) -> Path {
        let [local, remote] =
            [from, to].map(|host| &self.ports[host][way % self.ports[host].len()]);
        let [local_gid, remote_gid] = [local, remote].map(|port| port.gids[way % port.gids.len()]);
        let mut path = Path::new(local.id, local_gid, remote_gid.gid);
        (path.local_lid, path.remote_lid) = (local.lid, remote.lid);
        if local.is_roce() {
            path.hop_limit = 64;
        }
        path
    }

    pub(crate) fn listened_on(&self) -> Service {
        self.service(Ipv6Addr::UNSPECIFIED.into(), true)
    }

    pub(crate) fn service(&self, address: IpAddr, is_served: bool) -> Service {
        let port = Self::SERVED + u16::from(!is_served);
        match self.ports[0][0].is_roce() {
            true => SocketAddr::new(address, port).into(),
            false => ServiceId(port.into()).into(),
        }
    }
}
