//! What clients ask for, and the rules of sharing.

use std::time::SystemTime;

use mad_cm::{End, Serves, Service};
use mad_engine::{Cause, Engine, Key, Notice, Target};
use mad_wire::ServiceId;
use madstack_protocol::{Request, Response};

use super::{Hub, Place, SessionId};
use crate::journal::{About, Kind};

impl Hub {
    /// An error ends the client.
    pub(super) fn on_request(
        &mut self,
        session: SessionId,
        request: Request,
    ) -> Result<(), &'static str> {
        self.act_for(session);
        match request {
            Request::Listen { handle, service, serves, backlog } => {
                let kind = Kind::Listener { service, serves, backlog };
                self.open((session, handle), kind, |hub| {
                    hub.listen((session, handle), service, serves, backlog)
                })?;
            }
            Request::Connect { handle, target, connect } => {
                let kind = Kind::Connection { local: None, remote: target.to_string().into() };
                self.ask_peer((session, handle), kind, &target, |engine| {
                    engine.connect(*target, *connect)
                })?;
            }
            Request::Lookup { handle, target, lookup } => {
                let kind = Kind::Lookup { local: None, remote: target.to_string().into() };
                self.ask_peer((session, handle), kind, &target, |engine| {
                    engine.lookup(*target, lookup)
                })?;
            }
            Request::FindRoute { handle, target } => {
                self.open((session, handle), Kind::Route, |hub| {
                    Ok((hub.engine.find_route(*target), None))
                })?;
            }
            Request::StartServing { handle, serves, backlog } => {
                self.start_serving((session, handle), serves, backlog)
            }
            Request::Decide { handle, decision } => {
                decision.check().map_err(|_| "it sent more private data than the message holds")?;
                self.act_on((session, handle), |engine, key| engine.decide(key, &decision));
            }
            Request::Close { handle } => self.act_on((session, handle), Engine::close),
            Request::Check { handle } if !self.entries.contains_key(&(session, handle)) => {
                for notice in [Notice::Closed(End::Lost), Notice::Done] {
                    self.tell(session, &Response::Notice { handle, notice }, None);
                }
            }
            Request::Check { .. } => {}
            Request::Ask { handle, question } => {
                let answer = self.answer(self.owner(session), question);
                self.tell(session, &Response::Answer { handle, answer }, None);
            }
            _ => return Err("it said hello twice"),
        }
        self.take_notices();
        Ok(())
    }

    /// A handle that is unknown has ended, and its last notice has crossed the request.
    fn act_on(&mut self, place: Place, act: impl FnOnce(&mut Engine, Key)) {
        if let Some(key) = self.entries.get(&place).and_then(|entry| entry.key) {
            act(&mut self.engine, key);
            self.mark_changed(place);
        }
    }

    /// Makes a handle, unless that was done before a restart. `begin` may say more of its kind.
    fn open(
        &mut self,
        place @ (session, handle): Place,
        kind: Kind,
        begin: impl FnOnce(&mut Self) -> Result<(Key, Option<Kind>), Cause>,
    ) -> Result<(), &'static str> {
        if handle.0.is_multiple_of(2) {
            return Err("it chose an even handle, and those are the daemon's");
        } else if self.entries.contains_key(&place) {
            return Ok(());
        }
        let about = |kind| About { kind, began: SystemTime::now(), latest: None };
        match self.check_quota_of_ids(session).and_then(|()| begin(self)) {
            Ok((key, exact)) => self.add_entry(place, about(exact.unwrap_or(kind)), Some(key)),
            Err(cause) => {
                self.tally.refusals += 1;
                let notice = Notice::Failed(cause);
                self.record_failure(session, &about(kind), None, &notice);
                self.tell(session, &Response::Notice { handle, notice }, None);
            }
        }
        Ok(())
    }

    fn ask_peer(
        &mut self,
        place: Place,
        kind: Kind,
        target: &Target,
        ask: impl FnOnce(&mut Engine) -> Key,
    ) -> Result<(), &'static str> {
        self.open(place, kind, |hub| {
            hub.check_source_port(place.0, target)?;
            Ok((ask(&mut hub.engine), None))
        })
    }

    fn listen(
        &mut self,
        (session, handle): Place,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Result<(Key, Option<Kind>), Cause> {
        let quotas = self.settings.quotas;
        self.check_port(session, service.id().to_port().map_or(0, |(_, port)| port))?;
        if self.usage(self.owner(session).uid).listeners >= quotas.listeners {
            return Err(Cause::Quota { what: "listeners".into(), limit: quotas.listeners });
        }
        let (key, service) = self.engine.listen(service, serves, backlog.min(quotas.backlog))?;
        self.tell(session, &Response::Listening { handle, service }, None);
        Ok((key, Some(Kind::Listener { service, serves, backlog })))
    }

    fn start_serving(&mut self, place: Place, wanted: Serves, asked: usize) {
        let kind = self.entries.get_mut(&place).map(|entry| &mut entry.about.kind);
        if let Some(Kind::Listener { serves: serves @ Serves::Nothing, backlog, .. }) = kind {
            (*serves, *backlog) = (wanted, asked);
            let backlog = asked.min(self.settings.quotas.backlog);
            self.act_on(place, |engine, key| engine.start_serving(key, wanted, backlog));
        }
    }

    /// Servers such as NFS trust a low source port.
    fn check_source_port(&self, session: SessionId, target: &Target) -> Result<(), Cause> {
        let namespace = self.owner(session).namespace;
        match (target.service(), target.source()) {
            (Service::Ip(space, _), Some(source)) => {
                // A program may bind a low port, and give up its privilege before it connects.
                let mut holders =
                    self.engine.holding(namespace, ServiceId::from_port(space, source.port()));
                self.check_port(session, source.port()).or_else(|cause| {
                    let is_ours =
                        |key| self.by_key.get(&key).is_some_and(|place| place.0 == session);
                    if holders.any(is_ours) { Ok(()) } else { Err(cause) }
                })
            }
            (Service::Ip(..), None) => Ok(()),
            (other, _) if other.id().to_port().is_none() => Ok(()),
            // Whoever names an IP port in any other way writes the IP CM header itself.
            _ if namespace.is_own()
                && (self.settings.first_unprivileged_port == 0 || self.is_privileged(session)) =>
            {
                Ok(())
            }
            _ => Err(Cause::Daemon(
                "a request to an IP port by its service ID can claim any source, which needs root \
                 in the daemon's namespace; name the service by address and port"
                    .into(),
            )),
        }
    }

    fn check_port(&self, session: SessionId, port: u16) -> Result<(), Cause> {
        let first = self.settings.first_unprivileged_port;
        match (1..first).contains(&port) && !self.is_privileged(session) {
            true => Err(Cause::Privileged { port, first }),
            false => Ok(()),
        }
    }

    fn is_privileged(&self, session: SessionId) -> bool {
        let client = self.sessions[&session].client.and_then(|id| self.clients.get(&id));
        client.is_some_and(|client| client.privilege.holds_now())
    }

    pub(super) fn check_quota_of_ids(&mut self, session: SessionId) -> Result<(), Cause> {
        let limit = self.settings.quotas.ids;
        match self.usage(self.owner(session).uid).ids {
            held if held >= limit => Err(Cause::Quota { what: "IDs".into(), limit }),
            _ => Ok(()),
        }
    }
}
