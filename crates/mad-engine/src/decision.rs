//! What a user says about a connection or a lookup that is under way.

use std::time::Duration;

use mad_agent::Path;
use mad_cm::{Error, Offer};
use mad_wire::cm::{AprStatus, MessageKind, RejReason};
use mad_wire::{QKey, Qpn};
use serde::{Deserialize, Serialize};

/// A call of [`mad_cm::Cm`], as a value. Each `Vec<u8>` is private data.
///
/// One that comes too late does nothing: the notice that says why is on its way already.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Decision {
    /// Accepts a request.
    Accept(Offer),
    /// Refuses a request or a reply.
    Reject(RejReason, Vec<u8>),
    /// Confirms a reply.
    Establish(Vec<u8>),
    /// Closes a connection, by a deadline if the peer is silent.
    Disconnect(Vec<u8>, Option<Duration>),
    /// The queue pair has received a packet, which stands in for a lost RTU.
    NotifyEstablished,
    /// The queue pair has failed over to its alternate path.
    NotifyMigrated,
    /// Proposes an alternate path.
    LoadPath(Box<Path>, Vec<u8>),
    /// Answers the peer's proposal.
    AnswerPath(AprStatus, Vec<u8>),
    /// Answers a lookup.
    AnswerLookup(Qpn, QKey, Vec<u8>),
    /// Refuses a lookup.
    RefuseLookup(Vec<u8>),
}

impl Decision {
    /// Checks that the private data fits its message. The CM refuses the same, but the caller of a
    /// daemon must know at once, to keep its handle.
    pub fn check(&self) -> Result<(), Error> {
        let (message, data) = match self {
            Self::Accept(offer) => (MessageKind::Rep, &offer.private_data),
            Self::Reject(_, data) => (MessageKind::Rej, data),
            Self::Establish(data) => (MessageKind::Rtu, data),
            Self::Disconnect(data, _) => (MessageKind::Dreq, data),
            Self::LoadPath(_, data) => (MessageKind::Lap, data),
            Self::AnswerPath(_, data) => (MessageKind::Apr, data),
            Self::AnswerLookup(_, _, data) | Self::RefuseLookup(data) => {
                (MessageKind::SidrRep, data)
            }
            Self::NotifyEstablished | Self::NotifyMigrated => return Ok(()),
        };
        mad_cm::check_private_data(message, 0, data)
    }
}
