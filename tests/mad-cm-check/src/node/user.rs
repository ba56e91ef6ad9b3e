//! The application: its calls, and what it makes of each event.

use std::fmt;
use std::time::Duration;

use mad_cm::{
    Confirmation, Connect, Error, Event, EventKind, Lookup, Offer, Route, Service, Timing,
};
use mad_wire::cm::{AprStatus, Message, RejReason};
use mad_wire::{CommId, Psn, QKey, Qpn};

use super::checks::Agreed;
use super::{Ask, Call, Input, Node, Numbering, QueuePair};
use crate::invariants::{Invariant, Stage, Terms, Verdict, stated_memory};

/// Names one end in private data, so that no check relies on the CM's own matching.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tag {
    pub(super) host: u8,
    serial: u16,
}

impl Tag {
    const fn to_bytes(self) -> [u8; 3] {
        let [high, low] = self.serial.to_be_bytes();
        [self.host, high, low]
    }

    const fn read(data: &[u8]) -> Self {
        Self { host: data[0], serial: u16::from_be_bytes([data[1], data[2]]) }
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", char::from(b'A'.wrapping_add(self.host)), self.serial)
    }
}

/// What the user knows of a handle.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Held {
    pub(super) tag: Tag,
    /// The other end, unless it is not known yet or a forged message has named it.
    pub(super) partner: Option<Tag>,
    pub(super) is_lookup: bool,
    pub(super) awaits_path: bool,
    /// It then no longer stands for its request, which may come again.
    pub(super) has_rep_failed: bool,
    peer: usize,
    offered: Option<(Qpn, (u8, u8))>,
}

impl Held {
    pub(super) fn offer(&self) -> Option<Offer> {
        let (qpn, depths) = self.offered?;
        let mut offer = Offer::new(qpn).private_data(self.tag.to_bytes());
        (offer.responder_resources, offer.initiator_depth) = depths;
        let [host, high, low] = self.tag.to_bytes();
        // Half leave the PSN to the CM.
        offer.starting_psn = (self.tag.serial % 2 == 1)
            .then(|| Psn::from_low_bits(u32::from_be_bytes([0, host + 1, high, low])));
        Some(offer)
    }
}

impl Node {
    fn new_handle(&self, peer: usize, is_lookup: bool) -> Held {
        let serial = self.spent.connections + self.spent.lookups + self.spent.arrivals;
        let tag = Tag { host: self.host as u8, serial };
        Held {
            tag,
            partner: None,
            is_lookup,
            awaits_path: false,
            has_rep_failed: false,
            peer,
            offered: None,
        }
    }

    fn hold(&mut self, id: CommId, held: Held) -> Verdict {
        self.held.insert(id, held);
        self.handles.opened(id)
    }

    fn with_queue_pair(&self, held: Held, queue_pair: QueuePair) -> (Held, Offer) {
        let first = 0x10_0000 * (self.host as u32 + 1);
        let is_free = |qpn: &Qpn| {
            self.held.values().all(|other| other.offered.is_none_or(|(used, _)| used != *qpn))
        };
        let qpn = match queue_pair.number {
            Numbering::Fresh => Qpn::from_low_bits(first + 0x1000 + u32::from(held.tag.serial)),
            Numbering::LowestFree => {
                (first..).map(Qpn::from_low_bits).find(is_free).expect("handles are few")
            }
            Numbering::Fixed => Qpn::from_low_bits(first),
        };
        let held = Held { offered: Some((qpn, queue_pair.depths)), ..held };
        (held, held.offer().expect("it has a queue pair now"))
    }

    fn target(&self, ask: &Ask) -> (Service, Route, Timing) {
        let path = self.fabric.path(self.host, ask.to, ask.way);
        let mut timing = Timing::default();
        (timing.timeout, timing.retries, timing.deadline) =
            (ask.timeout, ask.retries, ask.deadline);
        (self.fabric.service(path.remote_gid.to_ip(), ask.is_served), Route::new(path), timing)
    }

    pub(super) fn connect(&mut self, ask: &Ask) -> Verdict {
        let (held, offer) = self.with_queue_pair(self.new_handle(ask.to, false), ask.queue_pair);
        let (service, route, timing) = self.target(ask);
        let mut connect = Connect::new(offer);
        (connect.transport, connect.timing) = (ask.transport, timing);
        connect.alternate_path =
            ask.has_alternate.then(|| self.fabric.path(self.host, ask.to, ask.way + 1));
        let Ok(id) = self.cm.connect(self.now, service, &route, &connect) else { return Ok(()) };
        self.spent.connections += 1;
        self.hold(id, held)
    }

    pub(super) fn lookup(&mut self, ask: &Ask) -> Verdict {
        let held = self.new_handle(ask.to, true);
        let (service, route, timing) = self.target(ask);
        let mut lookup = Lookup::default();
        (lookup.private_data, lookup.timing) = (held.tag.to_bytes().into(), timing);
        let Ok(id) = self.cm.lookup(self.now, service, &route, &lookup) else { return Ok(()) };
        self.spent.lookups += 1;
        self.hold(id, held)
    }

