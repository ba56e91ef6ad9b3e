//! What a dispatcher tells its driver.

use std::collections::VecDeque;

use mad_stats::Stats;
use mad_wire::Mad;

use crate::{Address, AgentId, Failure, TransactionId, Transmit};

/// Something for an agent, or the end of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A request came for `agent`.
    #[non_exhaustive]
    Request {
        /// Who had asked for it.
        agent: AgentId,
        /// Who sent it.
        from: Address,
        /// The request, or its first segment.
        mad: Mad,
        /// Its data.
        body: Body,
    },
    /// A transaction ended with a response, whatever its status.
    #[non_exhaustive]
    Response {
        /// Which one.
        transaction: TransactionId,
        /// Who answered.
        from: Address,
        /// The response, or its first segment.
        mad: Mad,
        /// Its data.
        body: Body,
    },
    /// The peer has acknowledged all of a response or a Send that went by RMPP.
    #[non_exhaustive]
    Delivered {
        /// Which one.
        transaction: TransactionId,
    },
    /// A transaction ended in any other way.
    #[non_exhaustive]
    Failed {
        /// Which one.
        transaction: TransactionId,
        /// Where it last went, which after a redirection is not where it was addressed.
        to: Address,
        /// Why.
        cause: Failure,
    },
}

/// The data of a message: what follows the headers of its class.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body {
    /// The MAD stands alone, and holds the data.
    Single,
    /// All the data of an RMPP transfer, with no padding.
    Reassembled(Vec<u8>),
    /// The MAD holds the start of a response, and any more was lost on the way. ibsim cuts every
    /// RMPP message so.
    CutShort,
}

impl Body {
    /// The data of the message that came as `mad` and this, or `None` if it was cut short.
    pub fn complete<'a>(&'a self, mad: &'a Mad) -> Option<&'a [u8]> {
        match self {
            Self::Single => Some(mad.payload()),
            Self::Reassembled(data) => Some(data),
            Self::CutShort => None,
        }
    }
}

/// All that waits for the driver.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outbox {
    pub(crate) transmits: VecDeque<Transmit>,
    pub(crate) events: VecDeque<Event>,
    pub(crate) stats: Stats,
}
