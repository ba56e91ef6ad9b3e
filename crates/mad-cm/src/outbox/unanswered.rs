//! One message that awaits its answer, and when it next needs attention.
//!
//! Its *tries* leave when Linux would send them, and decide when we give up. *Early repeats* come
//! between them, and count for nothing in that.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use mad_agent::{Address, Instant, Transmit};
use mad_wire::Mad;
use mad_wire::cm::MessageKind;

use super::Schedule;
use super::pacer::WindowSlot;
use super::peers::PeerId;
use super::responsiveness::{Answered, Serial};
use crate::Silence;

/// A message to be sent until it is answered.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Outgoing {
    pub(crate) to: Address,
    pub(crate) kind: MessageKind,
    pub(crate) mad: Mad,
    pub(crate) schedule: Schedule,
}

#[derive(Clone, Debug)]
pub(super) struct Unanswered {
    pub(super) outgoing: Outgoing,
    pub(super) peer: PeerId,
    pub(super) since: Instant,
    pub(super) deadline: Instant,
    pub(super) place: WindowSlot,
    /// That of `outgoing`, until an MRA stretches it.
    pub(super) schedule: Schedule,
    pub(super) tries: u8,
    pub(super) early_repeats: u8,
    /// The latest try that was followed by a copy which Linux would not have sent.
    pub(super) hurried_try: Option<u8>,
    /// How often it has left, for any reason.
    pub(super) copies: u8,
    pub(super) first_sent: Instant,
    pub(super) last_sent: Instant,
    pub(super) first_serial: Serial,
    pub(super) serial: Serial,
    /// When it gives up its place in the peer's window, unless it is seen to be in a queue.
    pub(super) holds_until: Instant,
    pub(super) next_try: Instant,
    pub(super) next_early: Option<Instant>,
    /// The try that an MRA last answered, and the end of the time that it asked for.
    pub(super) mra: Option<(u8, Instant)>,
}

impl Unanswered {
    /// After this, a request has long left the peer's receive queue, answered or not. Giving up its
    /// place then keeps one stalled listener from blocking the others on its host.
    pub(super) const HOLD: Duration = Duration::from_millis(500);

    pub(super) fn new(now: Instant, outgoing: Outgoing, peer: PeerId, deadline: Instant) -> Self {
        Self {
            outgoing,
            peer,
            since: now,
            deadline,
            place: WindowSlot::None,
            schedule: outgoing.schedule,
            tries: 0,
            early_repeats: 0,
            hurried_try: None,
            copies: 0,
            first_sent: now,
            last_sent: now,
            first_serial: Serial::default(),
            serial: Serial::default(),
            holds_until: now,
            next_try: deadline,
            next_early: None,
            mra: None,
        }
    }

    /// A REP answers the peer, so it neither takes a place in a window nor waits behind requests.
    pub(super) fn is_request(&self) -> bool {
        self.outgoing.kind != MessageKind::Rep
    }

    /// We never give up before the time that the REQ or an MRA has named.
    pub(super) fn promised_until(&self) -> Instant {
        let by_req = self.first_sent + self.outgoing.schedule.total();
        self.mra.map_or(by_req, |(_, asked_for)| by_req.max(asked_for))
    }

    /// Takes note of one more transmission.
    pub(super) fn copy(&mut self, now: Instant, serial: Serial) -> Transmit {
        let mut transmit = Transmit::new(self.outgoing.to, self.outgoing.mad);
        transmit.is_repeat = self.copies > 0;
        if !transmit.is_repeat {
            (self.first_sent, self.first_serial) = (now, serial);
            self.holds_until = now + Self::HOLD;
        }
        (self.copies, self.serial) = (self.copies.saturating_add(1), serial);
        self.last_sent = now;
        transmit
    }

    pub(super) fn holds_place_until(&self) -> Option<Instant> {
        let is_in_window =
            matches!(self.place, WindowSlot::InPeerWindow | WindowSlot::InBothWindows);
        is_in_window.then_some(self.holds_until)
    }

    pub(super) fn next_timer(&self) -> Instant {
        let others = [self.next_early, self.holds_place_until()];
        others.into_iter().flatten().fold(self.deadline.min(self.next_try), Instant::min)
    }

    /// A peer that is there answers the repeat of a REQ or a REP, if only with an MRA. For the other
    /// messages, the one sign of a loss is an answer within the `usual` time of the last copy.
    pub(super) fn how_answered(&self, now: Instant, usual: Duration) -> Answered {
        let gets_mra = matches!(self.outgoing.kind, MessageKind::Req | MessageKind::Rep);
        match (self.mra, self.copies) {
            (Some(_), _) => Answered::AfterMra,
            (None, 1) => Answered::AtOnce(now - self.first_sent),
            _ if gets_mra || now - self.last_sent <= usual => Answered::AfterLoss,
            _ => Answered::Slowly,
        }
    }

    pub(super) fn silence(&self, now: Instant) -> Silence {
        Silence {
            message: self.outgoing.kind,
            tries: self.copies,
            waited: now - self.since,
            by_deadline: self.deadline <= now,
            acknowledged: self.mra.is_some(),
        }
    }

    pub(super) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        let Self { outgoing, peer, place, tries, early_repeats, copies, serial, .. } = self;
        (outgoing, peer, place, tries, early_repeats, copies, serial).hash(state);
        (self.deadline - now, self.next_try - now, now - self.first_sent).hash(state);
        (
            now - self.last_sent,
            self.schedule,
            self.hurried_try,
            self.first_serial,
            self.holds_until - now,
        )
            .hash(state);
        (self.next_early.map(|at| at - now), self.mra.map(|(of, at)| (of, at - now))).hash(state);
    }
}
