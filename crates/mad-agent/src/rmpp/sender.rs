//! Sending one message in segments.
//!
//! Linux keeps segments that come out of order, and reports no gap. Only a segment that it has
//! acknowledged before draws an early ACK. So after a timeout, two are repeated: the first
//! unacknowledged one fills the gap, and the one before it draws the ACK that shows the next gap.
//! Repeating the window would swamp a peer that was merely slow.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Mad;
use mad_wire::rmpp::{RmppHeader, RmppStatus};

use super::{Clock, class_header_size, packet};
use crate::event::Outbox;
use crate::{Address, Instant, Limits, TransactionId, Transmit};

/// Linux acknowledges only a full window, however large. So all of a window must be sent, but
/// with a pause after each burst.
const BURST: u32 = 64;
const PAUSE: Duration = Duration::from_millis(1);
const MAX_ACK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct Sender {
    pub(super) owner: Option<TransactionId>,
    pub(super) to: Address,
    pub(super) head: Mad,
    pub(super) body: Arc<Vec<u8>>,
    pub(super) clock: Clock,
    /// Set in a request that has a response.
    pub(crate) response_timeout: Option<Duration>,
    count: u32,
    acked: u32,
    window_last: u32,
    highest_sent: u32,
    /// The highest segment sent before the last timeout. An ACK of less shows another gap.
    suspect_until: u32,
    /// The segments of the last repair.
    repaired: Range<u32>,
    /// Since the last progress.
    timeouts: u32,
    /// Whether the segment after `acked` was repeated.
    has_repeated: bool,
}

impl Sender {
    pub(crate) fn new(
        now: Instant,
        owner: Option<TransactionId>,
        to: Address,
        head: Mad,
        body: Arc<Vec<u8>>,
    ) -> Self {
        Self {
            count: body.len().div_ceil(head.header.class().data_size()).max(1) as u32,
            owner,
            to,
            head,
            body,
            clock: Clock::start(now),
            response_timeout: None,
            acked: 0,
            window_last: 1,
            highest_sent: 0,
            suspect_until: 0,
            repaired: 0..0,
            timeouts: 0,
            has_repeated: false,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.acked == self.count
    }

    pub(super) fn has_begun(&self) -> bool {
        self.acked > 0
    }

    fn has_unsent(&self) -> bool {
        self.highest_sent < self.window_last.min(self.count)
    }

    /// Sends what the window allows, and says when [`Self::wake`] is due.
    pub(super) fn pump(&mut self, now: Instant, limits: &Limits, out: &mut Outbox) -> Instant {
        for _ in 0..BURST {
            if self.has_unsent() {
                self.send_segment(self.highest_sent + 1, out);
            }
        }
        let first_wait = limits.ack_timeout.max(PAUSE);
        let backed_off = first_wait.saturating_mul(1 << self.timeouts.min(16));
        let wait = backed_off.min(MAX_ACK_TIMEOUT.max(first_wait));
        (now + if self.has_unsent() { PAUSE } else { wait }).min(self.clock.expiry(limits))
    }

    /// Begins a repair, unless this was only a pause.
    pub(super) fn wake(&mut self, out: &mut Outbox) {
        if !self.has_unsent() {
            self.timeouts += 1;
            self.suspect_until = self.highest_sent;
            self.repair(1, out);
        }
    }

    /// Repeats up to `length` segments from the first unacknowledged one, and draws an ACK.
    fn repair(&mut self, length: u32, out: &mut Outbox) {
        // If the window is shut, a duplicate draws the ACK that opens it.
        let first = (self.acked + 1).min(self.highest_sent);
        let last = (self.acked + length).min(self.highest_sent);
        (first..=last).for_each(|number| self.send_segment(number, out));
        if last < self.highest_sent {
            self.send_segment(self.acked.max(1), out);
        }
        (self.repaired, self.has_repeated) = (first..last + 1, true);
    }

    /// Takes an ACK, and says whether it was news.
    pub(super) fn handle_ack(
        &mut self,
        now: Instant,
        ack: &RmppHeader,
        out: &mut Outbox,
    ) -> Result<bool, RmppStatus> {
        let (number, window_last) = (ack.segment_number(), ack.window_last());
        if number > self.highest_sent {
            return Err(RmppStatus::SEGMENT_TOO_BIG);
        } else if number == self.count {
            self.turn_around(out);
        }
        if number < self.acked || self.is_done() {
            return Ok(false);
        }
        let is_news = number > self.acked || window_last > self.window_last;
        self.window_last = self.window_last.max(window_last);
        if number > self.acked {
            (self.acked, self.timeouts, self.has_repeated) = (number, 0, false);
            self.clock.progressed = now;
            if number < self.suspect_until {
                // A gap that outlasts a repair is a long one, or the peer keeps nothing out of order.
                let is_long = number + 1 == self.repaired.end;
                let length = if is_long { 2 * self.repaired.len() as u32 } else { 1 };
                self.repair(length.min(BURST), out);
            }
        } else if !is_news && !self.has_repeated && (1..self.highest_sent).contains(&number) {
            // The same ACK again: the receiver has seen a gap.
            self.has_repeated = true;
            self.send_segment(number + 1, out);
        }
        Ok(is_news)
    }

    fn send_segment(&mut self, number: u32, out: &mut Outbox) {
        let class = self.head.header.class();
        let rest = &self.body[(number - 1) as usize * class.data_size()..];
        let data = &rest[..rest.len().min(class.data_size())];
        let is_last = number == self.count;
        let length = match number {
            1 => self.body.len() + self.count as usize * class_header_size(class),
            _ if is_last => data.len() + class_header_size(class),
            _ => 0,
        };
        let mut mad = packet(&self.head, RmppHeader::data(number, is_last, length as u32));
        mad.payload_mut()[..data.len()].copy_from_slice(data);

        // Linux lets a response without RMPP through only while a send waits for it, and each ACK
        // uses up one such send. So every segment near the end waits, to pay for the ACK that it
        // may draw, and one packet that draws none waits for the response.
        if is_last {
            self.turn_around(out);
        }
        let response_timeout = self.response_timeout.filter(|_| self.count - number < BURST);
        let is_repeat = number <= self.highest_sent;
        out.transmits.push_back(Transmit { to: self.to, mad, response_timeout, is_repeat });
        self.highest_sent = self.highest_sent.max(number);
    }

    /// Sends the ACK of segment 0 that invites the response. Linux ignores an early one.
    fn turn_around(&self, out: &mut Outbox) {
        if let response_timeout @ Some(_) = self.response_timeout {
            let invitation = Transmit::new(self.to, packet(&self.head, RmppHeader::ack(0, 1)));
            out.transmits.push_back(Transmit { response_timeout, ..invitation });
        }
    }
}
