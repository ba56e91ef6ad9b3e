//! The CM's calls and events, under keys.

use mad_agent::Transmit;
use mad_cm::{Connect, End, Event, EventKind, Lookup, Route, Service, State};
use mad_wire::CommId;
use mad_wire::cm::{Message, RejReason};

use super::routing::Purpose;
use super::{Engine, Job};
use crate::sa::path_cache::Question;
use crate::{Arrival, Cause, Decision, Key, Notice, Target, Terms};

/// What a requester asked for.
#[derive(Debug)]
pub(super) struct Asked {
    pub(super) service: Service,
    pub(super) question: Option<Question>,
}

impl Engine {
    /// Asks for a connection. [`Notice::Replied`], [`Notice::Closed`] or [`Notice::Failed`] follows.
    pub fn connect(&mut self, target: Target, connect: Connect) -> Key {
        self.begin_routing(target, Purpose::Connect(connect))
    }

    /// Asks for a service's datagram queue pair. [`Notice::Found`], [`Notice::Closed`] or
    /// [`Notice::Failed`] follows.
    pub fn lookup(&mut self, target: Target, lookup: Lookup) -> Key {
        self.begin_routing(target.for_datagrams(), Purpose::Lookup(lookup))
    }

    /// Hands work that has found its route to the CM.
    pub(super) fn send_request(&mut self, key: Key, route: &Route) -> Result<(), Cause> {
        self.active_port(route.path.port)?;
        self.claim_cm(route.path.port)?;
        let Some(Job::Routing(routing)) = self.jobs.get(&key) else { return Ok(()) };
        let asked = Asked { service: routing.target.service, question: routing.question };
        // The route may have come long after the call.
        self.cm.queue_as(routing.caller.client);
        let id = match &routing.purpose {
            Purpose::Connect(connect) => {
                let queue_pair = (route.path.port.guid, connect.offer.qpn);
                self.owners.take(key, queue_pair, routing.caller.user)?;
                let asked = self.cm.connect(self.now, asked.service, route, connect);
                asked.inspect_err(|_| self.owners.release(key))?
            }
            Purpose::Lookup(lookup) => self.cm.lookup(self.now, asked.service, route, lookup)?,
            Purpose::Path => return Ok(()),
        };
        self.timers.cancel(key);
        self.jobs.insert(key, Job::Exchange(id, Some(Box::new(asked))));
        self.by_comm_id.insert(id, key);
        if self.holds_sends {
            self.notices.push_back((key, Notice::Routed));
        }
        Ok(())
    }

    /// Passes on what the user has decided. [`Decision::check`] it first.
    pub fn decide(&mut self, key: Key, decision: &Decision) {
        let Some(&Job::Exchange(id, _)) = self.jobs.get(&key) else { return };
        if let Decision::Accept(offer) = decision
            && self.caller.user.is_some()
            && let Some(request) = self.cm.summary(id).filter(|it| it.state == State::ReqReceived)
            && let Err(cause) =
                self.owners.take(key, (request.peer.port.guid, offer.qpn), self.caller.user)
        {
            self.end(key, Notice::Failed(cause));
            return self.call(|engine| engine.cm.abandon(engine.now, id));
        }
        self.call(|engine| match (engine.apply(id, decision), decision) {
            (Ok(()), _) => {}
            (Err(error), Decision::LoadPath(..)) => {
                engine.notices.push_back((key, Notice::PathLoaded(Err(error))));
            }
            (Err(error), _) => tracing::debug!(%id, "a decision had no effect: {error}"),
        });
    }

