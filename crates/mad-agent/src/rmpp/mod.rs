//! The reliable multi-packet protocol (IBTA volume 1, 13.6), from behind umad.
//!
//! An ACK is a segment's headers with the response bit flipped, and the kernel treats it by that
//! method like any other MAD:
//!
//! | We | Segments | ACKs |
//! |---|---|---|
//! | send a request | get our agent's upper TID half | come back by that half |
//! | receive a request | come by registration | leave unchanged |
//! | send a response | leave unchanged | come by registration, as Get even after a Set |
//! | receive a response | come by the upper TID half | get our agent's half, which they had |
//!
//! So all four work, if one umad agent sends all of a class, and a server registers
//! [`Registration::with_acks`](crate::Registration::with_acks).

mod receiver;
mod sender;
mod transfers;

use std::time::Duration;

use mad_wire::rmpp::{RmppHeader, RmppStatus, RmppType};
use mad_wire::{Class, Mad, MadHeader, Method, PortId};

pub(crate) use sender::Sender;
pub(crate) use transfers::{Outcome, Transfers};

use crate::peer::Peer;
use crate::{Address, Failure, Instant, Limits};

/// Names the transfers of one request and its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    tid_low: u32,
    port: PortId,
    class: Class,
    /// Who made the request, and its upper TID half. `None` if we did: the kernel chooses ours.
    requester: Option<(Peer, u32)>,
}

impl Key {
    fn new(address: &Address, header: &MadHeader, is_ours: bool) -> Self {
        let requester = (!is_ours).then(|| (Peer::at(address), header.tid_high()));
        Self { tid_low: header.tid_low(), port: address.port, class: header.class(), requester }
    }

    /// Whatever the packet's type, a requester receives response methods.
    pub(crate) fn arriving(from: &Address, header: &MadHeader) -> Self {
        Self::new(from, header, header.is_response())
    }

    pub(crate) fn leaving(to: &Address, header: &MadHeader) -> Self {
        Self::new(to, header, !header.is_response())
    }
}

/// Whether `mad` is a part of a transfer.
pub(crate) fn is_active(mad: &Mad) -> bool {
    mad.header.class().uses_rmpp() && mad.rmpp_header().active()
}

/// The method of the ACKs for segments with `method`.
pub(crate) const fn flipped(method: Method) -> Method {
    Method(method.0 ^ 0x80)
}

/// The headers of `like`, with `rmpp` and no data.
fn packet(like: &Mad, rmpp: RmppHeader) -> Mad {
    let mut mad = *like;
    *mad.rmpp_header_mut() = rmpp;
    mad.payload_mut().fill(0);
    mad
}

/// A packet that goes the other way than `received`.
fn reply(received: &Mad, rmpp: RmppHeader) -> Mad {
    let mut mad = packet(received, rmpp);
    mad.header.set_method(flipped(received.header.method()));
    mad
}

/// The bytes of each segment that count as payload and are no data.
fn class_header_size(class: Class) -> usize {
    RmppHeader::SEGMENT_PAYLOAD - class.data_size()
}

/// Checks what needs no state. An error is the status of the ABORT that is owed.
fn check(rmpp: &RmppHeader) -> Result<(), RmppStatus> {
    let (number, status) = (rmpp.segment_number(), rmpp.status());
    let aborts = RmppStatus::TOO_LONG.0..=RmppStatus::UNSPECIFIED.0;
    Err(match rmpp.packet_type() {
        _ if rmpp.version() != RmppHeader::VERSION => RmppStatus::BAD_VERSION,
        RmppType::DATA | RmppType::ACK if status != RmppStatus::NORMAL => RmppStatus::BAD_STATUS,
        RmppType::DATA if number == 0 || rmpp.first() != (number == 1) => RmppStatus::BAD_SEGMENT,
        RmppType::ACK if rmpp.window_last() < number => RmppStatus::WINDOW_TOO_SMALL,
        RmppType::STOP if status != RmppStatus::RESOURCES_EXHAUSTED => RmppStatus::BAD_STATUS,
        RmppType::ABORT if !aborts.contains(&status.0) => RmppStatus::BAD_STATUS,
        RmppType::DATA | RmppType::ACK | RmppType::STOP | RmppType::ABORT => return Ok(()),
        _ => RmppStatus::BAD_TYPE,
    })
}

/// What tells the peer of `failure`, if it can and must be told.
fn farewell(failure: &Failure) -> Option<RmppHeader> {
    match *failure {
        Failure::NoRoom(_) => Some(RmppHeader::stop()),
        Failure::Protocol(status) => Some(RmppHeader::abort(status)),
        _ => None,
    }
}

/// The two limits on a transfer's time.
#[derive(Clone, Copy, Debug)]
struct Clock {
    started: Instant,
    progressed: Instant,
}

impl Clock {
    fn start(now: Instant) -> Self {
        Self { started: now, progressed: now }
    }

    fn expiry(&self, limits: &Limits) -> Instant {
        (self.started + limits.transfer_time).min(self.progressed + limits.stall_time)
    }

    fn check(&self, now: Instant, limits: &Limits) -> Result<(), Failure> {
        let has_passed = |since: Instant, limit: Duration| now >= since + limit;
        if has_passed(self.started, limits.transfer_time) {
            Err(Failure::TooSlow(limits.transfer_time))
        } else if has_passed(self.progressed, limits.stall_time) {
            Err(Failure::Stalled(limits.stall_time))
        } else {
            Ok(())
        }
    }
}
