//! What the two sides agreed, as the attributes of a queue pair.

use mad_agent::Address;
use mad_wire::{Mtu, PortId, Psn, Qpn, Rate, TimeoutExp};
use serde::{Deserialize, Serialize};

use crate::{Offer, QpType};

/// The attributes for each of a queue pair's three steps. Apply them in order: the listener before
/// it accepts, and the requester before it establishes.
///
/// The depths, retry counts and timers mean nothing to an unreliable queue pair.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QpAttributes {
    /// The kind of queue pair.
    pub transport: QpType,
    /// For the step to INIT.
    pub init: Init,
    /// For the step to "ready to receive".
    pub rtr: Rtr,
    /// For the step to "ready to send".
    pub rts: Rts,
    /// The path to fail over to.
    pub alternate: Option<QpPath>,
}

impl QpAttributes {
    /// What is left of [`Cm::most_allowed`](crate::Cm::most_allowed) if the listener accepts with
    /// `offer`. A daemon's client works this out for itself, and so saves a round trip.
    #[doc(hidden)]
    #[must_use]
    pub fn limited_by(mut self, offer: &Offer) -> Self {
        self.rtr.rq_psn = offer.starting_psn.unwrap_or(self.rtr.rq_psn);
        let grant = |asked: u8, own: u8| if offer.has_exact_depths { own } else { own.min(asked) };
        self.rtr.max_dest_rd_atomic = grant(self.rtr.max_dest_rd_atomic, offer.responder_resources);
        self.rts.max_rd_atomic = grant(self.rts.max_rd_atomic, offer.initiator_depth);
        self
    }
}

/// The attributes for INIT. Remote writes are always allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Init {
    /// The local port.
    pub port: PortId,
    /// The place of the P_Key in its table.
    pub pkey_index: u16,
    /// Whether to allow remote reads and atomics too.
    pub remote_read_and_atomic: bool,
}

/// The attributes for RTR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rtr {
    /// The address vector.
    pub address: Address,
    /// Its static rate.
    pub rate: Rate,
    /// The MTU.
    pub path_mtu: Mtu,
    /// The peer's queue pair.
    pub dest_qpn: Qpn,
    /// The first PSN to receive: the one that *we* announced.
    pub rq_psn: Psn,
    /// How many RDMA reads and atomics to serve at once.
    pub max_dest_rd_atomic: u8,
    /// The code of the wait that we ask for when we have no receive posted. Zero is 655 ms.
    pub min_rnr_timer: u8,
}

/// The attributes for RTS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rts {
    /// The first PSN to send: the one that the *peer* announced.
    pub sq_psn: Psn,
    /// How many RDMA reads and atomics to issue at once.
    pub max_rd_atomic: u8,
    /// How often to repeat a packet that is not acknowledged.
    pub retry_count: u8,
    /// How often to repeat when the peer has no receive posted.
    pub rnr_retry: u8,
    /// How long to wait for an acknowledgement.
    pub timeout: TimeoutExp,
}

/// A path, as a queue pair holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QpPath {
    /// The address vector, with the local port and the P_Key's index.
    pub address: Address,
    /// Its static rate.
    pub rate: Rate,
    /// How long to wait for an acknowledgement on it.
    pub timeout: TimeoutExp,
}

impl QpPath {
    /// Adds the delay of the peer's adapter to a timeout that is a bare round trip.
    pub(crate) fn allowing_for(self, ack_delay: TimeoutExp) -> Self {
        let packet_lifetime = TimeoutExp::saturating(self.timeout.get().saturating_sub(1));
        Self { timeout: ack_timeout(ack_delay, packet_lifetime), ..self }
    }
}

/// The time in which an acknowledgement is due: a round trip plus the adapter's delay. The sum of
/// two powers of two is rounded as Linux rounds it, since both ends must arrive at the same.
pub(crate) fn ack_timeout(ack_delay: TimeoutExp, packet_lifetime: TimeoutExp) -> TimeoutExp {
    let (delay, round_trip) = (ack_delay.get(), packet_lifetime.get() + 1);
    TimeoutExp::saturating(delay.max(round_trip) + u8::from(delay.abs_diff(round_trip) <= 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ack_timeout_rounds_as_in_linux() {
        for (delay, lifetime, expected) in
            [(15, 16, 17), (16, 16, 18), (17, 16, 18), (18, 16, 19), (19, 16, 19), (31, 31, 31)]
        {
            let [delay, lifetime] = [delay, lifetime].map(TimeoutExp::saturating);
            assert_eq!(ack_timeout(delay, lifetime).get(), expected);
        }
    }
}
