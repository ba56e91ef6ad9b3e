//! Reports that wait for their response.
//!
//! A real SA repeats a Report under the same TID, by which a subscriber knows it for a repeat. A
//! dispatcher would give each try a TID of its own.

use std::collections::VecDeque;
use std::time::Duration;

use mad_agent::{Address, Instant, Transmit};
use mad_wire::sa::Report;
use mad_wire::{Attribute, Mad, Method, NoticeWithGid};

const INTERVAL: Duration = Duration::from_secs(1);
/// Less than the interval, since umad refuses a TID that is still in flight.
const WELCOME: Duration = Duration::from_millis(999);
const TRIES: u8 = 4;
/// More are lost.
const MAX_UNANSWERED: usize = 65_536;

#[derive(Default)]
pub(super) struct Reports {
    /// Each with the time of its next try and the tries so far, the earliest first.
    unanswered: VecDeque<(Instant, u8, Transmit)>,
    last_tid: u32,
}

impl Reports {
    pub(super) fn add(&mut self, now: Instant, to: Address, event: NoticeWithGid) {
        if self.unanswered.len() < MAX_UNANSWERED {
            let mut transmit = Transmit::new(to, Report::from(event).to_mad(Method::REPORT, 0));
            self.last_tid = self.last_tid.wrapping_add(1);
            transmit.mad.header.set_tid_low(self.last_tid);
            transmit.response_timeout = Some(WELCOME);
            let place = self.unanswered.partition_point(|&(due, ..)| due <= now);
            self.unanswered.insert(place, (now, 0, transmit));
        }
    }

    pub(super) fn handle_response(&mut self, response: &Mad) {
        let tid = response.header.tid_low();
        self.unanswered.retain(|(.., report)| report.mad.header.tid_low() != tid);
    }

    pub(super) fn poll_transmit(&mut self, now: Instant) -> Option<Transmit> {
        let (_, tries, mut transmit) = self.unanswered.pop_front_if(|(due, ..)| *due <= now)?;
        transmit.is_repeat = tries > 0;
        if tries + 1 < TRIES {
            self.unanswered.push_back((now + INTERVAL, tries + 1, transmit));
        }
        Some(transmit)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.unanswered.front().map(|&(due, ..)| due)
    }
}
