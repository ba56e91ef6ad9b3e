//! From a client's request to the engine.

use std::time::SystemTime;

use mad_cm::End;
use mad_engine::protocol::{Request, Response};
use mad_engine::{Cause, Decision, Key, Notice, Phase, SessionId};

use super::Hub;
use crate::entry::{Entry, Kind};

impl Hub {
    /// An error ends the client.
    pub(super) fn on_request(
        &mut self,
        session: SessionId,
        mut request: Request,
    ) -> Result<(), &'static str> {
        self.act_for(session);
        let key = |&mut handle: &mut _| Key { session, handle };
        let most_backlog = self.settings.quotas.backlog;
        let is_for_engine = match &mut request {
            Request::Listen { handle, service, serves, backlog } => {
                let kind = Kind::Listener { service: *service, serves: *serves, backlog: *backlog };
                *backlog = most_backlog.min(*backlog);
                self.open(key(handle), kind, |hub| hub.check_listener(session, *service))?
            }
            Request::Connect { handle, target, .. } => {
                let kind = Kind::Connection(None, (&**target).into());
                self.open(key(handle), kind, |hub| hub.check_source_port(session, target))?
            }
            Request::Lookup { handle, target, .. } => {
                let kind = Kind::Lookup(None, (&**target).into());
                self.open(key(handle), kind, |hub| hub.check_source_port(session, target))?
            }
            Request::FindRoute { handle, .. } | Request::FindGroup { handle, .. } => {
                self.open(key(handle), Kind::Route, |_| Ok(()))?
            }
            Request::Join { handle, group } => {
                let kind = Kind::Group(group.clone(), None);
                self.open(key(handle), kind, |hub| hub.check_quota_of_groups(session))?
            }
            Request::StartServing { handle, serves: wanted, backlog: asked } => {
                match self.change(key(handle)).map(|entry| &mut entry.kind) {
                    Some(Kind::Listener { serves, backlog, .. }) if !serves.is_anything() => {
                        (*serves, *backlog, *asked) = (*wanted, *asked, most_backlog.min(*asked));
                        true
                    }
                    _ => false,
                }
            }
            Request::Decide { handle, decision } => {
                decision.check().map_err(|_| "it sent more private data than the message holds")?;
                // Only a connection that its client knows to be established is disconnected.
                if let Decision::Disconnect(..) = decision {
                    self.lose_if_before(key(handle), Phase::Established);
                }
                // A handle that is unknown has ended, and its last notice has crossed the request.
                self.change(key(handle))
                    .filter(|it| !it.is_over())
                    .map(Entry::forget_written)
                    .is_some()
            }
            Request::Close { handle } => self.change(key(handle)).is_some(),
            Request::Check { handle, phase } => {
                match self.entries.contains_key(&key(handle)) {
                    true => self.lose_if_before(key(handle), *phase),
                    false => {
                        [Notice::Closed(End::Lost), Notice::Done].into_iter().for_each(|notice| {
                            self.tell(session, &Response::of(*handle, notice), None);
                        })
                    }
                }
                false
            }
            Request::Ask { handle, question } => {
                let answer = self.answer(self.owner(session), *question);
                self.tell(session, &Response::Answer { handle: *handle, answer }, None);
                false
            }
            _ => return Err("it said hello twice"),
        };
        if is_for_engine {
            self.engine.submit(request);
        }
        self.take_notices();
        Ok(())
    }

    /// Makes an entry, and says whether it did. One that was made before a restart is left as it is.
    fn open(
        &mut self,
        key: Key,
        kind: Kind,
        check: impl FnOnce(&mut Self) -> Result<(), Cause>,
    ) -> Result<bool, &'static str> {
        if key.handle.0.is_multiple_of(2) {
            return Err("it chose an even handle, and those are the daemon's");
        }
        let session = self.sessions.get_mut(&key.session);
        if session.is_some_and(|it| it.reopened.remove(&key.handle))
            || self.entries.contains_key(&key)
        {
            return Ok(false);
        }
        let entry = Entry::new(kind, SystemTime::now());
        let Err(cause) = self.check_quota_of_ids(key.session).and_then(|()| check(self)) else {
            self.add_entry(key, entry);
            return Ok(true);
        };
        self.counters.refusals += 1;
        self.record_failure(key.session, &entry, None, &cause);
        self.tell(key.session, &Response::of(key.handle, Notice::Failed(cause)), None);
        Ok(false)
    }

    /// Ends a connection whose client has come further than the journal that it was restored from.
    /// The messages that would bring it there have been and gone.
    fn lose_if_before(&mut self, key: Key, phase: Phase) {
        let it = self.entries.get(&key);
        if it.is_some_and(|it| it.is_restored && it.entry.phase < phase && !it.entry.is_over()) {
            self.on_notice(key, Notice::Closed(End::Lost));
            self.engine.submit(Request::Close { handle: key.handle });
        }
    }
}
