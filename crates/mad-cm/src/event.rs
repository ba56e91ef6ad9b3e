//! What the CM tells its user.

use mad_agent::{Address, Path};
use mad_wire::{CommId, Guid, QKey, Qpn, ServiceId};
use serde::{Deserialize, Serialize};

use crate::{Ece, End, IpEndpoints, ListenerId, PrivateData, QpPath, QpType, Summary};

/// Something that happened to one connection or lookup.
///
/// Every connection gets exactly one [`EventKind::Closed`], and then exactly one
/// [`EventKind::Released`], which is its last. So does every lookup, unless
/// [`EventKind::Found`] takes the place of `Closed`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Our name for it.
    pub id: CommId,
    /// What happened.
    pub kind: EventKind,
    /// How a connection stood when it failed.
    #[doc(hidden)]
    pub summary: Option<Box<Summary>>,
}

/// What happened. See [`Event`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A REQ came. Accept it or reject it.
    Requested(Box<Request>),
    /// A REP came. Ready the queue pair and establish, or reject.
    Replied(Remote),
    /// Both queue pairs are ready.
    Established(Confirmation),
    /// It is over. Stop the queue pair, and if the peer disconnected, disconnect too.
    Closed(End),
    /// Timewait is over, or none was needed: the queue pair's number can be used again.
    Released,
    /// A LAP came. Load the path and accept it, or refuse it.
    PathProposed(Box<PathProposal>),
    /// Our LAP was accepted, or else why not. The connection goes on in either case.
    PathLoaded(Result<Box<QpPath>, End>),
    /// A SIDR_REQ came. Answer it or refuse it.
    LookupRequested(Box<LookupRequest>),
    /// Our SIDR_REQ succeeded.
    Found(Box<Found>),
}

/// What the peer offered, in its own words: its `initiator_depth` is what we must serve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remote {
    /// Its node GUID.
    pub guid: Guid,
    /// Its queue pair.
    pub qpn: Qpn,
    /// How many RDMA reads and atomics it can serve at once.
    pub responder_resources: u8,
    /// How many it wants to issue at once.
    pub initiator_depth: u8,
    /// How often our queue pair is to repeat when it has no receive posted.
    pub rnr_retry_count: u8,
    /// Whether its receive queue gives end-to-end credits.
    pub flow_control: bool,
    /// Whether it uses a shared receive queue.
    pub srq: bool,
    /// Its vendor options.
    pub ece: Option<Ece>,
    /// Its application's data, after any IP CM header.
    pub private_data: PrivateData,
}

/// A request for a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The listener that it came to, for those who drive a [`Cm`](crate::Cm) themselves.
    #[serde(skip)]
    pub listener: ListenerId,
    /// The service that it asks for.
    pub service_id: ServiceId,
    /// Both addresses, if the listener is one by IP address.
    pub ip: Option<IpEndpoints>,
    /// The path, seen from our side.
    pub path: Path,
    /// The path to fail over to.
    pub alternate_path: Option<Path>,
    /// The kind of both queue pairs.
    pub transport: QpType,
    /// How often both repeat a packet that is not acknowledged.
    pub retry_count: u8,
    /// What the requester offers.
    pub remote: Remote,
}

/// What established a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Confirmation {
    /// We sent the RTU.
    RtuSent,
    /// The peer's RTU came, with this private data.
    RtuReceived(PrivateData),
    /// The queue pair received a packet before the RTU came.
    QpNotice,
    /// The RTU was lost, and the peer's DREQ or LAP shows that it was sent.
    Implied,
}

/// A path that the peer wants to be able to fail over to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathProposal {
    /// The path, seen from our side.
    pub alternate: QpPath,
    /// The peer application's data.
    pub private_data: PrivateData,
}

/// A question for the datagram queue pair of a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LookupRequest {
    /// The listener that it came to, for those who drive a [`Cm`](crate::Cm) themselves.
    #[serde(skip)]
    pub listener: ListenerId,
    /// The service that it asks for.
    pub service_id: ServiceId,
    /// Both addresses, if the listener is one by IP address.
    pub ip: Option<IpEndpoints>,
    /// Who asks.
    pub from: Address,
    /// Its application's data, after any IP CM header.
    pub private_data: PrivateData,
}

/// Where to send datagrams for a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Found {
    /// The port that serves it.
    pub address: Address,
    /// The queue pair.
    pub qpn: Qpn,
    /// Its key.
    pub qkey: QKey,
    /// The peer application's data.
    pub private_data: PrivateData,
}
