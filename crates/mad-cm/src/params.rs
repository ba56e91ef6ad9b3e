//! What a caller brings to a connection.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use mad_agent::Path;
use mad_wire::cm::{IpHeader, MessageKind, Req, TransportType};
use mad_wire::{Oui, Psn, Qpn, TimeoutExp};
use serde::{Deserialize, Serialize};

use crate::outbox::Schedule;
use crate::private_data::check_private_data;
use crate::{Error, Service};

/// One side's queue pair, and its private data: what a REQ or a REP says of its sender.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// The queue pair. A peer closes a live connection whose QPN is used again.
    pub qpn: Qpn,
    /// The first PSN that we expect to receive. Random by default.
    pub starting_psn: Option<Psn>,
    /// How many RDMA reads and atomics we can serve at once: 1 by default. A listener's value is
    /// lowered to what the requester wants.
    pub responder_resources: u8,
    /// How many we want to issue at once: 1 by default. A listener's value is lowered to what the
    /// requester can serve.
    pub initiator_depth: u8,
    /// How often the *peer* repeats when we have no receive posted. The default, 7, is for ever.
    pub rnr_retry_count: u8,
    /// Whether our receive queue gives end-to-end credits, as it does by default.
    pub flow_control: bool,
    /// Whether we use a shared receive queue.
    pub srq: bool,
    /// The adapter's `local_ca_ack_delay`. The default is 15, about 134 ms.
    pub ack_delay: TimeoutExp,
    /// Vendor options. A listener's are sent only if the request named the same vendor.
    pub ece: Option<Ece>,
    /// For the peer's application: up to 92 bytes in a REQ (56 by IP address), and 196 in a REP.
    pub private_data: Vec<u8>,
    /// Whether a listener's two depths go into its REP as they are, as they do in Linux.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[doc(hidden)]
    pub has_exact_depths: bool,
}

impl Offer {
    /// An offer of `qpn`, with the defaults.
    pub const fn new(qpn: Qpn) -> Self {
        Self {
            qpn,
            starting_psn: None,
            responder_resources: 1,
            initiator_depth: 1,
            rnr_retry_count: 7,
            flow_control: true,
            srq: false,
            ack_delay: TimeoutExp::saturating(15),
            ece: None,
            private_data: Vec::new(),
            has_exact_depths: false,
        }
    }

    /// Sets the private data.
    #[must_use]
    pub fn private_data(self, data: impl Into<Vec<u8>>) -> Self {
        Self { private_data: data.into(), ..self }
    }
}

/// Enhanced connection establishment: options that only one vendor's adapters understand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ece {
    /// The vendor.
    pub vendor: Oui,
    /// Its options.
    pub options: u32,
}

impl Ece {
    pub(crate) const NONE: Self = Self { vendor: Oui::from_low_bits(0), options: 0 };

    pub(crate) fn received(vendor: Oui, options: u32) -> Option<Self> {
        (vendor.get() != 0).then_some(Self { vendor, options })
    }
}

/// The kind of queue pair that is connected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum QpType {
    /// Reliable connected.
    #[default]
    Rc,
    /// Unreliable connected.
    Uc,
    /// Extended reliable connected. The requester is the initiator, and the listener the target.
    Xrc,
}

impl QpType {
    const XRC_EXTENDED_TYPE: u8 = 1;

    pub(crate) fn of(req: &Req) -> Option<Self> {
        match (req.transport_type(), req.extended_transport_type()) {
            (TransportType::RC, _) => Some(Self::Rc),
            (TransportType::UC, _) => Some(Self::Uc),
            (TransportType::EXTENDED, Self::XRC_EXTENDED_TYPE) => Some(Self::Xrc),
            _ => None,
        }
    }

    pub(crate) fn write(self, req: &mut Req) {
        let (plain, extended) = match self {
            Self::Rc => (TransportType::RC, 0),
            Self::Uc => (TransportType::UC, 0),
            Self::Xrc => (TransportType::EXTENDED, Self::XRC_EXTENDED_TYPE),
        };
        req.set_transport_type(plain).set_extended_transport_type(extended);
    }
}

