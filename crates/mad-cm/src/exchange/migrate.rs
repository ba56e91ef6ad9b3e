//! Alternate paths: LAP and APR. Linux sends neither, and answers no LAP.

use mad_agent::{Address, Instant, Path};
use mad_stats::DropReason;
use mad_wire::cm::{Apr, AprStatus, CmMessage, Lap, MessageKind};
use mad_wire::{CommId, Guid, PKey, PortId, TimeoutExp};

use super::{Handled, Seen};
use crate::outbox::{Outgoing, Schedule};
use crate::private_data::fill;
use crate::{
    Cm, Confirmation, End, Error, EventKind, PathProposal, PrivateData, QpPath, State, wire_path,
};

/// What only a connection with an alternate path needs.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Migration {
    pub(crate) alternate: Option<QpPath>,
    /// The path of a LAP, ours or the peer's, that has no APR yet.
    proposed: Option<QpPath>,
    /// The peer's last LAP. It has no number, so a repeat is known by its content.
    last: Option<Box<Heard>>,
}

#[derive(Clone, Debug, Hash)]
struct Heard {
    lap: Lap,
    answer: Option<Apr>,
    repeated_until: Instant,
}

impl Migration {
    pub(crate) fn with_alternate(alternate: QpPath) -> Box<Self> {
        Box::new(Self { alternate: Some(alternate), ..Self::default() })
    }

    /// For [`Cm::hash_state`].
    pub(crate) fn count_time_from(&mut self, now: Instant) {
        if let Some(last) = &mut self.last {
            last.repeated_until = Instant::ZERO + (last.repeated_until - now);
        }
    }
}

impl Cm {
    pub(super) fn alternate_of(
        &self,
        (port, pkey): (PortId, PKey),
        path: &Path,
    ) -> Result<QpPath, Error> {
        if path.port.guid != port.guid {
            return Err(Error::OtherAdapter);
        }
        // The wire has one P_Key for both paths.
        if path.pkey.partition() != pkey.partition() {
            return Err(Error::OtherPartition(pkey));
        }
        wire_path::for_qp(&self.ports, path)
    }

    /// Proposes a path to fail over to, with up to 168 bytes of private data.
    /// [`EventKind::PathLoaded`] follows, unless the connection closes first.
    pub fn load_path(
        &mut self,
        now: Instant,
        id: CommId,
        path: &Path,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let private_data = fill(MessageKind::Lap, &[], private_data)?;
        let connection = self.connections.in_state(id, State::Established)?;
        connection.is_active().then_some(()).ok_or(Error::NotRequester)?;
        let (peer, pkey) = (connection.peer(), connection.pkey);
        let proposed = self.alternate_of((peer.port, pkey), path)?;
        let connection = self.connections.in_state(id, State::Established)?;
        let migration = connection.migration.get_or_insert_default();
        if migration.proposed.is_some() {
            return Err(Error::PathPending);
        }
        migration.proposed = Some(proposed.allowing_for(connection.remote_ack_delay));
        let described = wire_path::describe_alternate(&self.ports, path, connection.ack_delay);
        let lap = *wire_path::to_lap(&described)
            .set_local_comm_id(id)
            .set_remote_comm_id(connection.remote.id)
            .set_remote_qpn(connection.remote.qpn)
            .set_remote_cm_response_timeout(TimeoutExp::at_least(
                connection.peer_schedule.interval(),
            ))
            .set_private_data(private_data);
        self.outbox.ask(now, id, Outgoing::new(peer, &lap, connection.schedule), None);
        Ok(())
    }

    pub(crate) fn on_apr(&mut self, now: Instant, apr: &Apr) -> Handled {
        let id = apr.remote_comm_id();
        let connection = self.connections.named(id, apr.local_comm_id());
        if connection.ok_or(DropReason::UnknownConnection)?.state != State::Established {
            return Err(DropReason::WrongState);
        }
        if !self.outbox.was_sent(id) {
            return Ok(Seen::Before);
        }
        let outcome = match apr.status() {
            AprStatus::SUCCESS => Ok(()),
            status => Err(End::PathRefused(status, PrivateData::new(&apr.private_data()))),
        };
        self.end_lap(now, id, outcome);
        Ok(Seen::First)
    }

    pub(super) fn end_lap(&mut self, now: Instant, id: CommId, outcome: Result<(), End>) {
        self.outbox.stop(now, id);
        let Some(migration) = self.migration(id) else { return };
        let Some(proposed) = migration.proposed.take() else { return };
        if outcome.is_ok() {
            migration.alternate = Some(proposed);
        }
        self.emit(id, EventKind::PathLoaded(outcome.map(|()| Box::new(proposed))));
    }

