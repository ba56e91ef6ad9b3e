//! The CM's calls and events, under keys.

use mad_agent::{Path, Transmit};
use mad_cm::{End, Event, EventKind, Route, Scoped, Service, State};
use mad_wire::CommId;
use mad_wire::cm::{Message, RejReason, SidrStatus};

use super::routing::Purpose;
use super::{Engine, Job};
use crate::{Arrival, Cause, Decision, Key, Notice, Terms};

/// What a requester asked for.
#[derive(Debug)]
pub(super) struct Asked {
    pub(super) service: Service,
    /// Only on InfiniBand, and not after a restart.
    pub(super) path: Option<Path>,
}

impl Engine {
    /// Hands work that has found its route to the CM.
    pub(super) fn send_request(&mut self, key: Key, route: &Route) -> Result<(), Cause> {
        self.active_port(route.path.port)?;
        self.claim_cm(route.path.port)?;
        let Some(Job::Routing(routing)) = self.jobs.get(&key) else { return Ok(()) };
        let caller = routing.caller;
        if let Purpose::Connect(connect) = &routing.purpose {
            self.clear_qpn(route.path.port, connect.offer.qpn, caller)?;
        }
        let Some(Job::Routing(routing)) = self.jobs.get(&key) else { return Ok(()) };
        let service = routing.target.service;
        // The route may have come long after the call.
        self.cm.queue_as(key.session);
        let (id, named) = match &routing.purpose {
            Purpose::Connect(connect) => {
                let id = self.cm.connect(self.now, service, route, connect)?;
                (id, self.owners.take(id, (route.path.port.guid, connect.offer.qpn), caller))
            }
            Purpose::Lookup(lookup) => (self.cm.lookup(self.now, service, route, lookup)?, None),
            Purpose::Path => return Ok(()),
        };
        self.timers.cancel(key);
        let path = Some(route.path).filter(|path| path.remote_lid.is_unicast());
        let asked = Some(Box::new(Asked { service, path }));
        self.begin(key, Job::Exchange { id, asked, named });
        if self.holds_sends {
            self.notices.push_back((key, Notice::Routed));
        }
        Ok(())
    }

    /// Passes on what the user has decided, and has [checked](Decision::check).
    pub(super) fn decide(&mut self, key: Key, decision: &Decision) {
        let Some(&Job::Exchange { id, .. }) = self.jobs.get(&key) else { return };
        if let Decision::Accept(offer) = decision
            && self.caller.user.is_some()
            && let Some(request) = self.cm.summary(id).filter(|it| it.state == State::ReqReceived)
        {
            let port = request.peer.port;
            if let Err(cause) = self.clear_qpn(port, offer.qpn, self.caller) {
                self.end(key, Notice::Failed(cause));
                return self.cm.abandon(self.now, id);
            }
            let named = self.owners.take(id, (port.guid, offer.qpn), self.caller);
            self.jobs.insert(key, Job::Exchange { id, asked: None, named });
        }
        match (self.apply(id, decision), decision) {
            (Ok(()), _) => {}
            (Err(error), Decision::LoadPath(..)) => {
                self.notices.push_back((key, Notice::PathLoaded(Err(error))));
            }
            (Err(error), _) => tracing::debug!(%id, "a decision had no effect: {error}"),
        }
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

    pub(super) fn on_cm_event(&mut self, Event { id, kind, summary, .. }: Event) {
        let kind = match kind {
            EventKind::Requested(request) => {
                let Ok(most) = self.cm.most_allowed(id) else { return };
                let arrival = Box::new(Arrival { request: *request, most });
                let listener = arrival.request.listener;
                return self.tell_listener(id, listener, |new| Notice::Requested(new, arrival));
            }
            EventKind::LookupRequested(request) => {
                let listener = request.listener;
                return self
                    .tell_listener(id, listener, |new| Notice::LookupRequested(new, request));
            }
            other => other,
        };
        let Some(&key) = self.by_comm_id.get(&id) else { return };
        let notice = match kind {
            EventKind::Replied(remote) => {
                let Some(Job::Exchange { asked, .. }) = self.jobs.get_mut(&key) else { return };
                let peer = asked.take().and_then(|asked| asked.service.socket_addr());
                let Ok(attributes) = self.cm.qp_attributes(id) else { return };
                let addresses = self.cm.source(id).map(Scoped).zip(peer.map(Scoped));
                Notice::Replied(Box::new(Terms { remote, attributes, addresses }))
            }
            EventKind::Closed(end) => {
                let Some(Job::Exchange { asked, named, .. }) = self.jobs.get_mut(&key) else {
                    return;
                };
                if let Some(path) = asked.take().and_then(|asked| asked.path)
                    && casts_doubt_on_path(&end)
                {
                    self.paths.distrust(&path);
                }
                self.owners.release(id, named.take());
                self.failures.extend(summary.filter(|_| self.holds_sends).map(|it| (key, *it)));
                Notice::Closed(end)
            }
            EventKind::Established(by) => Notice::Established(by),
            EventKind::PathProposed(proposal) => Notice::PathProposed(proposal),
            EventKind::PathLoaded(outcome) => Notice::PathLoaded(outcome.map_err(Cause::Ended)),
            EventKind::Found(found) => Notice::Found(found),
            EventKind::Released => return self.end(key, Notice::Done),
            other => return tracing::debug!(?other, "ignored an event of the CM"),
        };
        self.notices.push_back((key, notice));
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

/// Whether another port may have the LID that we sent to, or none.
fn casts_doubt_on_path(end: &End) -> bool {
    match end {
        End::Rejected(rejection) => matches!(
            rejection.reason,
            RejReason::INVALID_GID | RejReason::INVALID_LID | RejReason::INVALID_SERVICE_ID
        ),
        other => matches!(other, End::TimedOut(_) | End::LookupRefused(SidrStatus::UNSUPPORTED, _)),
    }
}