/// How long a requester waits. A REQ carries the first two, so they set the listener's timers too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// How long either side may take to answer, rounded up to 4.096 µs × 2ⁿ. A connection's
    /// requester adds the path's round trip. The default is Linux's, 4.3 s, and a shorter timeout
    /// is at most doubled by that.
    pub timeout: Duration,
    /// How often a message is repeated at that interval: at most 15, which is the default. With 0
    /// there are no early repeats either.
    pub retries: u8,
    /// When to give up the request, whatever tries are left and whatever an MRA asks for.
    pub deadline: Option<Duration>,
}

impl Default for Timing {
    fn default() -> Self {
        Self { timeout: TimeoutExp::saturating(20).duration(), retries: 15, deadline: None }
    }
}

impl Timing {
    /// Sets how long either side may take to answer.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how often a message is repeated.
    #[must_use]
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// Sets when to give up.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub(crate) fn exponent(&self) -> TimeoutExp {
        TimeoutExp::at_least(self.timeout)
    }

    pub(crate) fn schedule(&self, round_trip: Duration) -> Schedule {
        let timeout = self.exponent().duration();
        // Linux adds all of it. That would make a short timeout long on RoCE.
        let is_short = timeout < Self::default().timeout;
        let added = if is_short { round_trip.min(timeout) } else { round_trip };
        Schedule::new(timeout + added, self.retries)
    }
}

/// What a requester brings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Connect {
    /// Its queue pair and private data.
    pub offer: Offer,
    /// The kind of both queue pairs.
    pub transport: QpType,
    /// How often both repeat a packet that is not acknowledged: at most 7, which is the default.
    pub retry_count: u8,
    /// Its timers.
    pub timing: Timing,
    /// A path to fail over to, from the same adapter and in the same partition.
    pub alternate_path: Option<Path>,
}

impl Connect {
    /// A request for a reliable connection, with the default timers.
    pub fn new(offer: Offer) -> Self {
        let (transport, timing) = Default::default();
        Self { offer, transport, retry_count: 7, timing, alternate_path: None }
    }

    /// Sets the kind of both queue pairs.
    #[must_use]
    pub fn transport(self, transport: QpType) -> Self {
        Self { transport, ..self }
    }

    /// Sets how often both repeat a packet.
    #[must_use]
    pub fn retry_count(self, retry_count: u8) -> Self {
        Self { retry_count, ..self }
    }

    /// Sets its timers.
    #[must_use]
    pub fn timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }

    /// Sets a path to fail over to.
    #[must_use]
    pub fn alternate_path(self, alternate_path: Path) -> Self {
        Self { alternate_path: Some(alternate_path), ..self }
    }

    /// Checks what can be checked before a route is known.
    #[doc(hidden)]
    pub fn check(&self, service: Service) -> Result<(), Error> {
        check_private_data(MessageKind::Req, header_size(service), &self.offer.private_data)
    }
}

impl From<Offer> for Connect {
    fn from(offer: Offer) -> Self {
        Self::new(offer)
    }
}

/// What a requester brings to a service ID resolution.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lookup {
    /// For the peer's application: up to 216 bytes, or 180 by IP address.
    pub private_data: Vec<u8>,
    /// Its timers.
    pub timing: Timing,
}

impl Lookup {
    /// Sets the private data.
    #[must_use]
    pub fn private_data(self, private_data: impl Into<Vec<u8>>) -> Self {
        Self { private_data: private_data.into(), ..self }
    }

    /// Sets its timers.
    #[must_use]
    pub fn timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }

    /// Checks what can be checked before a route is known.
    #[doc(hidden)]
    pub fn check(&self, service: Service) -> Result<(), Error> {
        check_private_data(MessageKind::SidrReq, header_size(service), &self.private_data)
    }
}

fn header_size(service: Service) -> usize {
    service.socket_addr().map_or(0, |_| size_of::<IpHeader>())
}

/// How a request reaches its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The path.
    pub path: Path,
    /// The source in the IP CM header. Port 0 asks for an ephemeral one.
    #[serde(with = "crate::scoped")]
    pub source: SocketAddr,
}

impl Route {
    /// A route whose source address is the path's GID, as it is on RoCE.
    pub fn new(path: Path) -> Self {
        Self::from_address(path, path.local_gid.gid.to_ip())
    }

    /// A route with another source address, such as an IPoIB interface's.
    pub const fn from_address(path: Path, source: IpAddr) -> Self {
        Self { path, source: SocketAddr::new(source, 0) }
    }
}
