//! What clients ask for, and the rules of sharing.

use std::time::SystemTime;

use mad_cm::{End, Serves, Service};
use mad_engine::{Cause, Engine, Key, Notice, Target};
use madstack_protocol::{Request, Response};

use super::{Hub, Place, SessionId};
use crate::journal::{About, Kind};

/// Stands for a source port that the client writes itself, unseen.
const ANY_PORT: u16 = 0;

impl Hub {
    /// An error ends the client.
    pub(super) fn on_request(
        &mut self,
        session: SessionId,
        request: Request,
    ) -> Result<(), &'static str> {
        self.engine.act_for(self.owner(session).uid, session);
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
                let answer = self.answer(self.owner(session).uid, question);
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
            // Servers such as NFS trust a low source port. Whoever names an IP port in any other
            // way than by address writes the IP CM header, and so the source port, itself.
            let source_port = match target.service() {
                Service::Ip(..) => target.source().map(|it| it.port()).filter(|&port| port != 0),
                other => other.id().to_port().map(|_| ANY_PORT),
            };
            hub.check_privilege(place.0, source_port)?;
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
        let (quotas, port) = (self.settings.quotas, service.id().to_port().map(|(_, port)| port));
        self.check_privilege(session, port.filter(|&port| port != 0))?;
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

    fn check_privilege(&self, session: SessionId, port: Option<u16>) -> Result<(), Cause> {
        let first = self.settings.first_unprivileged_port;
        match port {
            _ if self.owner(session).uid == 0 => Ok(()),
            Some(ANY_PORT) if first > 0 => Err(Cause::Daemon(
                "a request to an IP port by its service ID can claim any source port, which needs \
                 root; name the service by address and port"
                    .into(),
            )),
            Some(port) if port < first => Err(Cause::Privileged { port, first }),
            _ => Ok(()),
        }
    }

    pub(super) fn check_quota_of_ids(&mut self, session: SessionId) -> Result<(), Cause> {
        let limit = self.settings.quotas.ids;
        match self.usage(self.owner(session).uid).ids {
            held if held >= limit => Err(Cause::Quota { what: "IDs".into(), limit }),
            _ => Ok(()),
        }
    }
}
