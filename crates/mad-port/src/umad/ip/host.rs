//! The host's IP addresses, and making it look for a neighbour.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use mad_wire::Gid;
use nix::net::if_::{InterfaceFlags, if_indextoname, if_nametoindex};
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, SockaddrStorage, sendmsg, socket,
};

const DISCARD_PORT: u16 = 9;

/// Packets from one of our addresses to a peer, by one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub(super) from: IpAddr,
    pub(super) to: IpAddr,
    pub(super) interface: u32,
}

impl Flow {
    /// Sends an empty datagram this way, which starts ARP or neighbour discovery for the next hop.
    /// Asking for that by netlink would need privilege.
    pub(super) fn probe(&self) -> io::Result<()> {
        let (v4, v6);
        let (family, way) = match self.from {
            IpAddr::V4(from) => {
                let from = libc::in_addr { s_addr: u32::from_ne_bytes(from.octets()) };
                let ipi_ifindex = self.interface as _;
                v4 = libc::in_pktinfo { ipi_ifindex, ipi_spec_dst: from, ipi_addr: from };
                (AddressFamily::Inet, ControlMessage::Ipv4PacketInfo(&v4))
            }
            IpAddr::V6(from) => {
                let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
                v6 = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: self.interface as _ };
                (AddressFamily::Inet6, ControlMessage::Ipv6PacketInfo(&v6))
            }
        };
        // A shared socket's buffer would fill with the datagrams that wait for mute neighbours.
        let socket = socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        let to = SockaddrStorage::from(SocketAddr::new(self.to, DISCARD_PORT));
        let empty = [IoSlice::new(&[])];
        sendmsg(socket.as_raw_fd(), &empty, &[way], MsgFlags::MSG_DONTWAIT, Some(&to))?;
        Ok(())
    }
}

/// An address of one of the host's interfaces.
#[derive(Clone, Debug)]
pub(super) struct HostAddress {
    pub(super) ip: IpAddr,
    pub(super) netmask: IpAddr,
    pub(super) interface: u32,
    pub(super) interface_name: String,
    pub(super) is_up: bool,
}

impl HostAddress {
    pub(super) fn all() -> Vec<Self> {
        let ip = |address: SockaddrStorage| {
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
            v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        };
        let read = |entry: nix::ifaddrs::InterfaceAddress| {
            // An IPv4 address may have a label, as in `eth0:1`.
            let name = entry.interface_name.split(':').next()?;
            Some(Self {
                ip: ip(entry.address?)?,
                netmask: ip(entry.netmask?)?,
                interface: if_nametoindex(name).ok()?,
                interface_name: name.escape_debug().to_string(),
                is_up: entry.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING),
            })
        };
        nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(read).collect()
    }

    pub(super) fn is_on_network_of(&self, other: IpAddr) -> bool {
        let bits = |ip: IpAddr| u128::from_be_bytes(Gid::from(ip).0);
        self.ip.is_ipv4() == other.is_ipv4()
            && (bits(self.ip) ^ bits(other)) & bits(self.netmask) == 0
    }
}

/// The name of an interface, for a message.
pub(super) fn interface_name(index: u32) -> String {
    match if_indextoname(index) {
        Ok(name) if !name.is_empty() => name.to_string_lossy().escape_debug().to_string(),
        _ => format!("interface {index}"),
    }
}
