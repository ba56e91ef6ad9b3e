//! Clients and their sessions: coming, reading, writing, returning and going.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use mad_engine::Key;
use madstack_protocol::{Handle, REVISION, Request, Response, Token, VERSION};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{HOLD_TIME, Hub, Place, Session, SessionId, Usage};
use crate::client::{Client, ClientId};
use crate::journal::{Kind, Owner};

/// How long even a client whose process has gone is waited for: it may have forked, and its child
/// knocks twice a second.
const LEAST_RETURN_TIME: Duration = Duration::from_secs(3);

/// The most connections of departed clients that one round closes.
const CLOSE_SLICE: usize = 256;

impl Hub {
    pub(crate) fn admit(&mut self, socket: UnixStream) {
        self.last_client += 1;
        let id = self.last_client;
        let client = match Client::new(socket, self.scheduler.now(), (&self.reactor, id)) {
            Ok(client) => client,
            Err(error) => return tracing::warn!("cannot take a client on: {error}"),
        };
        let (uid, limit) = (client.uid, self.settings.quotas.clients);
        self.clients.insert(id, client);
        self.usage(uid).clients += 1;
        if self.usage(uid).clients > limit {
            let what = "clients".into();
            self.end_client(id, Some(&mad_engine::Cause::Quota { what, limit }));
        }
    }

    /// Takes one round of a client's requests.
    pub(crate) fn serve(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        self.touched.insert(id);
        let is_there = client.has_leftovers || client.is_stalled() || client.read(&mut self.buffer);
        let mut has_asked = false;
        while let Some(client) = self.clients.get_mut(&id) {
            // A question can take as long as hundreds of other requests, so it ends the round.
            client.has_leftovers = client.is_stalled() || (has_asked && !client.input.is_empty());
            let request = match client.has_leftovers {
                true => return client.due_since = None,
                false => client.input.take(),
            };
            let taken = match (request, client.session) {
                (Ok(None), _) if !is_there => {
                    let reason = "it closed the socket in the middle of a frame";
                    let is_cut = !client.input.is_empty();
                    return self.end_client(id, is_cut.then_some(&reason));
                }
                (Ok(None), _) if client.input.is_empty() => return,
                (Ok(None), _) => {
                    client.due_since.get_or_insert(self.scheduler.now());
                    return;
                }
                (Ok(Some(request)), session) => {
                    client.due_since = None;
                    has_asked = matches!(request, Request::Ask { .. });
                    match (request, session) {
                        (Request::Hello { version, session }, None) => {
                            self.greet(id, version, session)
                        }
                        (_, None) => Err("its first request is no hello".into()),
                        (Request::WatchHost, Some(_)) => {
                            client.watches_host = true;
                            Ok(())
                        }
                        (request, Some(session)) => {
                            self.on_request(session, request).map_err(Into::into)
                        }
                    }
                }
                (Err(bad), _) => Err(bad.to_string()),
            };
            if let Err(reason) = taken {
                self.end_client(id, Some(&reason));
            }
        }
    }

    fn greet(&mut self, id: ClientId, version: u32, claimed: Option<Token>) -> Result<(), String> {
        let Client { uid, pid, namespace, .. } = self.clients[&id];
        if version == 0 {
            return Err(format!("there is no protocol version 0; this daemon's is {VERSION}"));
        }
        self.enter_namespace(id).inspect_err(|_| self.tally.refusals += 1)?;
        let known = claimed.and_then(|token| Some((token, *self.by_token.get(&token)?)));
        let (token, session) = match known {
            Some((token, session)) => {
                let Session { owner, client, .. } = &self.sessions[&session];
                // A program may have given up root since it first came.
                let is_same = owner.uid == uid || (owner.uid == 0 && owner.pid == pid && pid != 0);
                if client.is_some() || !is_same || owner.namespace != namespace {
                    self.tally.refusals += 1;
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
                );
                (token, self.last_session)
            }
        };
        self.sessions.entry(session).and_modify(|it| (it.client, it.owner.pid) = (Some(id), pid));
        self.persistence.session_changed(session);
        let (version, is_resumed) = (version.min(VERSION), known.is_some());
        self.count_client_in(namespace);
        let view = &self.views[&namespace];
        self.clients.entry(id).and_modify(|client| {
            (client.session, client.port_changes) = (Some(session), view.port_changes);
            client.note_privilege();
        });
        let (class, ports, revision) =
            (self.settings.stack.cm.mode.class(), view.ports.clone(), REVISION);
        self.queue(
            id,
            &Response::Welcome { version, session: token, is_resumed, class, ports, revision },
            None,
        );
        self.catch_up(session);
        // However much that is, it does not show that the client is slow.
        let excused = self.clients.get_mut(&id).map_or(0, Client::excuse_queued);
        self.usage(uid).queued_events -= excused;
        Ok(())
    }

