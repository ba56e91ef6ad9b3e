//! Carrying connections over to another CM, as a daemon does when it restarts.

use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::cm::{MessageKind, PortSpace};
use mad_wire::{CommId, Guid, Mad, Mtu, PKey, ServiceId, TimeoutExp};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::connection::{Connection, Role, Side};
use crate::exchange::migrate::Migration;
use crate::outbox::{Outgoing, Schedule};
use crate::private_data::without_padding;
use crate::{Cm, ListenerId, QpPath, QpType, SavedAnswer, Scoped, State, Summary};

/// All that a CM needs to take a connection on.
// This is stored, by position. Add fields at the end, with `#[serde(default)]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    state: State,
    /// What the requester asked for, on the listener's side.
    served: Option<ServiceId>,
    source: Option<(PortSpace, Scoped)>,
    sides: (Side, Side),
    /// `None` if it is the address of the primary path, as it mostly is.
    peer: Option<Address>,
    transport: QpType,
    retry_count: u8,
    pkey: PKey,
    mtu: Mtu,
    paths: (QpPath, Option<QpPath>),
    ack_delays: (TimeoutExp, TimeoutExp),
    intervals: (Duration, Duration),
    retries: u8,
    peer_gives_up_in: Duration,
    repeats: u16,
    sent_mra: bool,
    told_closed: bool,
    #[serde(with = "serde_bytes")]
    private_data: Box<[u8]>,
    /// The REQ, REP or DREQ that awaits its answer, and the time left for that.
    unanswered: Option<(MessageKind, ByteBuf, Duration)>,
    /// Zero on RoCE, where the address has it.
    #[serde(default)]
    peer_port: u64,
}

impl Cm {
    /// Describes a connection. `None` for a lookup.
    #[doc(hidden)]
    pub fn summary(&self, id: CommId) -> Option<Summary> {
        let connection = self.connections.get(id)?;
        let named = |side: &Side| Some(side.qpn).filter(|qpn| qpn.get() != 0);
        Some(Summary {
            state: connection.state,
            peer: connection.peer(),
            source: self.source(id),
            local_qpn: named(&connection.local),
            remote_qpn: named(&connection.remote),
            repeats: connection.repeats,
            is_closed: connection.told_closed,
        })
    }

    /// A copy of a connection for [`Self::restore`]. A proposal of a path is not saved: whoever
    /// began it can begin it again.
    #[doc(hidden)]
    pub fn save(&self, now: Instant, id: CommId) -> Option<Saved> {
        let this = self.connections.get(id)?;
        let (served, source) = match this.role {
            Role::Active { source } => (None, source),
            Role::Passive { service_id, .. } => (Some(service_id), None),
        };
        let waiting = self.outbox.waiting(id).filter(|(it, _)| it.kind != MessageKind::Lap);
        Some(Saved {
            state: this.state,
            served,
            source: source.map(|(space, address)| (space, Scoped(address))),
            sides: (this.local, this.remote),
            peer: this.off_path.as_deref().copied(),
            transport: this.transport,
            retry_count: this.retry_count,
            pkey: this.pkey,
            mtu: this.mtu,
            paths: (this.primary, this.migration.as_ref().and_then(|other| other.alternate)),
            ack_delays: (this.ack_delay, this.remote_ack_delay),
            intervals: (this.schedule.interval(), this.peer_schedule.interval()),
            retries: this.schedule.retries,
            peer_gives_up_in: this.peer_gives_up - now,
            repeats: this.repeats,
            sent_mra: this.sent_mra,
            told_closed: this.told_closed,
            private_data: this.private_data.clone(),
            unanswered: waiting.map(|(outgoing, deadline)| {
                (
                    outgoing.kind,
                    ByteBuf::from(without_padding(outgoing.mad.as_bytes())),
                    deadline - now,
                )
            }),
            peer_port: if this.peer().lid.is_unicast() { this.peer_port.0 } else { 0 },
        })
    }

