//! The requests in flight under ibsim's preload, which hangs if there are too many.

use std::collections::VecDeque;
use std::sync::Once;
use std::time::Duration;

use mad_agent::{Instant, Transmit};
use mad_wire::{Class, MadHeader};

use crate::Error;

const MAX_IN_FLIGHT: usize = 256;
const MAX_PARKED: usize = 65_536;
/// ibsim answers within microseconds or never, so a request is not counted for longer than this.
const PATIENCE: Duration = Duration::from_millis(250);

/// Without this, the only sign would be a timeout after more than a minute.
pub(super) fn warn_of_missing_mark() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!("ibsim will pass on no CM message to us; run both ends with SIM_SET_ISSM=1");
    });
}

#[derive(Debug, Default)]
pub(super) struct InFlight {
    /// The class and the lower TID half of each request, oldest first, and when to forget it.
    requests: VecDeque<(Class, u32, Instant)>,
    parked: VecDeque<Transmit>,
}

impl InFlight {
    /// Parks `transmit` if it must wait for its turn, and says whether it did.
    pub(super) fn park_if_full(&mut self, transmit: &Transmit) -> Result<bool, Error> {
        let has_room = self.requests.len() < MAX_IN_FLIGHT && self.parked.is_empty();
        if has_room || transmit.response_timeout.is_none() {
            return Ok(false);
        }
        if self.parked.len() >= MAX_PARKED {
            return Err(Error::Overloaded { limit: MAX_PARKED, what: "requests wait for ibsim" });
        }
        self.parked.push_back(*transmit);
        Ok(true)
    }

    pub(super) fn note_sent(&mut self, now: Instant, transmit: &Transmit) {
        let header = &transmit.mad.header;
        if transmit.response_timeout.is_some() {
            self.requests.push_back((header.class(), header.tid_low(), now + PATIENCE));
        }
    }

    /// Takes a response, or a request that has come back.
    pub(super) fn note_read(&mut self, header: &MadHeader) {
        let key = (header.class(), header.tid_low());
        if let Some(at) = self.requests.iter().position(|&(class, tid, _)| (class, tid) == key) {
            self.requests.remove(at);
        }
    }

    /// A parked request whose turn has come.
    pub(super) fn unpark(&mut self, now: Instant) -> Option<Transmit> {
        while self.requests.pop_front_if(|(.., expiry)| *expiry <= now).is_some() {}
        self.parked.pop_front_if(|_| self.requests.len() < MAX_IN_FLIGHT)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.parked.front().and(self.requests.front()).map(|&(.., expiry)| expiry)
    }
}
