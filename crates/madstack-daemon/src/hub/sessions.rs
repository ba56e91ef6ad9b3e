//! Sessions: how they begin, how a client returns to one, and how they end.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_engine::protocol::{REVISION, Request, Response, Token, VERSION};
use mad_engine::{Key, Notice, SessionId};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{Hub, Session};
use crate::client::{Client, ClientId};
use crate::entry::{Kind, Owner};
use crate::journal::Slot;

/// How long even a client whose process has gone is waited for: it may have forked, and its child
/// tries to connect twice a second.
const LEAST_RETURN_TIME: Duration = Duration::from_secs(3);

/// The most connections of departed clients that one round closes.
const CLOSE_SLICE: usize = 256;

impl Session {
    pub(super) const fn is_away(&self) -> bool {
        self.client.is_none() && self.owner.token.is_some()
    }
}

impl Hub {
    /// Answers a hello. An error ends the client.
    pub(super) fn welcome(
        &mut self,
        id: ClientId,
        version: u32,
        claimed: Option<Token>,
    ) -> Result<(), String> {
        let Client { uid, pid, namespace, .. } = self.clients[&id];
        if version == 0 {
            return Err(format!("there is no protocol version 0; this daemon's is {VERSION}"));
        }
        self.enter_namespace(id).inspect_err(|_| self.counters.refusals += 1)?;
        let known = claimed.and_then(|token| Some((token, *self.by_token.get(&token)?)));
        let (token, session) = match known {
            Some((token, session)) => {
                let Session { owner, client, .. } = &self.sessions[&session];
                // A program may have given up root since it first came.
                let is_same = owner.uid == uid || (owner.uid == 0 && owner.pid == pid && pid != 0);
                if client.is_some() || !is_same || owner.namespace != namespace {
                    self.counters.refusals += 1;
                    return Err("the session that it claims is another client's".into());
                }
                (token, session)
            }
            None => {
                let random =
                    || getrandom::u64().map_err(|error| format!("no random bytes: {error}"));
                let token = Token([random()?, random()?]);
                self.last_session += 1;
                self.add_session(
                    self.last_session,
                    Owner { uid, pid, token: Some(token), namespace },
                    None,
                );
                (token, self.last_session)
            }
        };
        self.sessions.entry(session).and_modify(|it| (it.client, it.owner.pid) = (Some(id), pid));
        self.persistence.changed_sessions.push(session);
        self.count_client_in(namespace);
        let view = &self.views[&namespace];
        self.clients.entry(id).and_modify(|client| {
            (client.session, client.port_changes) = (Some(session), view.port_changes);
            client.note_privilege();
        });
        let welcome = Response::Welcome {
            version: version.min(VERSION),
            session: token,
            is_resumed: known.is_some(),
            class: self.settings.stack.cm.mode.class(),
            ports: view.ports.clone(),
            revision: REVISION,
            is_behind: self.persistence.has_inherited_gap,
        };
        self.queue(id, &welcome, None);
        self.catch_up(session);
        // However much that is, it does not show that the client is slow.
        self.usages.of(uid).queued_events -=
            self.clients.get_mut(&id).map_or(0, Client::excuse_queued);
        Ok(())
    }

    /// Tells a client that has returned all that it may have missed.
    fn catch_up(&mut self, session: SessionId) {
        let mut responses = Vec::new();
        for (&Key { handle, .. }, it) in self.entries.range_mut(Key::first(session).onwards()) {
            let standing = match &it.entry.kind {
                Kind::Listener { service, .. } => Some(Notice::Listening(*service)),
                Kind::Group(_, standing) => standing.clone().map(Notice::Held),
                _ => None,
            };
            responses.extend(standing.map(|notice| (Response::of(handle, notice), None)));
            it.entry.rewind(handle);
            let notices = it.entry.notices.iter().cloned();
            responses.extend(notices.map(|(to, notice)| (Response::of(to, notice), Some(handle))));
        }
        responses.iter().for_each(|(response, kept_by)| self.tell(session, response, *kept_by));
    }

    pub(super) fn add_session(&mut self, session: SessionId, owner: Owner, slot: Option<Slot>) {
        self.by_token.extend(owner.token.map(|token| (token, session)));
        let reopened = BTreeSet::new();
        self.sessions.insert(
            session,
            Session { owner, client: None, entries: 0, missed: 0, reopened, slot },
        );
    }

    pub(super) fn end_session(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.client = None;
        session.owner.token.take().map(|token| self.by_token.remove(&token));
        self.persistence.changed_sessions.push(id);
        // Its ports come free at once, since the program may be starting again.
        let listeners = self.entries_from(Key::first(id)).filter(|(_, it)| it.kind.is_listener());
        let listeners: Vec<Key> = listeners.map(|(key, _)| key).collect();
        listeners.into_iter().for_each(|key| self.close_left_behind(key));
        self.to_close.push_back(Key::first(id));
        self.forget_if_finished(id);
    }

    /// Closes some of what clients have left behind. They take turns.
    pub(super) fn close_a_slice(&mut self) {
        let Some(first) = self.to_close.pop_front() else { return };
        let mut keys: Vec<Key> =
            self.entries_from(first).map(|(key, _)| key).take(CLOSE_SLICE + 1).collect();
        if keys.len() > CLOSE_SLICE {
            self.to_close.extend(keys.pop());
        }
        keys.into_iter().for_each(|key| self.close_left_behind(key));
    }

    fn close_left_behind(&mut self, key: Key) {
        if self.change(key).is_some_and(|entry| !entry.is_over()) {
            self.act_for(key.session);
            self.engine.submit(Request::Close { handle: key.handle });
        } else {
            self.remove_entry(key);
        }
    }

    pub(super) fn forget_if_finished(&mut self, id: SessionId) {
        if let Some(&Session { owner: Owner { token: None, uid, .. }, entries: 0, slot, .. }) =
            self.sessions.get(&id)
        {
            self.sessions.remove(&id);
            self.persistence.journal.erase(slot);
            self.usages.forget_if_idle(uid);
        }
    }

    /// Gives up a predecessor's clients that have died, or have had their time.
    pub(super) fn end_absent_sessions(&mut self) {
        let waited = self.scheduler.now() - self.started;
        let has_died =
            |pid: u32| pid != 0 && kill(Pid::from_raw(pid as i32), None) == Err(nix::Error::ESRCH);
        let is_given_up = |session: &Session| {
            let is_late = waited >= self.settings.return_time;
            session.is_away()
                && (is_late || (waited >= LEAST_RETURN_TIME && has_died(session.owner.pid)))
        };
        let absent = self.sessions.iter().filter(|(_, it)| is_given_up(it));
        for (id, pid) in absent.map(|(&id, it)| (id, it.owner.pid)).collect::<Vec<_>>() {
            tracing::info!(pid, "a client has not returned; closing its connections");
            self.end_session(id);
        }
    }
}