    pub(super) fn call(&mut self, id: CommId, call: Call) -> Result<(), Error> {
        let (now, held) = (self.now, *self.held.get(&id).ok_or(Error::Ended)?);
        match call {
            Call::Accept(queue_pair) => {
                let (held, offer) = self.with_queue_pair(held, queue_pair);
                self.cm.accept(now, id, &offer)?;
                self.held.insert(id, held);
            }
            Call::Establish => self.cm.establish(now, id, &[])?,
            Call::NotifyEstablished => self.cm.notify_established(now, id),
            Call::Reject => self.cm.reject(now, id, RejReason::CONSUMER, &[])?,
            Call::Disconnect(deadline) => self.cm.disconnect(now, id, &[], deadline)?,
            Call::Abandon => self.cm.abandon(now, id),
            Call::LoadPath { way, sl } => {
                let mut path = self.fabric.path(self.host, held.peer, way);
                path.sl = sl;
                self.cm.load_path(now, id, &path, &[])?;
                self.spent.paths += 1;
                self.held.insert(id, Held { awaits_path: true, ..held });
            }
            Call::AcceptPath => self.cm.answer_path(id, AprStatus::SUCCESS, &[])?,
            Call::RefusePath => self.cm.answer_path(id, AprStatus::UNSUPPORTED, &[])?,
            Call::NotifyMigrated => self.cm.notify_migrated(id),
            Call::AnswerLookup => {
                self.cm.answer_lookup(now, id, (Qpn::from_low_bits(2), QKey(1)), &[])?;
            }
            Call::RefuseLookup => self.cm.refuse_lookup(now, id, &[])?,
        }
        Ok(())
    }

    pub(super) fn take_event(&mut self, event: &Event, cause: &Input) -> Verdict {
        let (id, is_honest) = (event.id, !matches!(cause, Input::Forged(..)));
        let named = |data: &[u8]| is_honest.then(|| Tag::read(data));
        match &event.kind {
            EventKind::Requested(request) => {
                self.arrive(id, named(&request.remote.private_data), false, cause)
            }
            EventKind::LookupRequested(request) => {
                self.arrive(id, named(&request.private_data), true, cause)
            }
            EventKind::Replied(remote) => {
                let partner = named(&remote.private_data);
                self.held.entry(id).and_modify(|held| held.partner = partner);
                self.handles.expect(id, "replied to", &[Some(Stage::Opening)])
            }
            EventKind::Established(by) => {
                self.handles.established(id)?;
                let Held { tag, partner, .. } = self.held[&id];
                let has_proof =
                    is_honest && matches!(by, Confirmation::RtuReceived(_) | Confirmation::Implied);
                let terms = self.terms(id)?;
                self.agreed.insert(tag, Agreed { partner, terms, has_proof });
                Ok(())
            }
            EventKind::PathProposed(_) => {
                self.handles.expect(id, "offered a path", &[Some(Stage::Established)])
            }
            EventKind::PathLoaded(_) => {
                self.handles.expect(id, "given a path", &[Some(Stage::Established)])?;
                let held = self.held.get_mut(&id);
                let was_awaited = held.is_some_and(|held| std::mem::take(&mut held.awaits_path));
                Invariant::OneFinalEvent.require(was_awaited, format_args!("{id} loads no path"))
            }
            EventKind::Closed(end) => {
                if let Some(held) = self.held.get_mut(&id)
                    && let Some(request) = held.partner
                {
                    held.has_rep_failed = self.arrivals.ended(request, end);
                }
                self.handles.closed(id)
            }
            EventKind::Found(_) => self.handles.closed(id),
            EventKind::Released => {
                self.held.remove(&id);
                self.handles.released(id)
            }
            other => unreachable!("{other:?} has no rule yet"),
        }
    }

    /// The terms that the CM gives an established handle now.
    pub(super) fn terms(&self, id: CommId) -> Verdict<Terms> {
        let both = self.held[&id].offer().zip(self.cm.qp_attributes(id).ok());
        Invariant::Agreement.require(both.is_some(), format_args!("{id} has no attributes"))?;
        Ok(both.map(|(offer, attributes)| Terms::new(&offer, &attributes)).expect("as required"))
    }

    fn arrive(&mut self, id: CommId, from: Option<Tag>, is_lookup: bool, by: &Input) -> Verdict {
        let peer = from.map_or(self.host, |tag| tag.host.into());
        let held = Held { partner: from, ..self.new_handle(peer, is_lookup) };
        let is_open = |id| self.handles.stage(id) != Some(Stage::Closed);
        let is_held = self.held.iter().any(|(&id, other)| other.partner == from && is_open(id));
        self.spent.arrivals += 1;
        self.hold(id, held)?;
        let (Some(request), Input::Mad(_, mad)) = (from, by) else { return Ok(()) };
        // Only a request that has ended may be forgotten, however long ago it came.
        Invariant::AtMostOnce.require(!is_held, format_args!("{request:?} is open twice"))?;
        let memory = match Message::view(mad) {
            // After a restart, an MRA of the old CM may have put the peer's next try off.
            _ if self.setup.is_timely && self.restarts == 0 => Duration::MAX,
            Some(Message::Req(req)) => {
                let round_trip = req.primary_path().local_ack_timeout().duration();
                let interval = req.remote_cm_response_timeout().duration() + round_trip;
                stated_memory(interval, req.max_cm_retries())
            }
            _ => stated_memory(Timing::default().timeout, Timing::default().retries),
        };
        self.arrivals.record(request, self.now, memory)
    }
}