    /// Tells a client that has returned how each of its handles stands.
    fn catch_up(&mut self, session: SessionId) {
        for place @ (_, handle) in self.places_of(session) {
            let entry = &self.entries[&place];
            let listening = match entry.about.kind {
                Kind::Listener { service, .. } => Some(Response::Listening { handle, service }),
                _ => None,
            };
            let latest = entry
                .about
                .latest
                .clone()
                .map(|(handle, notice)| Response::Notice { handle, notice });
            let last = entry.last.clone().map(|notice| Response::Notice { handle, notice });
            listening
                .into_iter()
                .chain(latest)
                .for_each(|response| self.tell(session, &response, None));
            last.into_iter().for_each(|response| self.tell(session, &response, Some(handle)));
        }
    }

    pub(super) fn add_session(&mut self, session: SessionId, owner: Owner) {
        self.by_token.extend(owner.token.map(|token| (token, session)));
        self.sessions.insert(session, Session { owner, client: None, entries: 0, missed: 0 });
    }

    pub(super) fn queue(&mut self, id: ClientId, response: &Response, ends: Option<Handle>) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.queue(response, ends);
        self.users.entry(client.uid).or_default().queued_events += 1;
        self.touched.insert(id);
    }

    pub(super) fn flush_or_hold_back(&mut self, id: ClientId) {
        let knows_ports = |client: &Client| {
            self.views
                .get(&client.namespace)
                .is_some_and(|it| it.port_changes == client.port_changes)
        };
        match self.clients.get_mut(&id) {
            Some(client) if client.can_wait() && knows_ports(client) => {
                client.watch(&self.reactor, id);
                if self.held_back.get(id).is_none() {
                    self.held_back.set(id, self.scheduler.now() + HOLD_TIME);
                }
            }
            _ => self.flush(id),
        }
    }

    pub(super) fn flush(&mut self, id: ClientId) {
        self.held_back.cancel(id);
        let Some(client) = self.clients.get_mut(&id) else { return };
        let before = client.queued();
        if client.session.is_some()
            && let Some(view) = self.views.get(&client.namespace)
            && client.port_changes != view.port_changes
            && !client.is_stalled()
        {
            client.port_changes = view.port_changes;
            client.queue(&Response::Ports(view.ports.clone()), None);
        }
        client.flush(&mut self.ended);
        client.watch(&self.reactor, id);
        let usage = self.users.entry(client.uid).or_default();
        usage.queued_events = usage.queued_events + client.queued() - before;
        let session = client.session;
        while let Some(place) = session.zip(self.ended.pop()) {
            self.remove_entry(place);
        }
    }

    /// Whether a session's client, or its user, has so much to read that it must get no new work.
    /// A client that keeps up does not suffer for its user's others.
    pub(super) fn is_behind(&self, session: SessionId) -> bool {
        let (Session { owner, client, missed, .. }, quota) =
            (&self.sessions[&session], self.settings.quotas.queued_events);
        let Some(client) = client.and_then(|id| self.clients.get(&id)) else {
            return *missed >= quota.div_ceil(8);
        };
        let is_users_fault = self.users.get(&owner.uid).is_some_and(|it| it.queued_events >= quota);
        (is_users_fault && client.is_blocked()) || client.queued() >= quota.div_ceil(8)
    }

    /// Ends a client that has gone, or for a reason. Its peers get what they are owed.
    fn end_client(&mut self, id: ClientId, reason: Option<&dyn std::fmt::Display>) {
        let Some(mut client) = self.clients.remove(&id) else { return };
        let usage = self.usage(client.uid);
        (usage.clients, usage.queued_events) =
            (usage.clients - 1, usage.queued_events - client.queued());
        if let Some(reason) = reason {
            tracing::warn!(uid = client.uid, pid = client.pid, "ended a client: {reason}");
            self.tally.clients_ended += 1;
            client.queue(&Response::Goodbye { reason: reason.to_string() }, None);
            client.flush(&mut Vec::new());
        }
        if let Some(session) = client.session {
            self.count_client_out(client.namespace);
            self.end_session(session);
        }
        self.forget_user_if_idle(client.uid);
    }

    pub(super) fn end_session(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.client = None;
        session.owner.token.take().map(|token| self.by_token.remove(&token));
        self.persistence.session_changed(id);
        // Its ports come free at once, since the program may be starting again.
        let entries = self.entries_from((id, Key(0)));
        let listeners = entries.filter(|(_, it)| matches!(it.about.kind, Kind::Listener { .. }));
        let listeners: Vec<Place> = listeners.map(|(&place, _)| place).collect();
        listeners.into_iter().for_each(|place| self.close_left_behind(place));
        self.to_close.push_back((id, Key(0)));
        self.forget_if_finished(id);
    }

    /// Closes some of what clients have left behind. They take turns.
    pub(super) fn close_a_slice(&mut self) {
        let Some(first) = self.to_close.pop_front() else { return };
        let places = self.entries_from(first).map(|(&place, _)| place);
        let mut places: Vec<Place> = places.take(CLOSE_SLICE + 1).collect();
        if places.len() > CLOSE_SLICE {
            self.to_close.extend(places.pop());
        }
        places.into_iter().for_each(|place| self.close_left_behind(place));
    }

    fn close_left_behind(&mut self, place @ (session, _): Place) {
        match self.entries[&place].key {
            Some(key) => {
                self.act_for(session);
                self.engine.close(key);
                self.mark_changed(place);
            }
            None => self.remove_entry(place),
        }
    }

    pub(super) fn forget_if_finished(&mut self, id: SessionId) {
        if let Some(&Session { owner: Owner { token: None, uid, .. }, entries: 0, .. }) =
            self.sessions.get(&id)
        {
            self.sessions.remove(&id);
            self.persistence.session_removed(id);
            self.forget_user_if_idle(uid);
        }
    }

    fn forget_user_if_idle(&mut self, uid: u32) {
        if self.users.get(&uid) == Some(&Usage::default()) {
            self.users.remove(&uid);
        }
    }

    pub(super) fn end_slow_clients(&mut self) {
        let (now, limit) = (self.scheduler.now(), self.settings.frame_time);
        let is_slow = |client: &Client| client.due_since.is_some_and(|since| now - since >= limit);
        let slow: Vec<ClientId> =
            self.clients.iter().filter(|(_, client)| is_slow(client)).map(|(&id, _)| id).collect();
        for id in slow {
            self.end_client(id, Some(&format_args!("it sent no whole frame within {limit:?}")));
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
        let absent: Vec<SessionId> =
            self.sessions.iter().filter(|(_, it)| is_given_up(it)).map(|(&id, _)| id).collect();
        for id in absent {
            tracing::info!(
                pid = self.owner(id).pid,
                "a client has not returned; closing its connections"
            );
            self.end_session(id);
        }
    }
}

impl Session {
    pub(super) const fn is_away(&self) -> bool {
        self.client.is_none() && self.owner.token.is_some()
    }
}
