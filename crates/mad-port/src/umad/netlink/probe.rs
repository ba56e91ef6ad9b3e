//! Making the kernel look for a neighbour.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};

use crate::Flow;

const DISCARD_PORT: u16 = 9;

/// Sends an empty datagram along `flow`, which starts ARP or neighbour discovery for its next hop.
/// Asking for that by netlink would need privilege.
pub(super) fn send(udp: BorrowedFd<'_>, flow: Flow) -> io::Result<()> {
    let (v4, v6);
    let way = match flow.from {
        IpAddr::V4(from) => {
            let from = libc::in_addr { s_addr: u32::from_ne_bytes(from.octets()) };
            let ipi_ifindex = flow.interface as _;
            v4 = libc::in_pktinfo { ipi_ifindex, ipi_spec_dst: from, ipi_addr: from };
            ControlMessage::Ipv4PacketInfo(&v4)
        }
        IpAddr::V6(from) => {
            let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
            v6 = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: flow.interface as _ };
            ControlMessage::Ipv6PacketInfo(&v6)
        }
    };
    let to = SockaddrStorage::from(SocketAddr::new(flow.to, DISCARD_PORT));
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    sendmsg(udp.as_raw_fd(), &[IoSlice::new(&[])], &[way], flags, Some(&to))?;
    Ok(())
}
