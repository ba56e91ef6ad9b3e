//! What an engine tells its user.

use mad_cm::{Confirmation, End, Found, LookupRequest, PathProposal, QpPath, Route};
use serde::{Deserialize, Serialize};

use crate::{Arrival, Cause, Message, Terms};

/// One piece of an engine's work: a listener, a connection, a transaction. Numbers are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u64);

/// Something that happened under a [`Key`]. Each key gets exactly one that [`Self::is_last`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Notice {
    /// A listener has a request, which goes on under a key of its own.
    Requested(Key, Box<Arrival>),
    /// A listener has a lookup, which goes on under a key of its own.
    LookupRequested(Key, Box<LookupRequest>),
    /// Our request has its route, and is about to leave. Only an engine that
    /// [holds its sends](crate::Engine::hold_sends) says so.
    #[serde(skip)]
    Routed,
    /// The listener accepted our request.
    Replied(Box<Terms>),
    /// Both queue pairs are ready.
    Established(Confirmation),
    /// The connection or lookup is over.
    Closed(End),
    /// The peer proposes an alternate path.
    PathProposed(Box<PathProposal>),
    /// The outcome of our own proposal.
    PathLoaded(Result<Box<QpPath>, Cause>),
    /// Our lookup succeeded.
    Found(Box<Found>),
    /// A server has a request.
    #[serde(skip)]
    Inbound(Box<Message>),

    /// The SA has granted a holding, or has restored it.
    Held,
    /// The route that was asked for. The last notice.
    Route(Box<Route>),
    /// The response to our request, whatever its status. The last notice.
    #[serde(skip)]
    Response(Box<Message>),
    /// The work failed before any peer knew of it, or a transaction failed. The last notice.
    Failed(Cause),
    /// The work is over: for a connection, its timewait too. The last notice.
    Done,
}

impl Notice {
    /// Whether the key is forgotten with this.
    pub const fn is_last(&self) -> bool {
        matches!(self, Self::Route(_) | Self::Response(_) | Self::Failed(_) | Self::Done)
    }
}
