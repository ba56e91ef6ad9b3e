//! Keeping up with each port's state, LIDs and P_Keys.
//!
//! umad tells of no change, and each read can take milliseconds of the firmware's time. So they are
//! read seldom while nobody needs them, and on a short-lived thread that holds up no MAD.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::Receiver;
use mad_agent::{Instant, PortState};
use mad_wire::PortId;

use super::{DEBOUNCE, Ports};
use crate::Scheduler;
use crate::umad::sysfs::{Found, Status};

/// The time between two reads while the status matters, and while it does not.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// A P_Key table is long, so it is read only this often, and only while the status matters.
const PKEY_INTERVAL: Duration = Duration::from_secs(30);

type Statuses = Vec<(PortId, Option<Status>)>;

#[derive(Debug, Default)]
pub(super) struct StatusReads {
    thread: Option<(JoinHandle<()>, Receiver<Statuses>)>,
    /// When the latest read began, and the latest whose result we have.
    began: Instant,
    taken: Instant,
    pkeys_read: Instant,
    /// Whether a later read has overtaken that of the thread.
    is_overtaken: bool,
    next_recheck: Instant,
}

impl StatusReads {
    /// Waits for the thread, if there is one.
    pub(in crate::umad) fn join(&mut self) -> Option<Statuses> {
        let (thread, result) = self.thread.take()?;
        thread.join().ok().and(result.try_recv().ok())
    }
}

impl Drop for StatusReads {
    fn drop(&mut self) {
        self.join();
    }
}

impl Ports {
    /// Notes that the status matters now, and says whether what we have of it is recent.
    pub(in crate::umad) fn need_status(&mut self, now: Instant) -> bool {
        if now - self.status.began >= BUSY_INTERVAL {
            self.begin_status_read(now, now - self.status.pkeys_read >= PKEY_INTERVAL);
        }
        self.reactor.is_preloaded() || now - self.status.taken < 2 * BUSY_INTERVAL
    }

    pub(super) fn read_status_if_due(&mut self, now: Instant, is_expected_to_change: bool) {
        if is_expected_to_change || now - self.status.began >= IDLE_INTERVAL {
            self.begin_status_read(now, false);
        }
    }

    fn begin_status_read(&mut self, now: Instant, with_pkeys: bool) {
        if self.status.thread.is_some() || self.reactor.is_preloaded() {
            return;
        }
        let ports: Vec<Found> = self.iter().map(|port| port.found.clone()).collect();
        let (reactor, (sender, result)) = (self.reactor.clone(), crossbeam_channel::bounded(1));
        let read = move || {
            let statuses = ports.iter().map(|it| (it.port.id, it.read_status(with_pkeys)));
            if sender.send(statuses.collect()).is_ok() {
                reactor.wake();
            }
        };
        // With no room for a thread, the next read tries again.
        let thread = thread::Builder::new().name("madstack-sysfs".into()).spawn(read);
        self.status.thread = thread.ok().map(|thread| (thread, result));
        (self.status.began, self.status.is_overtaken) = (now, false);
        if with_pkeys {
            self.status.pkeys_read = now;
        }
    }

    /// Takes in what the thread has read, if it has finished.
    pub(super) fn take_status(&mut self) {
        if self.status.thread.as_ref().is_some_and(|(_, result)| !result.is_empty()) {
            self.wait_for_status();
        }
    }

    pub(in crate::umad) fn wait_for_status(&mut self) {
        if let Some(statuses) = self.status.join().filter(|_| !self.status.is_overtaken) {
            self.status.taken = self.status.began;
            self.set_statuses(statuses);
        }
    }

    /// Reads a port's status here and now, since work is about to fail for its state or its P_Keys.
    pub(in crate::umad) fn recheck(&mut self, now: Instant, id: PortId) {
        let may_read = now >= self.status.next_recheck && !self.reactor.is_preloaded();
        let Some(found) = self.get(id).ok().filter(|_| may_read) else { return };
        let is_active = found.port.state == PortState::Active;
        let status = found.read_status(is_active);
        if self.set_statuses(vec![(id, status)]) {
            self.status.is_overtaken = true;
        } else {
            self.status.next_recheck = now + if is_active { BUSY_INTERVAL } else { DEBOUNCE };
        }
    }

    /// Says whether any has changed.
    fn set_statuses(&mut self, statuses: Statuses) -> bool {
        let mut has_changed = false;
        for (id, status) in statuses {
            for port in self.all.iter_mut().filter(|port| port.found.port.id == id) {
                has_changed |= port.found.status != status;
                port.found.status.clone_from(&status);
            }
        }
        if has_changed {
            self.scan();
        }
        has_changed
    }
}
