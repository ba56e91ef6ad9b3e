//! The kernel's notifications of changes.

use std::io;

use mad_agent::Namespace;
use netlink_packet_core::NetlinkBuffer;

use super::link::{Link, is_failover};
use super::route::{Hop, Neighbour, read_neighbour};
use super::socket::Socket;

/// The most datagrams that one call reads, so that MADs get their turn.
const SLICE: usize = 64;

pub(super) const GROUPS: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_TC,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV6_RULE,
];

#[derive(Debug)]
pub(in crate::umad) enum Change {
    /// An interface, an address or a priority map, and with it perhaps any route. It also stands
    /// for notifications that were lost.
    Interface,
    /// A bond has another active link.
    Failover(Box<Link>),
    Route,
    Neighbour(Hop, Neighbour),
}

impl Socket {
    pub(super) fn changes(&self, namespace: Namespace) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..SLICE {
            match self.receive(|message| changes.extend(read_change(namespace, &message))) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => changes.push(Change::Interface),
            }
        }
        changes
    }
}

fn read_change(namespace: Namespace, message: &NetlinkBuffer<&[u8]>) -> Option<Change> {
    let payload = message.payload();
    Some(match message.message_type() {
        libc::RTM_NEWLINK if is_failover(payload) => Change::Failover(Link::parse(payload)?.into()),
        libc::RTM_NEWLINK | libc::RTM_DELLINK => Change::Interface,
        libc::RTM_NEWADDR | libc::RTM_DELADDR => Change::Interface,
        libc::RTM_NEWQDISC | libc::RTM_DELQDISC => Change::Interface,
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => Change::Route,
        libc::RTM_NEWRULE | libc::RTM_DELRULE => Change::Route,
        libc::RTM_NEWNEIGH => {
            let (hop, neighbour) = read_neighbour(namespace, payload)?;
            Change::Neighbour(hop, neighbour)
        }
        libc::RTM_DELNEIGH => {
            Change::Neighbour(read_neighbour(namespace, payload)?.0, Neighbour::Absent)
        }
        _ => return None,
    })
}
