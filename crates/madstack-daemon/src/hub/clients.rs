//! The clients' sockets: accepting, reading, writing and closing them.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use mad_engine::protocol::{Request, Response};
use mad_engine::{Cause, Handle, Key, SessionId};

use super::{Hub, Session};
use crate::client::{Client, ClientId};
use crate::linger::without_lingering;

/// How long a notice that only confirms waits for another to leave with. Each write wakes a client.
const HOLD_TIME: Duration = Duration::from_millis(10);

impl Hub {
    pub(crate) fn admit(&mut self, socket: UnixStream) {
        self.last_client += 1;
        let id = self.last_client;
        let client = match Client::new(socket, self.scheduler.now(), (&self.reactor, id)) {
            Ok(client) => client,
            Err(error) => return tracing::warn!("cannot take a client on: {error}"),
        };
        let (usage, limit) = (self.usages.of(client.uid), self.settings.quotas.clients);
        self.clients.insert(id, client);
        usage.clients += 1;
        if usage.clients > limit {
            self.end_client(id, Some(&Cause::Quota { what: "clients".into(), limit }));
        }
    }

    /// Takes one round of a client's requests.
    pub(crate) fn serve(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        self.touched.push(id);
        let is_there = client.has_leftovers || client.is_stalled() || client.read(&mut self.buffer);
        let mut has_asked = false;
        while let Some(client) = self.clients.get_mut(&id) {
            let has_input = !client.socket.input.is_empty();
            // A question can take as long as hundreds of other requests, so it ends the round.
            client.has_leftovers = client.is_stalled() || (has_asked && has_input);
            if client.has_leftovers {
                return;
            }
            let taken = match (client.socket.input.take(), client.session) {
                (Ok(None), _) if is_there => return,
                (Ok(None), _) => {
                    let reason = "it closed the socket in the middle of a frame";
                    return self.end_client(id, has_input.then_some(&reason));
                }
                (Ok(Some(Request::Hello { version, session })), None) => {
                    self.welcome(id, version, session)
                }
                (Ok(Some(_)), None) => Err("its first request is no hello".into()),
                (Ok(Some(Request::WatchHost)), _) => {
                    client.watches_host = true;
                    continue;
                }
                (Ok(Some(request)), Some(session)) => {
                    has_asked = matches!(request, Request::Ask { .. });
                    self.on_request(session, request).map_err(Into::into)
                }
                (Err(bad), _) => Err(bad.to_string()),
            };
            if let Err(reason) = taken {
                self.end_client(id, Some(&reason));
            }
        }
    }

    /// Queues a response for a session's client. One that is away is told when it returns.
    pub(super) fn tell(
        &mut self,
        session: SessionId,
        response: &Response,
        kept_by: Option<Handle>,
    ) {
        match self.sessions.get_mut(&session) {
            Some(&mut Session { client: Some(client), .. }) => {
                self.queue(client, response, kept_by)
            }
            Some(away) => away.missed += 1,
            None => {}
        }
    }

    pub(super) fn queue(&mut self, id: ClientId, response: &Response, kept_by: Option<Handle>) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.queue(response, kept_by);
        self.usages.of(client.uid).queued_events += 1;
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
    }

    pub(crate) fn write_to_clients(&mut self) {
        self.touched.sort_unstable();
        self.touched.dedup();
        while let Some(id) = self.touched.pop() {
            let Some(client) = self.clients.get_mut(&id) else { continue };
            let knows_ports = |client: &Client| {
                let view = self.views.get(&client.namespace);
                view.is_some_and(|it| it.port_changes == client.port_changes)
            };
            if client.can_wait() && knows_ports(client) {
                client.watch(&self.reactor, id);
                if self.held_back.get(id).is_none() {
                    self.held_back.set(id, self.scheduler.now() + HOLD_TIME);
                }
            } else {
                self.flush(id);
            }
        }
        while !self.held_back.is_empty()
            && let Some(id) = self.held_back.pop_due(self.scheduler.now())
        {
            self.flush(id);
        }
    }

    fn flush(&mut self, id: ClientId) {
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
        client.flush(&mut self.written);
        client.watch(&self.reactor, id);
        let usage = self.usages.of(client.uid);
        usage.queued_events = usage.queued_events + client.queued() - before;
        let session = client.session;
        while let Some((session, handle)) = session.zip(self.written.pop()) {
            self.on_written(Key { session, handle });
        }
    }

    /// Ends a client that has gone, or for a reason. Its peers get what they are owed.
    fn end_client(&mut self, id: ClientId, reason: Option<&dyn std::fmt::Display>) {
        let Some(mut client) = self.clients.remove(&id) else { return };
        let usage = self.usages.of(client.uid);
        usage.clients -= 1;
        usage.queued_events -= client.queued();
        if let Some(reason) = reason {
            tracing::warn!(uid = client.uid, pid = client.pid, "ended a client: {reason}");
            self.counters.clients_ended += 1;
            client.queue(&Response::Goodbye { reason: reason.to_string() }, None);
            client.flush(&mut Vec::new());
        }
        if let Some(session) = client.session {
            self.count_client_out(client.namespace);
            self.end_session(session);
        }
        self.usages.forget_if_idle(client.uid);
        without_lingering(|| drop(client));
    }

    /// Only the hello has a deadline. A client that is paused may leave any later frame unfinished.
    pub(super) fn end_mute_clients(&mut self) {
        let (now, limit) = (self.scheduler.now(), self.settings.frame_time);
        let is_mute = |client: &Client| client.session.is_none() && now - client.accepted >= limit;
        let mute = self.clients.iter().filter(|(_, client)| is_mute(client));
        for id in mute.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.end_client(id, Some(&format_args!("it said no hello within {limit:?}")));
        }
    }
}
