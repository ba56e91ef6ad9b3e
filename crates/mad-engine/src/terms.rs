//! What a connection's handle needs to know, so that it never has to ask the engine.

use mad_cm::{Offer, QpAttributes, Remote, Request, Scoped};
use serde::{Deserialize, Serialize};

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
        self.most.clone().limited_by(offer)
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
    pub addresses: Option<(Scoped, Scoped)>,
}

impl Terms {
    /// The terms of `arrival` once it is accepted with `offer`.
    pub fn accepting(arrival: &Arrival, offer: &Offer) -> Self {
        Self {
            remote: arrival.request.remote.clone(),
            attributes: arrival.qp_attributes(offer),
            addresses: arrival.request.ip.map(|ip| (Scoped(ip.local), Scoped(ip.remote))),
        }
    }
}
