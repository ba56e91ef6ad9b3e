//! Service ID resolution (SIDR): asking which datagram queue pair serves a service.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_stats::DropReason;
use mad_wire::cm::{CmMessage, MessageKind, SidrRep, SidrReq, SidrStatus};
use mad_wire::{CommId, Lid, Mad, QKey, Qpn, ServiceId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Handled, Seen};
use crate::listeners::Mismatch;
use crate::memory::{Fingerprint, Late};
use crate::outbox::{Outgoing, PeerKey, Schedule};
use crate::private_data::{fill, without_padding};
use crate::{
    Cm, End, Error, EventKind, Found, Ingress, ListenerId, Lookup, LookupRequest, PrivateData,
    Route, Serves, Service, Timing, wire_path,
};

/// A SIDR_REQ that has come.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
struct Inquiry {
    from: Address,
    request_id: CommId,
    service_id: ServiceId,
    fingerprint: Fingerprint,
}

impl Inquiry {
    /// The message has no GUID, so its sender is known by its address.
    fn key(&self) -> Late {
        Late::SidrReq(Fingerprint::of((PeerKey::from(&self.from), self.request_id)))
    }

    /// The message has no timeouts either, so we assume Linux's.
    fn repeated_until(now: Instant) -> Instant {
        now + Schedule::new(Timing::default().timeout, Schedule::MAX_RETRIES).span()
    }
}

#[derive(Clone, Debug, Hash)]
enum Pending {
    Asked(Address),
    Received(Inquiry, ListenerId),
}

/// All that a CM needs to take a lookup on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedLookup(CommId, SavedRole);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum SavedRole {
    Asked { to: Address, mad: ByteBuf, interval: Duration, retries: u8, left: Duration },
    Received(Inquiry),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Lookups {
    by_id: HashMap<CommId, Pending>,
    by_sender: HashMap<Late, CommId>,
}

