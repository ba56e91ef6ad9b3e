//! Changes of state, and what each timer means. Every exchange goes through these.

use mad_agent::Instant;
use mad_wire::CommId;
use mad_wire::cm::{CmMessage, MessageKind, Rej, RejReason, Subject};

use crate::connection::Role;
use crate::memory::{Fingerprint, Late};
use crate::{Cm, Confirmation, End, Event, EventKind, ListenerId, Silence, State};

impl Cm {
    /// The one place where a connection changes state. Leaving a state ends its timer, its
    /// repeats and its place in the backlog.
    pub(crate) fn enter(&mut self, now: Instant, id: CommId, state: State) {
        let Some((left, connection)) = self.connections.set_state(id, state) else { return };
        if let (State::ReqReceived, Role::Passive { listener, .. }) = (left, connection.role) {
            self.listeners.decided(listener);
        }
        self.outbox.stop(now, id);
        match state {
            State::RepReceived => self.timers.set(id, connection.peer_gives_up),
            State::DreqReceived => self.timers.set(id, now + self.config.drep_grace),
            _ => self.timers.cancel(id),
        }
    }

    pub(super) fn become_established(&mut self, now: Instant, id: CommId, by: Confirmation) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        // An MRA may have stretched the peer's repeats, but now it has stopped them. A notice
        // does not prove that: a stray packet raises one too.
        if by != Confirmation::QpNotice {
            let unstretched = now + connection.peer_schedule.span();
            connection.peer_gives_up = connection.peer_gives_up.min(unstretched);
        }
        self.stats.port_mut(connection.peer().port).connect_time.record(now - connection.began);
        self.enter(now, id, State::Established);
        self.emit(id, EventKind::Established(by));
    }

    /// Tells the user that it is over, unless that was done before.
    pub(super) fn tell_closed(&mut self, id: CommId, end: End) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        if !std::mem::replace(&mut connection.told_closed, true) {
            tracing::debug!(%id, peer = %connection.peer(), state = %connection.state, "{end}");
            let summary = if end.is_clean() { None } else { self.summary(id).map(Box::new) };
            self.events.push_back(Event { id, kind: EventKind::Closed(end), summary });
        }
    }

    /// Ends a connection. Should the peer repeat its REQ or REP, it gets `rej`, or else a REJ that
    /// calls the connection stale.
    pub(super) fn finish(&mut self, now: Instant, id: CommId, end: End, rej: Option<Rej>) {
        match self.wind_up(now, id, end, rej) {
            Some(timewait_ends) => self.timewait.add(id, timewait_ends),
            None => self.release(id),
        }
    }

    /// Returns the end of the connection's timewait, if it needs one.
    fn wind_up(&mut self, now: Instant, id: CommId, end: End, rej: Option<Rej>) -> Option<Instant> {
        let connection = self.connections.get(id)?;
        let (state, remote) = (connection.state, connection.remote);
        let timewait_ends = now + connection.timewait();
        // If only our REP has failed, the requester may still be asking, and gets another chance.
        let has_rep_failed = state == State::RepSent
            && match &end {
                End::TimedOut(silence) => !silence.by_deadline,
                End::Rejected(rejection) => rejection.reason == RejReason::STALE_CONNECTION,
                _ => false,
            };
        self.tell_closed(id, end);
        if !has_rep_failed {
            self.remember(now, id, rej);
        }
        self.connections.unindex(id, &remote);
        self.enter(now, id, State::Timewait);
        // Before the REP, no queue pair can have sent anything.
        (!matches!(state, State::ReqSent | State::ReqReceived)).then_some(timewait_ends)
    }

    /// Keeps the answer to a repeat of the peer's REQ or REP, for when the connection is gone.
    pub(crate) fn remember(&mut self, now: Instant, id: CommId, rej: Option<Rej>) {
        let Some(connection) = self.connections.get(id) else { return };
        let remote = connection.remote;
        let until = connection.peer_gives_up.max(now + connection.timewait());
        match (connection.role, rej) {
            (Role::Passive { service_id, listener }, _) => {
                let answer = rej.map(|mut rej| {
                    rej.set_remote_comm_id(remote.id).set_message_rejected(Subject::REQ).to_mad()
                });
                let late = Late::Req(remote.guid, remote.id);
                let fingerprint = Fingerprint::of_req(service_id, remote.qpn, remote.psn);
                self.memory.keep(late, Some(fingerprint), answer.as_ref(), until);
                if answer.is_some() {
                    self.memory.save(late);
                    // A restored connection does not know its listener.
                    if listener != ListenerId::default() {
                        self.memory.attribute(late, listener);
                    }
                }
            }
            // A requester that never established leaves a listener waiting for the RTU.
            (Role::Active { .. }, Some(rej)) => {
                let until = until.max(now + connection.peer_schedule.span());
                self.memory.keep(Late::Rep(id), None, Some(&rej.to_mad()), until);
                self.memory.save(Late::Rep(id));
            }
            (Role::Active { .. }, None) => {}
        }
    }

    pub(crate) fn release(&mut self, id: CommId) {
        let Some(connection) = self.connections.remove(id) else { return };
        if let Role::Active { source: Some((space, address)) } = connection.role {
            self.source_ports.release((space, address.port()));
        }
        self.emit(id, EventKind::Released);
    }

    /// Does what the protocol expects when the user loses interest: a request is taken back or
    /// rejected, and a connection is disconnected. Its events still follow.
    pub fn abandon(&mut self, now: Instant, id: CommId) {
        match self.state(id) {
            None => self.abandon_lookup(now, id, End::Local),
            Some(State::ReqSent) => self.cancel(now, id, End::Local),
            Some(State::ReqReceived | State::RepReceived | State::RepSent) => {
                self.refuse(now, id, *Rej::new().set_reason(RejReason::CONSUMER), End::Local);
            }
            Some(State::Established) => self.send_dreq(now, id, [0; _], None),
            Some(State::DreqReceived) => self.confirm_dreq(now, id),
            Some(State::DreqSent | State::Timewait) => {}
        }
    }

    pub(crate) fn drop_with_port(&mut self, now: Instant, id: CommId) {
        match self.state(id) {
            // The refusal cannot leave, but it is remembered in case the port comes back.
            None => return self.abandon_lookup(now, id, End::PortGone),
            Some(State::Timewait) => {}
            Some(_) => _ = self.wind_up(now, id, End::PortGone, None),
        }
        // Its queue pair has gone too, so there is nothing to wait out.
        self.release(id);
    }

    /// The peer has not answered. Like Linux, we tell it nothing when the retries are used up.
    /// A deadline is ours alone, so then the peer may still be at work, and is told.
    pub(crate) fn on_silence(&mut self, now: Instant, id: CommId, silence: Silence) {
        let end = End::TimedOut(silence);
        match silence.message {
            MessageKind::SidrReq => self.end_lookup(now, id, EventKind::Closed(end)),
            MessageKind::Lap => self.end_lap(now, id, Err(end)),
            MessageKind::Req if silence.by_deadline => self.cancel(now, id, end),
            MessageKind::Req => self.finish(now, id, end, self.cancellation(id)),
            MessageKind::Rep if silence.by_deadline => {
                self.refuse(now, id, *Rej::new().set_reason(RejReason::CONSUMER), end);
            }
            _ => self.finish(now, id, end, None),
        }
    }

    /// Our user has not acted.
    pub(crate) fn on_timer(&mut self, now: Instant, id: CommId) {
        match self.state(id) {
            None => self.abandon_lookup(now, id, End::Undecided),
            Some(State::ReqReceived | State::RepReceived) => {
                self.refuse(now, id, *Rej::new().set_reason(RejReason::CONSUMER), End::Undecided);
            }
            Some(State::Established) => self.on_path_undecided(id),
            Some(State::DreqReceived) => self.confirm_dreq(now, id),
            Some(State::ReqSent | State::RepSent | State::DreqSent | State::Timewait) => {}
        }
    }
}
