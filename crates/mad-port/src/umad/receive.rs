//! The way in.

use mad_agent::{Instant, Port};
use mad_stats::DropReason;
use mad_wire::{Mad, PortId};
use umad_sys::{Header, Readiness};

use super::device::is_removal;
use super::ports::Depth;
use super::reactor::Token;
use super::{UmadTransport, packet};
use crate::Input;

impl UmadTransport {
    pub(super) fn next_input(&mut self, now: Instant) -> Option<Input> {
        self.note_ready(now);
        self.ports.handle_timeout(now);
        if let Some((waiters, has_answered)) = self.network.handle_timeout(now) {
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

    fn note_ready(&mut self, now: Instant) {
        for (token, readiness) in self.reactor.take_ready() {
            if token == Token::NETLINK {
                for waiters in self.network.handle_changes(now, &mut self.ports) {
                    self.finish_waiting(now, waiters, true);
                }
            } else if readiness == Readiness::Gone {
                self.ports.remove_device(token);
            } else if !self.readable.contains(&token) {
                self.readable.push_back(token);
            }
        }
    }

    fn read(&mut self, now: Instant) -> Option<Input> {
        while let Some(token) = self.readable.pop_front() {
            let Some((port, device)) = self.ports.device(token) else { continue };
            match device.read() {
                Ok(None) => {}
                Ok(Some((header, mad))) => {
                    self.readable.push_back(token);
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
        let at_index =
            |port: &Port| port.gids.iter().find(|e| e.index == header.gid_index).copied();
        let local =
            (header.grh_present != 0).then(|| self.ports.gid(now, id, Depth::Whole, at_index));
        match (self.ports.get(id), local) {
            (Err(_), _) | (_, Some(None)) => Input::Dropped(id, DropReason::UnknownGid),
            (Ok(found), local) => {
                Input::Received(packet::sender(&found.port, header, &mad, local.flatten()), mad)
            }
        }
    }
}
