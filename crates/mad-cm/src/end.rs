//! The ways in which a connection, or an attempt at something, ends.

use std::fmt;
use std::time::Duration;

use mad_wire::cm::{AprStatus, MessageKind, RejReason, SidrStatus};
use serde::{Deserialize, Serialize};

use crate::PrivateData;

/// Who ended a connection, a lookup or the loading of a path, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum End {
    /// We disconnected, and the peer confirmed it, with this private data.
    Disconnected(PrivateData),
    /// The peer disconnected, with this private data.
    PeerDisconnected(PrivateData),
    /// The peer refused the connection, or gave it up.
    Rejected(Rejection),
    /// Our user decided: it rejected or abandoned the request, or answered the lookup.
    Local,
    /// The peer did not answer. After a DREQ the connection is closed all the same.
    TimedOut(Silence),
    /// Our user had not decided by the time that the peer must have given up.
    Undecided,
    /// The peer's queue pair number turned up in two connections, so it has lost one of them.
    Stale,
    /// The local device was removed.
    PortGone,
    /// The daemon that ran the CM has gone, and no successor knows of the connection.
    Lost,
    /// The peer refused the lookup, with this private data.
    LookupRefused(SidrStatus, PrivateData),
    /// The peer refused the alternate path, with this private data.
    PathRefused(AprStatus, PrivateData),
}

impl End {
    /// Whether both sides agreed to close an established connection.
    pub const fn is_clean(&self) -> bool {
        matches!(self, Self::Disconnected(_) | Self::PeerDisconnected(_))
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disconnected(_) => f.write_str("disconnected"),
            Self::PeerDisconnected(_) => f.write_str("disconnected by the peer"),
            Self::Rejected(Rejection { reason, private_data, .. }) => {
                write!(f, "rejected by the peer: {reason}")?;
                let (data, hex) = (private_data.trimmed(), private_data.to_hex());
                let is_text = data.len() > 4 && data.iter().all(|byte| matches!(byte, 32..127));
                match (data, is_text) {
                    ([], _) => Ok(()),
                    (_, false) => write!(f, ", with private data {hex}"),
                    (_, true) => {
                        write!(f, ", with private data {hex} (\"{}\")", data.escape_ascii())
                    }
                }
            }
            Self::Local => f.write_str("ended by this side"),
            Self::TimedOut(silence) => write!(f, "{silence}"),
            Self::Undecided => f.write_str("not accepted or rejected before the peer gave up"),
            Self::Stale => f.write_str("the peer used its queue pair number for two connections"),
            Self::PortGone => f.write_str("the local RDMA device was removed"),
            Self::Lost => f.write_str("lost with the CM daemon"),
            Self::LookupRefused(status, _) => write!(f, "refused by the peer: {status}"),
            Self::PathRefused(status, _) => write!(f, "refused by the peer: {status}"),
        }
    }
}

/// What a REJ said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// Why.
    pub reason: RejReason,
    /// Additional reject information, whose meaning depends on the reason.
    pub info: Box<[u8]>,
    /// The peer application's data.
    pub private_data: PrivateData,
}

/// A message that got no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Silence {
    /// Which one.
    pub message: MessageKind,
    /// How often it was sent. Zero if it was still waiting for its turn in the window.
    pub tries: u8,
    /// How long we waited.
    pub waited: Duration,
    /// Whether a deadline ended the wait, and not the last retry.
    pub by_deadline: bool,
    /// Whether the peer had asked for more time, which shows that it is there.
    pub acknowledged: bool,
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, tries, waited, .. } = self;
        let noun = if *tries == 1 { "try" } else { "tries" };
        write!(f, "no answer to the {message} after {tries} {noun} in {waited:.1?}")?;
        if self.acknowledged {
            f.write_str(", though the peer had asked for more time")?;
        }
        Ok(())
    }
}
