//! Listening, and deciding on requests.

use std::mem;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::Waker;

use madstack::{Incoming, IncomingLookup, Listener, LookupListener, Pending, RejReason};
use madstack_verbs::Side;

use super::id::{Accepting, Step, ready};
use super::{Channel, Detail, Event, EventKind, Id, Kind, Parameters, State};
use crate::errors::{Errno, Result, debug, errno_of, require};

/// Linux's default for `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: usize = 1024;

#[derive(Debug)]
pub(crate) enum Request {
    Connection(Incoming),
    Lookup(IncomingLookup),
}

#[derive(Debug)]
pub(super) struct Listening {
    source: Source,
    next: Option<Pending<madstack::Result<Request>>>,
    /// How many more requests the channel may hold. The others wait in the stack.
    room: usize,
}

#[derive(Debug)]
enum Source {
    Connections(Listener),
    Lookups(LookupListener),
}

impl Id {
    /// Gives a request that the program has taken from this listener an ID of its own.
    pub(crate) fn adopt(self: &Arc<Self>, request: Request, channel: &Arc<Channel>) -> Arc<Self> {
        let (host, space, kind) = self.with(|it| (Arc::clone(&it.host), it.space, it.kind));
        let child = Self::new(&host, channel, space, kind);
        child.with(|child| {
            let ip = match &request {
                Request::Connection(incoming) => {
                    child.ends.follow(incoming.request().path);
                    incoming.request().ip
                }
                Request::Lookup(lookup) => {
                    child.ends.face(&lookup.request().from, &child.host.stack().ports());
                    lookup.request().ip
                }
            };
            (child.ends.local, child.ends.remote) = ip.map(|ip| (ip.local, ip.remote)).unzip();
            child.note_interface();
            child.step = match request {
                Request::Connection(incoming) => Step::Requested(incoming),
                Request::Lookup(lookup) => Step::Asked(lookup),
            };
        });
        child
    }
}

impl State {
    pub(crate) fn listen(&mut self, backlog: i32) -> Result {
        if let Step::Idle = self.step {
            self.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        require(matches!(self.step, Step::Bound))?;
        let binding = self.binding.take().ok_or(Errno::EINVAL)?;
        // The stack's backlog counts until a request is decided, and Linux's only until it is taken.
        let source = match self.kind {
            Kind::Connected(_) => {
                binding.listen(Listener::DEFAULT_BACKLOG).map(Source::Connections)
            }
            Kind::Datagram => {
                binding.listen_for_lookups(Listener::DEFAULT_BACKLOG).map(Source::Lookups)
            }
        };
        let source = source.map_err(|returned| {
            // The refusal has freed the port, and the program may try again.
            drop(returned.handle);
            let _ = self.rebind();
            errno_of(&returned.error)
        })?;
        // The program may now tell a peer to connect, so the daemon must be ready for it.
        self.host.stack().sync();
        self.ends.local.iter().for_each(|local| debug(format_args!("listening on {local}")));
        let room = usize::try_from(backlog).ok().filter(|room| (1..MAX_BACKLOG).contains(room));
        self.step =
            Step::Listening(Listening { source, next: None, room: room.unwrap_or(MAX_BACKLOG) });
        Ok(())
    }

    /// The program has taken a request from the channel.
    pub(crate) fn make_room(&mut self) {
        if let Step::Listening(listening) = &mut self.step {
            listening.room += 1;
        }
    }

    pub(super) fn poll_listening(&mut self, waker: &Waker) -> Option<Event> {
        let Step::Listening(Listening { source, next, room: room @ 1.. }) = &mut self.step else {
            return None;
        };
        let stack = &self.host.stack();
        loop {
            let waiting = next.get_or_insert_with(|| match source {
                Source::Connections(listener) => {
                    let next = listener.next();
                    stack.pending(async { next.await.map(Request::Connection) })
                }
                Source::Lookups(listener) => {
                    let next = listener.next();
                    stack.pending(async { next.await.map(Request::Lookup) })
                }
            });
            let request = ready(waiting, waker)?;
            *next = None;
            match request {
                // Dropping it sends the REJ that Linux sends.
                Ok(Request::Connection(incoming))
                    if Kind::Connected(incoming.request().transport) != self.kind => {}
                Ok(request) => {
                    *room -= 1;
                    return Some(Event::new(EventKind::ConnectRequest, Detail::Request(request)));
                }
                Err(error) => {
                    self.step = Step::Over;
                    return Some(Event::failure(EventKind::DeviceRemoval, errno_of(&error)));
                }
            }
        }
    }

    pub(crate) fn accept(&mut self, Parameters { mut offer, .. }: Parameters) -> Result {
        offer.has_exact_depths = true;
        let outcome;
        (self.step, outcome) = match mem::take(&mut self.step) {
            Step::Requested(incoming) => {
                let (agreed, notifier) = (incoming.qp_attributes(&offer), incoming.notifier());
                match incoming.accept(offer) {
                    Ok(mut connection) => match ready(&mut connection, Waker::noop()) {
                        // The requester has given up, of which Linux tells only in this way.
                        Some(Err(_)) => (Step::Over, Err(Errno::EINVAL)),
                        early => {
                            let connection = match early {
                                Some(early) => self.host.stack().pending(async { early }),
                                None => connection,
                            };
                            let accepting =
                                Accepting { connection, agreed, notifier, is_leaving: false };
                            (Step::Accepting(Box::new(accepting)), Ok(()))
                        }
                    },
                    // As in Linux, an accept that fails rejects.
                    Err(returned) => (Step::Over, Err(errno_of(&returned.error))),
                }
            }
            Step::Asked(lookup) => {
                let answered = self.qkey().and_then(|qkey| {
                    let answered = lookup.answer(offer.qpn, qkey, &offer.private_data);
                    answered.map_err(|returned| errno_of(&returned.error))
                });
                (Step::Over, answered)
            }
            other => (other, Err(Errno::EINVAL)),
        };
        outcome
    }

    pub(super) fn poll_accepting(&mut self, waker: &Waker) -> Option<Event> {
        let Step::Accepting(accepting) = &mut self.step else { return None };
        let (outcome, is_leaving) =
            (ready(&mut accepting.connection, waker)?, accepting.is_leaving);
        match outcome {
            Ok(connection) => {
                self.step = Step::established(connection, Side::Listener);
                if is_leaving {
                    self.leave();
                }
                Some(Event::plain(EventKind::Established))
            }
            Err(error) => {
                self.step = Step::Over;
                Some(Event::of_failed_handshake(&error))
            }
        }
    }

    pub(crate) fn reject(&mut self, reason: RejReason, private_data: &[u8]) -> Result {
        // Each failure is private data that is too long, after which the program may try again.
        let kept = match mem::take(&mut self.step) {
            Step::Requested(incoming) => {
                incoming.reject(reason, private_data).map_err(|back| Step::Requested(back.handle))
            }
            Step::Asked(lookup) => {
                lookup.refuse(private_data).map_err(|back| Step::Asked(back.handle))
            }
            Step::Replied { reply, closed } => (reply.reject(reason, private_data))
                .map_err(|back| Step::Replied { reply: back.handle, closed }),
            Step::Accepting(accepting) => {
                let rejected = accepting.notifier.reject(reason, private_data);
                rejected.or(Err(Step::Accepting(accepting)))
            }
            Step::Connecting { .. } => Ok(()),
            other => Err(other),
        };
        kept.map_err(|step| {
            self.step = step;
            Errno::EINVAL
        })
    }
}
