//! What an engine tells its user.

use mad_cm::{Confirmation, End, Found, LookupRequest, PathProposal, QpPath, Route, Service};
use serde::{Deserialize, Serialize};

use crate::report::Answer;
use crate::{Arrival, Cause, Handle, Message, Standing, Terms};

/// An event of a [`Handle`]. Each handle gets exactly one that [`Self::is_last`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Notice {
    /// A listener has its service, with an ephemeral port in place of port 0.
    #[serde(skip)]
    Listening(Service),
    /// A listener has a request, which goes on under a handle of its own.
    Requested(Handle, Box<Arrival>),
    /// A listener has a lookup, which goes on under a handle of its own.
    LookupRequested(Handle, Box<LookupRequest>),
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

    /// How a holding stands now. The first one says that the SA has granted it.
    Held(Box<Standing>),
    /// The SA's record of a group. The last notice.
    Group(Box<Standing>),
    /// The route that was asked for. The last notice.
    Route(Box<Route>),
    /// The response to our request, whatever its status. The last notice.
    #[serde(skip)]
    Response(Box<Message>),
    /// The answer to a question about the daemon. The last notice.
    #[serde(skip)]
    Answer(Box<Answer>),
    /// The work failed before any peer knew of it, or a transaction failed. The last notice.
    Failed(Cause),
    /// The work is over: for a connection, its timewait too. The last notice.
    Done,
}

impl Notice {
    /// Whether the handle is forgotten with this.
    pub const fn is_last(&self) -> bool {
        use Notice::{Answer, Done, Failed, Group, Response, Route};
        matches!(self, Route(_) | Group(_) | Response(_) | Answer(_) | Failed(_) | Done)
    }

    /// The handle of the request or lookup that it brings to a listener.
    pub const fn arrival(&self) -> Option<Handle> {
        match self {
            Self::Requested(handle, _) | Self::LookupRequested(handle, _) => Some(*handle),
            _ => None,
        }
    }

    /// The phase that a connection or a lookup enters with this.
    pub const fn phase(&self) -> Option<Phase> {
        match self {
            Self::Replied(_) => Some(Phase::Replied),
            Self::Established(_) => Some(Phase::Established),
            Self::Closed(_) | Self::Found(_) => Some(Phase::Closed),
            _ => None,
        }
    }
}

/// How far the notices of a connection or a lookup have come. Each phase is entered once at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named for its notice")]
pub enum Phase {
    #[default]
    Requested,
    Replied,
    Established,
    Closed,
}