    fn apply(&mut self, id: CommId, decision: &Decision) -> Result<(), Cause> {
        let (cm, now) = (&mut self.cm, self.now);
        match decision {
            Decision::Accept(offer) => cm.accept(now, id, offer)?,
            Decision::Reject(reason, data) => cm.reject(now, id, *reason, data)?,
            Decision::Establish(data) => cm.establish(now, id, data)?,
            Decision::Disconnect(data, deadline) => cm.disconnect(now, id, data, *deadline)?,
            Decision::NotifyEstablished => cm.notify_established(now, id),
            Decision::NotifyMigrated => cm.notify_migrated(id),
            Decision::LoadPath(path, data) => {
                let mut path = **path;
                self.confine(&mut path, self.caller.namespace)?;
                self.cm.load_path(now, id, &path, data)?;
            }
            Decision::AnswerPath(status, data) => cm.answer_path(id, *status, data)?,
            Decision::AnswerLookup(qpn, qkey, data) => {
                cm.answer_lookup(now, id, (*qpn, *qkey), data)?;
            }
            Decision::RefuseLookup(data) => cm.refuse_lookup(now, id, data)?,
        }
        // After a failover, the connection's messages come to the alternate path's port.
        if let Decision::Accept(_) | Decision::Establish(_) | Decision::NotifyMigrated = decision
            && self.cm_agents.len() < self.ports.len()
            && let Ok(attributes) = self.cm.qp_attributes(id)
        {
            let alternate = attributes.alternate.map(|path| path.address.port);
            if let Err(cause) = self.claim_cm(alternate.unwrap_or(attributes.init.port)) {
                tracing::debug!(%id, "the alternate path's port is not ours: {cause}");
            }
        }
        Ok(())
    }

    pub(super) fn on_cm_event(&mut self, Event { id, kind, .. }: Event) {
        let notice = match kind {
            EventKind::Requested(request) => {
                let Ok(most) = self.cm.most_allowed(id) else { return };
                let (listener, arrival) = (request.listener, Arrival { request: *request, most });
                return self
                    .tell_listener(id, listener, |key| Notice::Requested(key, Box::new(arrival)));
            }
            EventKind::LookupRequested(request) => {
                return self.tell_listener(id, request.listener, |key| {
                    Notice::LookupRequested(key, request)
                });
            }
            EventKind::Replied(remote) => {
                let peer = self.take_asked(id).and_then(|asked| asked.service.socket_addr());
                let Ok(attributes) = self.cm.qp_attributes(id) else { return };
                let addresses = self.cm.source(id).zip(peer);
                Notice::Replied(Box::new(Terms { remote, attributes, addresses }))
            }
            EventKind::Closed(end) => {
                if let Some(question) = self.take_asked(id).and_then(|asked| asked.question)
                    && casts_doubt_on_path(&end)
                {
                    self.paths.distrust(&question);
                }
                self.by_comm_id.get(&id).into_iter().for_each(|&key| self.owners.release(key));
                Notice::Closed(end)
            }
            EventKind::Established(by) => Notice::Established(by),
            EventKind::PathProposed(proposal) => Notice::PathProposed(proposal),
            EventKind::PathLoaded(outcome) => Notice::PathLoaded(outcome.map_err(Cause::Ended)),
            EventKind::Found(found) => Notice::Found(found),
            EventKind::Released => Notice::Done,
            other => return tracing::debug!(?other, "ignored an event of the CM"),
        };
        match self.by_comm_id.get(&id) {
            Some(&key) if notice.is_last() => self.end(key, notice),
            Some(&key) => self.notices.push_back((key, notice)),
            None => {}
        }
    }

    fn take_asked(&mut self, id: CommId) -> Option<Box<Asked>> {
        match self.jobs.get_mut(self.by_comm_id.get(&id)?)? {
            Job::Exchange(_, asked) => asked.take(),
            _ => None,
        }
    }

    /// A request that the device will not send fails now, with the real cause. Any other message
    /// counts as lost, and its timer repeats it.
    pub(super) fn on_cm_send_failure(&mut self, transmit: &Transmit, error: mad_port::Error) {
        let id = match Message::view(&transmit.mad) {
            Some(Message::Req(req)) => req.local_comm_id(),
            Some(Message::SidrReq(request)) => request.request_id(),
            _ => return,
        };
        let may_pass = transmit.is_repeat || matches!(error, mad_port::Error::Unreachable(_));
        if let (Some(&key), false) = (self.by_comm_id.get(&id), may_pass) {
            self.end(key, Notice::Failed(error.into()));
            self.cm.abandon(self.now, id);
        }
    }
}

fn casts_doubt_on_path(end: &End) -> bool {
    match end {
        End::Rejected(rejection) => {
            matches!(rejection.reason, RejReason::INVALID_GID | RejReason::INVALID_LID)
        }
        other => matches!(other, End::TimedOut(_)),
    }
}
