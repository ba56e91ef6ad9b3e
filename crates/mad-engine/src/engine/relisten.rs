//! REQs that come just before a program listens again.
//!
//! Programs such as perftest close their listener, tell the peer to go ahead, and only then listen
//! on the same port again. In the kernel that takes microseconds, and they mostly win the race.
//! Through a daemon they would often lose it.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::cm::Message;
use mad_wire::{Mad, ServiceId};

use super::Engine;

/// How long after its listener has closed a service is expected back.
const EXPECTED_FOR: Duration = Duration::from_secs(10);
/// The most services expected, and the most REQs that wait. Others are rejected at once.
const MAX: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct EarlyRequests {
    grace: Duration,
    expected_until: HashMap<ServiceId, Instant>,
    waiting: VecDeque<(Instant, ServiceId, Address, Mad)>,
}

impl EarlyRequests {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, ..Self::default() }
    }

    pub(super) fn expect_back(&mut self, now: Instant, service: ServiceId) {
        if self.expected_until.len() == MAX {
            self.expected_until.retain(|_, until| now < *until);
        }
        if self.grace > Duration::ZERO && self.expected_until.len() < MAX {
            self.expected_until.insert(service, now + EXPECTED_FOR);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|&(deadline, ..)| deadline)
    }
}

impl Engine {
    /// Hands a MAD to the CM, now or once its listener is back.
    pub(super) fn on_cm_mad(&mut self, from: &Address, mad: &Mad) {
        if let Some(Message::Req(req)) = Message::view(mad)
            && let service = req.service_id()
            && self.early.expected_until.get(&service).is_some_and(|&until| self.now < until)
            && self.early.waiting.len() < MAX
            && !self.cm.is_served(service)
        {
            return self.early.waiting.push_back((
                self.now + self.early.grace,
                service,
                *from,
                *mad,
            ));
        }
        self.cm.handle_mad(self.now, from, mad);
    }

    /// Hands over the REQs whose listener has come, or whose time is up.
    pub(super) fn release_early_requests(&mut self) {
        let (cm, now) = (&mut self.cm, self.now);
        self.early.waiting.retain(|(deadline, service, from, mad)| {
            let waits = now < *deadline && !cm.is_served(*service);
            if !waits {
                cm.handle_mad(now, from, mad);
            }
            waits
        });
    }

    pub(super) fn on_new_listener(&mut self) {
        if !self.early.waiting.is_empty() {
            self.call(Self::release_early_requests);
        }
    }
}
