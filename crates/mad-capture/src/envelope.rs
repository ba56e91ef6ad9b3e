//! What the headers around a MAD say.

use std::fmt;
use std::net::IpAddr;

use mad_agent::GidKind;
use mad_wire::{Gid, Lid, PKey, Qpn};

/// The way that a MAD travelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Envelope {
    /// The kind of packet.
    pub carrier: GidKind,
    /// The sender.
    pub source: Endpoint,
    /// The receiver.
    pub destination: Endpoint,
    /// The partition.
    pub pkey: PKey,
    /// The service level, which only native InfiniBand has.
    pub sl: u8,
}

impl Envelope {
    /// Native InfiniBand from QP1 to QP1, in the default partition.
    pub fn infiniband(source: Lid, destination: Lid) -> Self {
        let at = |lid| Endpoint { lid: Some(lid), gid: None, qpn: Qpn::GSI };
        Self::between(GidKind::InfiniBand, at(source), at(destination))
    }

    /// RoCE v2 from QP1 to QP1, in the default partition.
    pub fn roce(source: IpAddr, destination: IpAddr) -> Self {
        let at = |ip: IpAddr| Endpoint { lid: None, gid: Some(ip.into()), qpn: Qpn::GSI };
        Self::between(GidKind::RoceV2, at(source), at(destination))
    }

    pub(crate) fn between(carrier: GidKind, source: Endpoint, destination: Endpoint) -> Self {
        Self { carrier, source, destination, pkey: PKey::DEFAULT, sl: 0 }
    }

    /// The way back.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }
}

/// One end of an [`Envelope`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its LID, on native InfiniBand.
    pub lid: Option<Lid>,
    /// Its GID, which on RoCE stands for its IP address.
    pub gid: Option<Gid>,
    /// Its queue pair.
    pub qpn: Qpn,
}

/// The LID if there is one, and otherwise the IP address.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lid {
            Some(lid) => write!(f, "LID {lid}"),
            None => write!(f, "{}", self.gid.unwrap_or_default().to_ip()),
        }
    }
}
