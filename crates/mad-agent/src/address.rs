//! Where a MAD goes, or came from.

use std::fmt;
use std::time::Duration;

use mad_wire::{Gid, Lid, Mad, PortId, Qpn};
use serde::{Deserialize, Serialize};

use crate::{GidEntry, GidKind};

/// A peer, and the local port that reaches it. The address of a received MAD is also that of
/// its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Address {
    /// The local port.
    pub port: PortId,
    /// The peer's LID. RoCE has no use for it.
    pub lid: Lid,
    /// The service level.
    pub sl: u8,
    /// The low bits of the local LID, on a port that has several.
    pub path_bits: u8,
    /// The place of the P_Key in the local port's table.
    pub pkey_index: u16,
    /// The global route header, which RoCE always has.
    pub grh: Option<Grh>,
    /// The peer's queue pair, if it is not that of the MAD's class, as after a redirection.
    pub qpn: Option<Qpn>,
}

impl Address {
    /// The peer with `lid`, by service level 0 and the port's first P_Key.
    pub const fn new(port: PortId, lid: Lid) -> Self {
        Self { port, lid, sl: 0, path_bits: 0, pkey_index: 0, grh: None, qpn: None }
    }

    /// The peer with the GID `remote`, from the port's GID `local`.
    pub const fn global(port: PortId, local: GidEntry, remote: Gid) -> Self {
        let grh = Grh { local, remote, hop_limit: 64, traffic_class: 0, flow_label: 0 };
        Self { grh: Some(grh), ..Self::new(port, Lid(0)) }
    }
}

/// Names the peer alone.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.grh {
            Some(grh) if grh.local.kind == GidKind::InfiniBand => write!(f, "GID {}", grh.remote),
            Some(grh) => write!(f, "{}", grh.remote.to_ip()),
            None => write!(f, "LID {}", self.lid),
        }
    }
}

/// The global part of an [`Address`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grh {
    /// Our own GID.
    pub local: GidEntry,
    /// The peer's GID.
    pub remote: Gid,
    /// The hop limit. On RoCE the kernel replaces it with the route's.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: u32,
}

/// A MAD to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Transmit {
    /// Where to.
    pub to: Address,
    /// What.
    pub mad: Mad,
    /// How long a response is welcome. Linux drops a response that was not announced this way.
    pub response_timeout: Option<Duration>,
    /// Whether the same message was sent before.
    pub is_repeat: bool,
}

impl Transmit {
    /// A first transmission that expects no response.
    pub const fn new(to: Address, mad: Mad) -> Self {
        Self { to, mad, response_timeout: None, is_repeat: false }
    }
}
