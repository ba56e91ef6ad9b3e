//! The rules, in terms of what an application sees.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::time::Duration;

use mad_agent::Instant;
use mad_cm::{End, Offer, QpAttributes, QpType};
use mad_wire::cm::{MessageKind, RejReason};
use mad_wire::{Mtu, Psn, Qpn};

/// A rule that the CM must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// A request reaches its listener at most once, between that end's restarts and within its
    /// memory. Only one whose REP has failed may come again.
    AtMostOnce,
    /// Each handle gets exactly one final event, and is then released exactly once.
    OneFinalEvent,
    /// Two established ends agree on QPNs, PSNs and depths.
    Agreement,
    /// Only an established connection waits without a timer.
    NoIdleWait,
    /// Once the network is quiet and the users have closed, all tables drain.
    Drains,
    /// No call panics.
    NoPanic,
}

impl Invariant {
    /// A violation of this rule, unless `holds`.
    pub fn require(self, holds: bool, detail: fmt::Arguments<'_>) -> Verdict {
        if holds { Ok(()) } else { Err(Violation { invariant: self, detail: detail.to_string() }) }
    }
}

/// A broken rule.
#[derive(Clone, Debug)]
pub struct Violation {
    /// Which.
    pub invariant: Invariant,
    /// How.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.invariant, self.detail)
    }
}

/// The outcome of a check.
pub type Verdict<T = ()> = Result<T, Violation>;

/// How long a listener promises to know a request whose sender repeats it at this interval: all
/// its tries, plus an eighth and a second, up to an hour.
pub fn stated_memory(interval: Duration, retries: u8) -> Duration {
    let tries = interval * (u32::from(retries) + 1);
    (tries + tries / 8 + Duration::from_secs(1)).min(Duration::from_secs(3600))
}

/// The requests that have reached one end, and until when it must know each.
#[derive(Clone, Debug)]
pub struct Arrivals<R>(BTreeMap<R, Instant>);

impl<R> Default for Arrivals<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R: Copy + Debug + Hash + Ord> Arrivals<R> {
    /// Checks [`Invariant::AtMostOnce`].
    pub fn record(&mut self, request: R, now: Instant, memory: Duration) -> Verdict {
        let is_new = self.0.insert(request, now + memory).is_none_or(|until| until <= now);
        Invariant::AtMostOnce.require(is_new, format_args!("request {request:?} arrived again"))
    }

    /// Lets a request come again if it has ended because its REP was lost, or refused as stale.
    /// Says whether it may.
    pub fn ended(&mut self, request: R, end: &End) -> bool {
        let has_rep_failed = match end {
            End::TimedOut(silence) => silence.message == MessageKind::Rep && !silence.by_deadline,
            End::Rejected(rejection) => rejection.reason == RejReason::STALE_CONNECTION,
            _ => false,
        };
        if has_rep_failed {
            self.0.remove(&request);
        }
        has_rep_failed
    }

    pub(crate) fn retain(&mut self, is_known: impl Fn(R) -> bool) {
        self.0.retain(|&request, _| is_known(request));
    }

    pub(crate) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        for (request, &until) in self.0.iter().filter(|&(_, &until)| now < until) {
            (request, until - now).hash(state);
        }
    }
}

/// How far a handle has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// It was asked for, or has arrived.
    Opening,
    /// It is established.
    Established,
    /// It has had its final event.
    Closed,
}

/// The handles that are not released yet. Each method checks [`Invariant::OneFinalEvent`].
#[derive(Clone, Debug, Hash)]
pub struct Handles<H>(BTreeMap<H, Stage>);

impl<H> Default for Handles<H> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<H: Copy + Debug + Ord> Handles<H> {
    /// Where a handle stands. `None` once it is released.
    pub fn stage(&self, handle: H) -> Option<Stage> {
        self.0.get(&handle).copied()
    }

    /// Takes an event that only these stages allow.
    pub fn expect(&self, handle: H, event: &str, allowed: &[Option<Stage>]) -> Verdict {
        let stage = self.stage(handle);
        let detail = format_args!("{handle:?} was {event} at stage {stage:?}");
        Invariant::OneFinalEvent.require(allowed.contains(&stage), detail)
    }

    /// Takes a new handle.
    pub fn opened(&mut self, handle: H) -> Verdict {
        self.expect(handle, "opened", &[None])?;
        self.0.insert(handle, Stage::Opening);
        Ok(())
    }

    /// Takes its establishment.
    pub fn established(&mut self, handle: H) -> Verdict {
        self.expect(handle, "established", &[Some(Stage::Opening)])?;
        self.0.insert(handle, Stage::Established);
        Ok(())
    }

    /// Takes its final event.
    pub fn closed(&mut self, handle: H) -> Verdict {
        self.expect(handle, "closed", &[Some(Stage::Opening), Some(Stage::Established)])?;
        self.0.insert(handle, Stage::Closed);
        Ok(())
    }

    /// Takes its release.
    pub fn released(&mut self, handle: H) -> Verdict {
        self.expect(handle, "released", &[Some(Stage::Closed)])?;
        self.forget(handle);
        Ok(())
    }

    /// Drops a handle that a restart has taken with it.
    pub(crate) fn forget(&mut self, handle: H) {
        self.0.remove(&handle);
    }

    /// At the end of a run, none may be left.
    pub fn all_released(&self) -> Verdict {
        let detail = format_args!("never released: {:?}", self.0);
        Invariant::OneFinalEvent.require(self.0.is_empty(), detail)
    }
}

/// What one end of an established connection offered, and what it gives its queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    qpn: Qpn,
    can_serve: u8,
    can_issue: u8,
    dest_qpn: Qpn,
    rq_psn: Psn,
    sq_psn: Psn,
    serves: u8,
    issues: u8,
    transport: QpType,
    mtu: Mtu,
}

impl Terms {
    /// The terms of an end that made `offer`.
    pub const fn new(offer: &Offer, attributes: &QpAttributes) -> Self {
        Self {
            qpn: offer.qpn,
            can_serve: offer.responder_resources,
            can_issue: offer.initiator_depth,
            dest_qpn: attributes.rtr.dest_qpn,
            rq_psn: attributes.rtr.rq_psn,
            sq_psn: attributes.rts.sq_psn,
            serves: attributes.rtr.max_dest_rd_atomic,
            issues: attributes.rts.max_rd_atomic,
            transport: attributes.transport,
            mtu: attributes.rtr.path_mtu,
        }
    }

    /// Checks [`Invariant::Agreement`].
    pub fn agree_with(&self, other: &Self) -> Verdict {
        let fits = |sender: &Self, receiver: &Self| {
            sender.dest_qpn == receiver.qpn
                && sender.sq_psn == receiver.rq_psn
                && sender.issues == receiver.serves
                && sender.issues <= sender.can_issue.min(receiver.can_serve)
                && (sender.transport, sender.mtu) == (receiver.transport, receiver.mtu)
        };
        let detail = format_args!("{self:?} against {other:?}");
        Invariant::Agreement.require(fits(self, other) && fits(other, self), detail)
    }
}

/// Checks [`Invariant::Drains`] on tables whose default is to be empty.
pub fn drained<T: Debug + Default + PartialEq>(tables: &T) -> Verdict {
    Invariant::Drains.require(*tables == T::default(), format_args!("{tables:?} is left"))
}