    fn migration(&mut self, id: CommId) -> Option<&mut Migration> {
        self.connections.get_mut(id)?.migration.as_deref_mut()
    }

    pub(crate) fn on_lap(&mut self, now: Instant, from: &Address, lap: &Lap) -> Handled {
        let id = lap.remote_comm_id();
        let connection = self.connections.named(id, lap.local_comm_id());
        let connection = connection.ok_or(DropReason::UnknownConnection)?;
        if connection.is_active()
            || !matches!(connection.state, State::RepSent | State::Established)
        {
            return Err(DropReason::WrongState);
        }
        if lap.remote_qpn() != connection.local.qpn {
            return Err(DropReason::WrongQpn);
        }
        let migration = connection.migration.get_or_insert_default();
        match &migration.last {
            Some(last) if last.lap == *lap && now < last.repeated_until => {
                last.answer
                    .into_iter()
                    .for_each(|apr| self.outbox.reply_again(*from, apr.to_mad()));
                return Ok(Seen::Before);
            }
            _ if migration.proposed.is_some() => return Err(DropReason::WrongState),
            _ => {}
        }
        let patience = lap.remote_cm_response_timeout().duration();
        let interval = patience + connection.primary.timeout.duration();
        let repeated_until = now + Schedule::new(interval, connection.schedule.retries).span();
        migration.last = Some(Box::new(Heard { lap: *lap, answer: None, repeated_until }));
        let terms = (connection.pkey, connection.mtu);
        let theirs = wire_path::of_lap(lap);
        let proposed = match wire_path::reverse_alternate(&self.ports, &theirs, terms, from) {
            None => Err(AprStatus::INVALID_GID),
            Some((_, path))
                if wire_path::is_same_way(path.address, &connection.primary.address) =>
            {
                Err(AprStatus::IS_PRIMARY)
            }
            Some((_, path)) => Ok(path),
        };
        migration.proposed = proposed.ok();
        if connection.state == State::RepSent {
            self.become_established(now, id, Confirmation::Implied);
        }
        match proposed {
            Err(status) => self.send_apr(id, Apr::new().set_status(status)),
            Ok(alternate) => {
                // Most applications never look for proposals. The peer should learn that soon.
                self.timers.set(id, now + patience / 2);
                let private_data = PrivateData::new(&lap.private_data());
                self.emit(
                    id,
                    EventKind::PathProposed(Box::new(PathProposal { alternate, private_data })),
                );
            }
        }
        Ok(Seen::First)
    }

    /// Answers [`EventKind::PathProposed`], with up to 148 bytes of private data. Load the path
    /// into the queue pair before accepting it.
    ///
    /// A proposal that is not answered in half the peer's timeout is refused as not supported.
    pub fn answer_path(
        &mut self,
        id: CommId,
        status: AprStatus,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let private_data = fill(MessageKind::Apr, &[], private_data)?;
        let connection = self.connections.in_state(id, State::Established)?;
        let is_passive = !connection.is_active();
        let migration = self.migration(id).filter(|_| is_passive).ok_or(Error::Ended)?;
        let proposed = migration.proposed.take().ok_or(Error::Ended)?;
        if status == AprStatus::SUCCESS {
            migration.alternate = Some(proposed);
        }
        self.timers.cancel(id);
        self.send_apr(id, Apr::new().set_status(status).set_private_data(private_data));
        Ok(())
    }

    pub(super) fn on_path_undecided(&mut self, id: CommId) {
        if self.migration(id).and_then(|migration| migration.proposed.take()).is_some() {
            self.send_apr(id, Apr::new().set_status(AprStatus::UNSUPPORTED));
        }
    }

    fn send_apr(&mut self, id: CommId, apr: &mut Apr) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        apr.set_local_comm_id(id).set_remote_comm_id(connection.remote.id);
        self.outbox.reply(connection.peer(), apr.to_mad());
        if let Some(last) = connection.migration.as_mut().and_then(|entry| entry.last.as_mut()) {
            last.answer = Some(*apr);
        }
    }

    /// Takes the queue pair's "path migrated" event: the alternate path is now the primary one,
    /// for CM messages too.
    pub fn notify_migrated(&mut self, id: CommId) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        let Some(migration) = connection.migration.as_mut() else { return };
        if let Some(alternate) = migration.alternate.take() {
            migration.last = None;
            (connection.primary, connection.off_path) = (alternate, None);
            // The alternate path may end at another port, of which we do not keep the GID.
            connection.peer_port = Guid(0);
            self.outbox.reroute(id, |outgoing| outgoing.to = alternate.address);
        }
    }
}
