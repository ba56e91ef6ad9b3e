//! The way in.

use std::time::Duration;

use mad_agent::{Instant, Namespace};
use mad_stats::DropReason;
use mad_wire::{Gid, Mad, PortId};
use umad_sys::{Header, Readiness};

use super::device::is_removal;
use super::sysfs::Found;
use super::{UmadTransport, packet};
use crate::Input;

/// Whether to read again after a MAD. While they come one by one, that read would only find the
/// queue empty, and if it is wrong the next wait ends at once.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The MADs read since the queue was last found empty, or taken to be.
    in_a_row: u32,
    /// How many more are taken to be alone, before we look again.
    lone: u8,
    last_read: Instant,
}

impl Pace {
    /// We may have been held up, and timers must not fire before the answers that came meanwhile
    /// are read. It is well below the CM's shortest wait.
    const LONG_PAUSE: Duration = Duration::from_millis(10);

    fn expects_another(&mut self, now: Instant) -> bool {
        if now - std::mem::replace(&mut self.last_read, now) > Self::LONG_PAUSE {
            self.lone = 0;
        }
        let is_lone = self.lone > 0;
        self.lone -= u8::from(is_lone);
        self.in_a_row = if is_lone { 0 } else { self.in_a_row.saturating_add(1) };
        !is_lone
    }

    fn found_none(&mut self) {
        self.lone = if std::mem::take(&mut self.in_a_row) == 1 { 7 } else { 0 };
    }
}

impl UmadTransport {
    pub(super) fn next_input(&mut self, now: Instant) -> Option<Input> {
        self.note_ready(now);
        self.ports.handle_timeout(now);
        if let Some((waiters, has_answered)) = self.network.handle_timeout(now, &self.ports) {
            self.finish_waiting(now, waiters, has_answered);
        }
        if let Some(input) = self.pop_input().or_else(|| self.unpark_for_ibsim(now)) {
            return Some(input);
        }
        let input = self.read(now);
        self.inputs.extend(input);
        self.pop_input()
    }

    /// A change of a port goes first, since a MAD may have come to a GID that is new.
    fn pop_input(&mut self) -> Option<Input> {
        self.ports.news.pop_front().or_else(|| self.inputs.pop_front())
    }

    pub(super) fn note_ready(&mut self, now: Instant) {
        while let Some((token, readiness)) = self.reactor.pop_ready() {
            if let Some(namespace) = token.namespace() {
                self.take_changes(now, namespace);
            } else if readiness == Readiness::Gone {
                self.ports.remove_device(token);
            } else if !self.readable.contains(&token) {
                self.readable.push_back(token);
            }
        }
    }

    pub(super) fn take_changes(&mut self, now: Instant, namespace: Namespace) {
        let (answered, events) = self.network.handle_changes(now, &mut self.ports, namespace);
        self.inputs.extend(events.into_iter().map(|event| Input::Host(namespace, event)));
        answered.into_iter().for_each(|waiters| self.finish_waiting(now, waiters, true));
    }

    fn read(&mut self, now: Instant) -> Option<Input> {
        while let Some(token) = self.readable.pop_front() {
            let Some((port, device)) = self.ports.device(token) else { continue };
            match device.read() {
                Ok(None) => self.pace.found_none(),
                Ok(Some((header, mad))) => {
                    // The preload's wait costs far more than its read.
                    if self.in_flight.is_some() || self.pace.expects_another(now) {
                        self.readable.push_back(token);
                    }
                    if !self.refuse_for_ibsim(port, &header, &mad) {
                        return Some(self.describe(now, port, &header, mad));
                    }
                }
                Err(error) => {
                    // The packet would stay at the head of the queue. The next check opens the
                    // port afresh, if it is still there.
                    if !is_removal(&error) {
                        tracing::warn!(%port, %error, "cannot read from the port");
                    }
                    self.ports.remove_device(token);
                }
            }
        }
        None
    }

    fn refuse_for_ibsim(&mut self, id: PortId, header: &Header, mad: &Mad) -> bool {
        if self.in_flight.is_some()
            && header.status == 0
            && let Ok((found, endpoint)) = self.ports.endpoint(id)
            && let Ok(agents) = endpoint.agents(found, mad.header.class().qpn())
        {
            return agents.refuse_if_unclaimed(header, mad);
        }
        false
    }

    fn describe(&mut self, now: Instant, id: PortId, header: &Header, mad: Mad) -> Input {
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.note_read(&mad.header);
        }
        if header.status != 0 {
            return Input::Undelivered(id, mad.header);
        }
        let at_index = |found: &Found| found.gids().find(|e| e.index == header.gid_index).copied();
        let local = (header.grh_present != 0).then(|| {
            let entry = self.ports.gid_at(now, id, header.gid_index)?;
            if entry.namespace != Namespace::UNKNOWN {
                return Some(entry);
            }
            self.network.note_heard(now, entry.gid, Gid(header.gid));
            // Its interface may have just come to a namespace that we know.
            self.ports.catch_up(now);
            at_index(self.ports.get(id).ok()?)
        });
        match (self.ports.get(id), local) {
            (Err(_), _) | (_, Some(None)) => Input::Dropped(id, DropReason::UnknownGid),
            (Ok(found), local) => {
                Input::Received(packet::sender(&found.port, header, &mad, local.flatten()), mad)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_pause_the_queue_is_read_until_it_is_empty() {
        let (mut pace, at) = (Pace::default(), |ms| Instant::ZERO + Duration::from_millis(ms));
        assert!(pace.expects_another(at(0)));
        pace.found_none();
        assert_eq!(
            [1, 2, 30, 30].map(|ms| pace.expects_another(at(ms))),
            [false, false, true, true]
        );
    }
}