impl Lookups {
    pub(crate) fn contains(&self, id: CommId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (CommId, &Address)> {
        self.by_id.iter().map(|(&id, pending)| match pending {
            Pending::Asked(peer) | Pending::Received(Inquiry { from: peer, .. }, _) => (id, peer),
        })
    }

    pub(crate) fn reroute(&mut self, id: CommId, lid: Lid) {
        if let Some(Pending::Asked(peer)) = self.by_id.get_mut(&id) {
            peer.lid = lid;
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn index_len(&self) -> usize {
        self.by_sender.len()
    }

    pub(crate) fn hash_state(&self, id: CommId, state: &mut impl Hasher) {
        self.by_id.get(&id).hash(state);
    }
}

impl Cm {
    /// Asks for a service's queue pair. [`EventKind::Found`] or [`EventKind::Closed`] follows.
    pub fn lookup(
        &mut self,
        now: Instant,
        service: Service,
        route: &Route,
        lookup: &Lookup,
    ) -> Result<CommId, Error> {
        let addressed = self.address(service, route)?;
        let private_data = fill(MessageKind::SidrReq, addressed.header(), &lookup.private_data)?;
        let to = wire_path::for_qp(&self.ports, &addressed.path)?.address;
        let id = self.fresh_id()?;
        let request = *SidrReq::new()
            .set_request_id(id)
            .set_pkey(addressed.path.pkey)
            .set_service_id(service.id())
            .set_private_data(private_data);
        self.lookups.by_id.insert(id, Pending::Asked(to));
        // The listener learns nothing of the path, so it could not allow for a longer interval.
        let schedule = lookup.timing.schedule(Duration::ZERO);
        let outgoing = Outgoing::new(to, &request, schedule);
        self.outbox.ask(now, id, outgoing, lookup.timing.deadline);
        Ok(id)
    }

    pub(crate) fn on_sidr_rep(&mut self, now: Instant, reply: &SidrRep) -> Handled {
        let id = reply.request_id();
        let Some(&Pending::Asked(address)) = self.lookups.by_id.get(&id) else {
            return Err(DropReason::UnknownConnection);
        };
        let private_data = PrivateData::new(&reply.private_data());
        let outcome = match reply.status() {
            SidrStatus::SUCCESS => {
                let (qpn, qkey) = (reply.qpn(), reply.qkey());
                EventKind::Found(Box::new(Found { address, qpn, qkey, private_data }))
            }
            status => EventKind::Closed(End::LookupRefused(status, private_data)),
        };
        self.outbox.on_answer(now, id);
        self.end_lookup(now, id, outcome);
        Ok(Seen::First)
    }

    pub(crate) fn on_sidr_req(
        &mut self,
        now: Instant,
        (from, ingress): (&Address, Ingress),
        request: &SidrReq,
    ) -> Handled {
        let (request_id, service_id) = (request.request_id(), request.service_id());
        let fingerprint = Fingerprint::of(request);
        let inquiry = Inquiry { from: *from, request_id, service_id, fingerprint };
        if self.lookups.by_sender.contains_key(&inquiry.key()) {
            return Ok(Seen::Before);
        }
        let port = self.ports.get(&from.port).ok_or(DropReason::NoAgent)?;
        let wanted = (service_id, Serves::Lookups);
        let found = self.listeners.find(wanted, &request.private_data(), ingress, port);
        let listener = found.as_ref().ok().map(|found| found.listener);
        if let Some(answer) = self.memory.recall_for(listener, inquiry.key(), Some(fingerprint)) {
            self.outbox.reply_again(*from, answer);
            return Ok(Seen::Before);
        }
        let admitted = match found {
            Ok(found) if !found.has_room => return Err(DropReason::BacklogFull),
            Ok(found) => self.fresh_id().map(|id| (id, found)).map_err(|_| SidrStatus::NO_QP),
            Err(Mismatch::NoService) => Err(SidrStatus::UNSUPPORTED),
            Err(Mismatch::NotThisRequest) => Err(SidrStatus::REJECTED),
        };
        match admitted {
            Err(status) => {
                self.send_sidr_rep(now, &inquiry, SidrRep::new().set_status(status));
                // No listener has given this answer, so any that can take the lookup may.
                self.memory.attribute(inquiry.key(), ListenerId::default());
            }
            Ok((id, found)) => {
                let (listener, ip, private_data) = (found.listener, found.ip, found.private_data);
                self.lookups.by_id.insert(id, Pending::Received(inquiry, listener));
                self.lookups.by_sender.insert(inquiry.key(), id);
                self.listeners.admit(listener);
                self.timers.set(id, Inquiry::repeated_until(now));
                let request = LookupRequest { listener, service_id, ip, from: *from, private_data };
                self.emit(id, EventKind::LookupRequested(Box::new(request)));
            }
        }
        Ok(Seen::First)
    }

    /// Names the service's queue pair, with up to 136 bytes of private data.
    pub fn answer_lookup(
        &mut self,
        now: Instant,
        id: CommId,
        (qpn, qkey): (Qpn, QKey),
        private_data: &[u8],
    ) -> Result<(), Error> {
        self.decide_lookup(now, id, SidrRep::new().set_qpn(qpn).set_qkey(qkey), private_data)
    }

    /// Refuses a lookup, with up to 136 bytes of private data.
    pub fn refuse_lookup(
        &mut self,
        now: Instant,
        id: CommId,
        private_data: &[u8],
    ) -> Result<(), Error> {
        self.decide_lookup(now, id, SidrRep::new().set_status(SidrStatus::REJECTED), private_data)
    }

    fn decide_lookup(
        &mut self,
        now: Instant,
        id: CommId,
        reply: &mut SidrRep,
        private_data: &[u8],
    ) -> Result<(), Error> {
        reply.set_private_data(fill(MessageKind::SidrRep, &[], private_data)?);
        let Some(&Pending::Received(inquiry, _)) = self.lookups.by_id.get(&id) else {
            return Err(Error::Ended);
        };
        self.send_sidr_rep(now, &inquiry, reply);
        self.end_lookup(now, id, EventKind::Closed(End::Local));
        Ok(())
    }

    fn send_sidr_rep(&mut self, now: Instant, inquiry: &Inquiry, reply: &mut SidrRep) {
        let mad =
            reply.set_request_id(inquiry.request_id).set_service_id(inquiry.service_id).to_mad();
        let until = Inquiry::repeated_until(now);
        self.memory.keep(inquiry.key(), Some(inquiry.fingerprint), Some(&mad), until);
        self.outbox.reply(inquiry.from, mad);
    }

    /// A copy of a lookup for [`Self::restore_lookup`].
    #[doc(hidden)]
    pub fn save_lookup(&self, now: Instant, id: CommId) -> Option<SavedLookup> {
        let role = match *self.lookups.by_id.get(&id)? {
            Pending::Received(inquiry, _) => SavedRole::Received(inquiry),
            Pending::Asked(to) => {
                let (Outgoing { mad, schedule, .. }, deadline) = self.outbox.waiting(id)?;
                let (interval, retries) = (schedule.interval(), schedule.retries);
                let (mad, left) = (ByteBuf::from(without_padding(mad.as_bytes())), deadline - now);
                SavedRole::Asked { to, mad, interval, retries, left }
            }
        };
        Some(SavedLookup(id, role))
    }

    /// Takes a saved lookup on under its old ID. `None` if that is in use, or its port has gone.
    #[doc(hidden)]
    pub fn restore_lookup(&mut self, now: Instant, saved: SavedLookup) -> Option<CommId> {
        let SavedLookup(id, role) = saved;
        let (SavedRole::Asked { to: peer, .. } | SavedRole::Received(Inquiry { from: peer, .. })) =
            role;
        if self.is_in_use(id) || !self.ports.contains_key(&peer.port) {
            return None;
        }
        match role {
            SavedRole::Asked { to, mad, interval, retries, left } => {
                let (mad, schedule) = (Mad::from_bytes(&mad)?, Schedule::new(interval, retries));
                self.lookups.by_id.insert(id, Pending::Asked(to));
                let outgoing = Outgoing { to, kind: MessageKind::SidrReq, mad, schedule };
                self.outbox.ask(now, id, outgoing, Some(left));
            }
            SavedRole::Received(inquiry) => {
                self.lookups.by_id.insert(id, Pending::Received(inquiry, ListenerId::default()));
                self.lookups.by_sender.insert(inquiry.key(), id);
                self.timers.set(id, Inquiry::repeated_until(now));
            }
        }
        Some(id)
    }

    pub(super) fn abandon_lookup(&mut self, now: Instant, id: CommId, end: End) {
        if let Some(&Pending::Received(inquiry, _)) = self.lookups.by_id.get(&id) {
            self.send_sidr_rep(now, &inquiry, SidrRep::new().set_status(SidrStatus::REJECTED));
        }
        self.end_lookup(now, id, EventKind::Closed(end));
    }

    pub(super) fn end_lookup(&mut self, now: Instant, id: CommId, outcome: EventKind) {
        match self.lookups.by_id.remove(&id) {
            None => return,
            Some(Pending::Asked(_)) => self.outbox.stop(now, id),
            Some(Pending::Received(inquiry, listener)) => {
                self.memory.save(inquiry.key());
                if listener != ListenerId::default() {
                    self.memory.attribute(inquiry.key(), listener);
                }
                self.lookups.by_sender.remove(&inquiry.key());
                self.listeners.decided(listener);
                self.timers.cancel(id);
            }
        }
        self.emit(id, outcome);
        self.emit(id, EventKind::Released);
    }
}
