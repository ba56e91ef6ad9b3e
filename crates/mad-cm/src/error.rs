//! Why a call was refused.

use mad_wire::cm::MessageKind;
use mad_wire::{PKey, PortId};
use serde::{Deserialize, Serialize};

use crate::{Service, State};

/// Why the CM refused a call. A refused call changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error(
        "{given} bytes of private data do not fit this {message}, whose limit is {limit}; \
         send the rest over the connection"
    )]
    PrivateDataTooLong { message: MessageKind, given: usize, limit: usize },

    #[error("{0} already has a listener; close that one, or choose another port")]
    InUse(Service),

    #[error("every ephemeral port has a listener; name a port, or widen the range")]
    NoFreePort,

    #[error("the limit of {0} connections is reached; close some, or raise `max_connections`")]
    TooManyConnections(usize),

    #[error("port {0} is not one that this CM serves; choose a path from one that is")]
    UnknownPort(PortId),

    #[error(
        "the path's P_Key {0} is not in the local port's table; \
         have the subnet manager add the port to that partition"
    )]
    NotInPartition(PKey),

    #[error("the source and destination must both be IPv4 or both IPv6")]
    MixedFamilies,

    #[error("an alternate path must start from the same adapter as the primary one")]
    OtherAdapter,

    #[error("an alternate path must be in the connection's partition, whose P_Key is {0}")]
    OtherPartition(PKey),

    #[error("only the side that asked for the connection can load an alternate path")]
    NotRequester,

    #[error("an alternate path is being loaded already; wait for its outcome")]
    PathPending,

    #[error("the connection or request has ended")]
    Ended,

    #[error("this cannot be done in state {0}")]
    WrongState(State),
}