    /// Takes a saved connection on under its old ID, and repeats its unanswered message at once.
    /// If its port has gone, it ends. `None` if the ID is in use, or if the copy lacks the message
    /// that its state waits on, so that no timer would ever end it.
    #[doc(hidden)]
    pub fn restore(&mut self, now: Instant, saved: Saved) -> Option<CommId> {
        let Saved { state, sides: (local, remote), .. } = saved;
        let peer = saved.peer.unwrap_or(saved.paths.0.address);
        let id = Some(local.id).filter(|&id| !self.is_in_use(id))?;
        let awaited = match state {
            State::ReqSent => Some(MessageKind::Req),
            State::RepSent => Some(MessageKind::Rep),
            State::DreqSent => Some(MessageKind::Dreq),
            _ => None,
        };
        let unanswered = saved
            .unanswered
            .and_then(|(kind, bytes, left)| Some((kind, Mad::from_bytes(&bytes)?, left)));
        if unanswered.map(|(kind, ..)| kind) != awaited {
            return None;
        }
        let schedule = Schedule::new(saved.intervals.0, saved.retries);
        let source = saved.source.map(|(space, address)| (space, address.0));
        if let Some((space, address)) = source.filter(|_| saved.served.is_none()) {
            self.source_ports.hold((space, address.port()));
        }
        let connection = Connection {
            state,
            role: saved.served.map_or(Role::Active { source }, |service_id| Role::Passive {
                listener: ListenerId::default(),
                service_id,
            }),
            local,
            remote,
            off_path: saved.paths.0.off_path(peer),
            peer_port: Guid(saved.peer_port),
            transport: saved.transport,
            retry_count: saved.retry_count,
            pkey: saved.pkey,
            mtu: saved.mtu,
            primary: saved.paths.0,
            migration: saved.paths.1.map(Migration::with_alternate),
            ack_delay: saved.ack_delays.0,
            remote_ack_delay: saved.ack_delays.1,
            schedule,
            peer_schedule: Schedule::new(saved.intervals.1, saved.retries),
            peer_gives_up: now + saved.peer_gives_up_in,
            began: now,
            repeats: saved.repeats,
            sent_mra: saved.sent_mra,
            told_closed: saved.told_closed,
            private_data: saved.private_data,
        };
        let timewait_ends = now + connection.timewait();
        self.connections.insert(connection);
        match state {
            State::ReqSent => {}
            State::Timewait => self.remember(now, id, None),
            // The peer may have used its queue pair again, but a late REQ is still a duplicate.
            _ if saved.told_closed => self.connections.index_id(id, &remote),
            _ => self.connections.index(id, &remote),
        }
        self.enter(now, id, state);
        if state == State::ReqReceived {
            self.timers.set(id, now + saved.peer_gives_up_in);
        }
        if !self.ports.contains_key(&peer.port) {
            self.drop_with_port(now, id);
        } else if state == State::Timewait {
            self.timewait.add(id, timewait_ends);
        } else if let Some((kind, mad, left)) = unanswered {
            self.outbox.ask(now, id, Outgoing { to: peer, kind, mad, schedule }, Some(left));
        }
        Some(id)
    }

    /// From now on, [`Self::poll_answer`] gives the REJs and SIDR_REPs that our user has caused.
    #[doc(hidden)]
    pub fn save_answers(&mut self) {
        self.memory.unsaved.get_or_insert_default();
    }

    /// The next of those, and how long its peer may still repeat the message that it answers.
    /// A successor that lacked it would take such a repeat for a new request.
    #[doc(hidden)]
    pub fn poll_answer(&mut self, now: Instant) -> Option<(SavedAnswer, Duration)> {
        self.memory.next_unsaved().map(|(answer, until)| (answer, until - now))
    }

    /// Gives that answer to repeats again, until that time.
    #[doc(hidden)]
    pub fn restore_answer(&mut self, answer: SavedAnswer, until: Instant) {
        self.memory.restore(answer, until);
    }

    /// The communication ID that was given out last. They count upwards, and wrap.
    #[doc(hidden)]
    pub const fn last_id(&self) -> CommId {
        CommId(self.last_id)
    }

    /// Goes on counting after `id`, so that none of a predecessor's IDs is used again.
    #[doc(hidden)]
    pub const fn continue_after(&mut self, id: CommId) {
        self.last_id = id.0;
    }
}
