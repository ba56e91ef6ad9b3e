//! Asking for a connection, or for a datagram service.

use std::mem;
use std::task::Waker;

use madstack::{Connect, GidKind, Lookup, RejReason, Service, Target};
use madstack_verbs::Side;

use super::host::stands_for_any;
use super::id::{Step, ready};
use super::{Datagrams, Detail, Event, EventKind, Kind, Parameters, State};
use crate::errors::{Errno, Result, require};

impl State {
    pub(crate) fn connect(&mut self, parameters: Parameters) -> Result {
        require(matches!(self.step, Step::RouteResolved))?;
        let (target, stack) = (self.target().ok_or(Errno::EINVAL)?, &self.host.stack());
        self.step = match self.kind {
            Kind::Connected(transport) => {
                let mut request = Connect::new(parameters.offer);
                (request.transport, request.retry_count) = (transport, parameters.retry_count);
                require(request.check(target.service()).is_ok())?;
                let serves_reads = request.offer.responder_resources > 0;
                Step::Connecting { reply: stack.connect(target, request), serves_reads }
            }
            Kind::Datagram => {
                let mut lookup = Lookup::default();
                lookup.private_data = parameters.offer.private_data;
                require(lookup.check(target.service()).is_ok())?;
                Step::LookingUp(stack.lookup(target, lookup))
            }
        };
        Ok(())
    }

    fn target(&self) -> Option<Target> {
        let (local, mut remote, path) = (self.ends.local?, self.ends.remote?, self.ends.path?);
        // On RoCE a listener takes only requests that name one of the port's addresses.
        if stands_for_any(remote) && path.local_gid.kind != GidKind::InfiniBand {
            remote.set_ip(local.ip());
        }
        Some(Target::path(path, Service::Ip(self.space, remote)).with_source(local))
    }

    pub(super) fn poll_active(&mut self, waker: &Waker) -> Option<Event> {
        let (step, event) = match &mut self.step {
            Step::Connecting { reply, .. } => match ready(reply, waker)? {
                Ok(reply) => {
                    let detail = Detail::Reply(reply.remote().clone());
                    let event = Event::new(EventKind::ConnectResponse, detail);
                    (Step::Replied { closed: reply.closed(), reply }, event)
                }
                Err(error) => (Step::Over, Event::of_failed_handshake(&error)),
            },
            Step::Replied { closed, .. } => {
                let silence = Event::failure(EventKind::Unreachable, Errno::ETIMEDOUT);
                (Step::Over, Event::of_refusal(&ready(closed, waker)?).unwrap_or(silence))
            }
            Step::LookingUp(found) => match ready(found, waker)? {
                Ok(found) => {
                    let (address, qpn, qkey) = (found.address, found.qpn, found.qkey);
                    let rate = self.ends.path.map(|path| path.rate).unwrap_or_default();
                    let to = Datagrams { address, rate, qpn, qkey };
                    let detail = Detail::Found(to, found.private_data);
                    (Step::Over, Event::new(EventKind::Established, detail))
                }
                Err(error) => (Step::Over, Event::of_failed_handshake(&error)),
            },
            _ => return None,
        };
        self.step = step;
        Some(event)
    }

    /// Sends the RTU.
    pub(crate) fn establish(&mut self) -> Result {
        match mem::take(&mut self.step) {
            Step::Replied { reply, closed } => match reply.establish(&[]) {
                Ok(connection) => self.step = Step::established(connection, Side::Requester),
                Err(returned) => self.step = Step::Replied { reply: returned.handle, closed },
            },
            other => {
                self.step = other;
                return Err(Errno::EINVAL);
            }
        }
        require(matches!(self.step, Step::Established { .. }))
    }

    /// Refuses a reply whose queue pair could not be readied. No event follows.
    pub(crate) fn give_up(&mut self) {
        // With no private data, a reject cannot fail.
        let _ = self.reject(RejReason::CONSUMER, &[]);
        self.step = Step::Over;
        self.withdraw(|event| matches!(event.kind, EventKind::Rejected | EventKind::Disconnected));
    }
}
