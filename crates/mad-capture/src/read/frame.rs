//! What a reader finds.

use std::fmt;
use std::time::Duration;

use mad_wire::{Mad, Psn};

use crate::Envelope;

/// One record of a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// Its place in the file, from 1, as Wireshark counts.
    pub number: u64,
    /// Its time since 1970, if the file gives one.
    pub time: Option<Duration>,
    /// What it holds.
    pub content: Content,
}

/// What a [`Frame`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "a box would allocate for each MAD")]
pub enum Content {
    /// A MAD, or at least its common header.
    Mad(Packet),
    /// Anything else.
    Other(Traffic),
}

/// A MAD as it was captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// The way it travelled. The hex dump of a bare MAD has none.
    pub envelope: Option<Envelope>,
    /// Its sequence number, which a sender advances with each packet. A bare MAD has none.
    pub psn: Option<Psn>,
    /// The MAD, with zeroes for what is missing.
    pub mad: Mad,
    /// How many of its bytes are there.
    pub length: usize,
    /// Whether the capture's snap length is why some are missing.
    pub is_snapped: bool,
}

/// The kinds of frame that hold no MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`Display` describes each")]
pub enum Traffic {
    Snapped,
    Runt,
    Rdma,
    LinkControl,
    Tcp,
    Udp,
    Icmp,
    OtherIp,
    Arp,
    OtherEthernet,
    Metadata,
    OtherErf,
    UnknownLink(u16),
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snapped => "cut by the snap length before any MAD header",
            Self::Runt => "too short for their headers",
            Self::Rdma => "RDMA traffic of other queue pairs",
            Self::LinkControl => "InfiniBand link control or raw packets",
            Self::Tcp => "TCP",
            Self::Udp => "UDP on other ports than 4791",
            Self::Icmp => "ICMP",
            Self::OtherIp => "other IP",
            Self::Arp => "ARP",
            Self::OtherEthernet => "other Ethernet",
            Self::Metadata => "metadata",
            Self::OtherErf => "other ERF records",
            Self::UnknownLink(link) => return write!(f, "of the unsupported link type {link}"),
        })
    }
}
