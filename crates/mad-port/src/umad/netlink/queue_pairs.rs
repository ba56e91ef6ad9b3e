//! Whose a queue pair is, as `rdma resource show qp` finds it.

use std::fs;

use mad_agent::Port;
use mad_wire::Qpn;
use netlink_packet_core::{NLM_F_DUMP, NetlinkMessage, NetlinkPayload, NetlinkSerializable};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};

use super::socket::{Socket, attributes, number};

// From rdma/rdma_netlink.h.
const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = 1;
const CMD_RES_QP_GET: u16 = 10;
const ATTR_DEV_INDEX: u16 = 1;
const ATTR_DEV_NAME: u16 = 2;
const ATTR_PORT_INDEX: u16 = 3;
const ATTR_RES_LQPN: u16 = 21;
const ATTR_RES_PID: u16 = 28;

/// A command, and attributes of 32 bits.
struct Command<'a>(u16, &'a [(u16, u32)]);

impl NetlinkSerializable for Command<'_> {
    fn message_type(&self) -> u16 {
        NLDEV | self.0
    }

    fn buffer_len(&self) -> usize {
        8 * self.1.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        for (bytes, &(kind, value)) in buffer.chunks_exact_mut(8).zip(self.1) {
            bytes[..4].copy_from_slice([8, kind].map(u16::to_ne_bytes).as_flattened());
            bytes[4..].copy_from_slice(&value.to_ne_bytes());
        }
    }
}

/// The user whose process has a queue pair on `port`. `None` if there is none that we can see.
pub(in crate::umad) fn user_of(port: &Port, qpn: Qpn) -> Option<u32> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = Socket(socket_with(family, SocketType::RAW, flags, Some(netlink::RDMA)).ok()?);
    let find = |command: Command<'_>, flags, wanted: u16| {
        let (name, mut found) = ([port.device.as_bytes(), b"\0"].concat(), None);
        let request =
            NetlinkMessage::new(Default::default(), NetlinkPayload::InnerMessage(command));
        let take = |payload: &[u8]| {
            if attributes(payload).any(|attribute| attribute == (ATTR_DEV_NAME, &name)) {
                found = attributes(payload).find(|it| it.0 == wanted).and_then(|it| number(it.1));
            }
        };
        socket.exchange(request, flags, take).ok().and(found)
    };
    let device = find(Command(CMD_GET, &[]), NLM_F_DUMP, ATTR_DEV_INDEX)?;
    let which = [
        (ATTR_DEV_INDEX, device),
        (ATTR_PORT_INDEX, port.id.number.into()),
        (ATTR_RES_LQPN, qpn.get()),
    ];
    let thread = find(Command(CMD_RES_QP_GET, &which), 0, ATTR_RES_PID)?;
    // A process's name need not be UTF-8. The second of the IDs is the effective one.
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().nth(1)?.parse().ok()
}
