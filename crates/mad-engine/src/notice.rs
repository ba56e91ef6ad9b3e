//! What an engine tells its user.

use std::net::SocketAddr;

use mad_agent::{Address, Body, Port};
use mad_cm::{
    Confirmation, End, Found, LookupRequest, Offer, PathProposal, QpAttributes, QpPath, Remote,
    Request, Route,
};
use mad_wire::Mad;
use serde::{Deserialize, Serialize};

use crate::Cause;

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
    /// A watched port has changed, or has returned.
    #[serde(skip)]
    PortChanged(Box<Port>),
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

/// A request for a connection, with all that its listener needs to ready a queue pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Arrival {
    /// The request.
    pub request: Request,
    /// What would hold if the listener granted all that the requester asks.
    pub(crate) most: QpAttributes,
}

impl Arrival {
    /// The attributes that will hold if the request is accepted with `offer`.
    pub fn qp_attributes(&self, offer: &Offer) -> QpAttributes {
        let mut agreed = self.most.clone();
        agreed.rtr.rq_psn = offer.starting_psn.unwrap_or(agreed.rtr.rq_psn);
        agreed.rtr.max_dest_rd_atomic =
            agreed.rtr.max_dest_rd_atomic.min(offer.responder_resources);
        agreed.rts.max_rd_atomic = agreed.rts.max_rd_atomic.min(offer.initiator_depth);
        agreed
    }
}

/// What the two sides of a connection have agreed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// What the peer offered.
    pub remote: Remote,
    /// The attributes of our queue pair.
    pub attributes: QpAttributes,
    /// Our address and the peer's, if the connection was asked for by IP address and port.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
}

impl Terms {
    /// The terms of `arrival` once it is accepted with `offer`.
    pub fn accepting(arrival: &Arrival, offer: &Offer) -> Self {
        Self {
            remote: arrival.request.remote.clone(),
            attributes: arrival.qp_attributes(offer),
            addresses: arrival.request.ip.map(|ip| (ip.local, ip.remote)),
        }
    }
}

/// A request or a response that has arrived whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// Who sent it.
    pub from: Address,
    /// The MAD, or its first segment.
    pub mad: Mad,
    /// Its data.
    pub body: Body,
}

impl Message {
    /// What follows the headers of its class, or `None` if that was cut short on the way.
    pub fn data(&self) -> Option<&[u8]> {
        self.body.complete(&self.mad)
    }
}
