//! The kernel's queue pairs and CM IDs, as `rdma resource show` finds them.

use std::fs;

use mad_agent::Port;
use mad_wire::Qpn;
use mad_wire::cm::PortSpace;
use netlink_packet_core::{NLM_F_DUMP, NetlinkMessage, NetlinkPayload, NetlinkSerializable};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};

use super::socket::{Socket, attributes, number};

// From rdma/rdma_netlink.h.
const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = 1;
const CMD_RES_QP_GET: u16 = 10;
const CMD_RES_CM_ID_GET: u16 = 11;
const ATTR_DEV_INDEX: u16 = 1;
const ATTR_DEV_NAME: u16 = 2;
const ATTR_PORT_INDEX: u16 = 3;
const ATTR_RES_LQPN: u16 = 21;
const ATTR_RES_PID: u16 = 28;
const ATTR_RES_CM_ID: u16 = 30;
const ATTR_RES_PS: u16 = 32;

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

/// RDMA's netlink, for the questions about one port.
struct Resources {
    socket: Socket,
    /// The attributes that name the port.
    port: [(u16, u32); 2],
}

impl Resources {
    fn of(port: &Port) -> Option<Self> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let socket = Socket(socket_with(family, SocketType::RAW, flags, Some(netlink::RDMA)).ok()?);
        let (name, mut device) = ([port.device.as_bytes(), b"\0"].concat(), None);
        ask(&socket, Command(CMD_GET, &[]), NLM_F_DUMP, |payload| {
            if attributes(payload).any(|attribute| attribute == (ATTR_DEV_NAME, &name)) {
                device = find(payload, ATTR_DEV_INDEX).and_then(number);
            }
        })?;
        let port = [(ATTR_DEV_INDEX, device?), (ATTR_PORT_INDEX, port.id.number.into())];
        Some(Self { socket, port })
    }
}

fn ask(socket: &Socket, command: Command<'_>, flags: u16, take: impl FnMut(&[u8])) -> Option<()> {
    let request = NetlinkMessage::new(Default::default(), NetlinkPayload::InnerMessage(command));
    socket.exchange(request, flags, take).ok()?.ok()
}

fn find(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, value)| (kind == wanted).then_some(value))
}

/// Whether the kernel's `rdma_cm` has an ID on `port` in any port space but TCP's.
pub(in crate::umad) fn has_datagram_ids(port: &Port) -> Option<bool> {
    let (Resources { socket, port }, mut has_any) = (Resources::of(port)?, false);
    ask(&socket, Command(CMD_RES_CM_ID_GET, &port), NLM_F_DUMP, |payload| {
        let ids = find(payload, ATTR_RES_CM_ID).into_iter().flat_map(attributes);
        let mut spaces = ids.filter_map(|(_, id)| number(find(id, ATTR_RES_PS)?));
        has_any |= spaces.any(|space| space != PortSpace::TCP.0.into());
    })?;
    Some(has_any)
}

/// The user whose process has a queue pair on `port`. `None` if there is none that we can see.
pub(in crate::umad) fn user_of(port: &Port, qpn: Qpn) -> Option<u32> {
    let (Resources { socket, port: [device, port] }, mut thread) = (Resources::of(port)?, None);
    let command = Command(CMD_RES_QP_GET, &[device, port, (ATTR_RES_LQPN, qpn.get())]);
    ask(&socket, command, 0, |payload| thread = find(payload, ATTR_RES_PID).and_then(number))?;
    let thread = thread?;
    // A process's name need not be UTF-8. The second of the IDs is the effective one.
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().nth(1)?.parse().ok()
}
