//! Closing a connection: DREQ and DREP.

use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_stats::DropReason;
use mad_wire::cm::{CmMessage, Drep, Dreq, MessageKind, Rej, RejReason};
use mad_wire::{CommId, Guid, Mad, Qpn};

use super::{Handled, Seen};
use crate::outbox::Outgoing;
use crate::private_data::fill;
use crate::{Cm, Confirmation, End, Error, PrivateData, State};

fn drep(ours: CommId, theirs: CommId, private_data: [u8; 224]) -> Mad {
    Drep::new()
        .set_local_comm_id(ours)
        .set_remote_comm_id(theirs)
        .set_private_data(private_data)
        .to_mad()
}

impl Cm {
    /// Closes a connection, or confirms the peer's wish to, with up to 220 bytes of private data.
    /// Stop the queue pair first.
    ///
    /// If the peer is silent, [`End::TimedOut`] comes by `deadline`, or else when the retries are
    /// used up. It is no error if the connection is closing or closed already.
    pub fn disconnect(
        &mut self,
        now: Instant,
        id: CommId,
        private_data: &[u8],
        deadline: Option<Duration>,
    ) -> Result<(), Error> {
        let area = fill(MessageKind::Dreq, &[], private_data)?;
        let Some(connection) = self.connections.get_mut(id) else { return Ok(()) };
        match connection.state {
            State::Established => self.send_dreq(now, id, area, deadline),
            State::DreqReceived => {
                connection.private_data = private_data.into();
                self.confirm_dreq(now, id);
            }
            State::DreqSent | State::Timewait => {}
            state => return Err(Error::WrongState(state)),
        }
        Ok(())
    }

    pub(super) fn send_dreq(
        &mut self,
        now: Instant,
        id: CommId,
        private_data: [u8; 220],
        deadline: Option<Duration>,
    ) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.private_data = Box::default();
        let dreq = *Dreq::new()
            .set_local_comm_id(id)
            .set_remote_comm_id(connection.remote.id)
            .set_remote_qpn(connection.remote.qpn)
            .set_private_data(private_data);
        let outgoing = Outgoing::new(connection.peer(), &dreq, connection.schedule);
        self.enter(now, id, State::DreqSent);
        self.outbox.ask(now, id, outgoing, deadline);
    }

    /// Sends the DREP that is owed.
    pub(super) fn confirm_dreq(&mut self, now: Instant, id: CommId) {
        let Some(connection) = self.connections.get(id) else { return };
        self.outbox
            .reply(connection.peer(), drep(id, connection.remote.id, connection.private_data()));
        self.finish(now, id, End::Disconnected(PrivateData::default()), None);
    }

    /// Lets a peer name this queue pair again, although a connection to it has yet to end.
    #[doc(hidden)]
    pub fn forget_remote_qpn(&mut self, guid: Guid, qpn: Qpn) {
        self.connections.take_remote_qpn(guid, qpn);
    }

    /// Closes any connection to a queue pair that the peer now offers for a new one, and says
    /// whether there was one. The peer has lost that connection, most likely in a restart.
    pub(super) fn close_stale(&mut self, now: Instant, guid: Guid, qpn: Qpn) -> bool {
        let Some(old) = self.connections.take_remote_qpn(guid, qpn) else { return false };
        // The user hears of it now, since the next request for that queue pair will pass.
        self.tell_closed(old, End::Stale);
        match self.state(old) {
            Some(State::ReqReceived | State::RepReceived | State::RepSent) => {
                let rej = *Rej::new().set_reason(RejReason::STALE_CONNECTION);
                self.refuse(now, old, rej, End::Stale);
            }
            Some(State::Established) => self.abandon(now, old),
            // It is closing already, and a DREP still waits for the user to stop the queue pair.
            _ => {}
        }
        true
    }

    pub(crate) fn on_dreq(&mut self, now: Instant, from: &Address, dreq: &Dreq) -> Handled {
        let (id, theirs) = (dreq.remote_comm_id(), dreq.local_comm_id());
        let Some(connection) = self.connections.named(id, theirs) else {
            // Our DREP was lost, or we were. Either way the peer should not wait in vain.
            self.outbox.reply_again(*from, drep(id, theirs, [0; _]));
            return Ok(Seen::Before);
        };
        if dreq.remote_qpn() != connection.local.qpn {
            return Err(DropReason::WrongQpn);
        }
        // The subnet manager may have given the peer another LID since it connected.
        if from.port == connection.peer().port {
            connection.set_peer_lid(from.lid);
        }
        let private_data = PrivateData::new(&dreq.private_data());
        match connection.state {
            state @ (State::RepSent | State::Established) => {
                connection.private_data = Box::default();
                if state == State::RepSent {
                    self.become_established(now, id, Confirmation::Implied);
                }
                self.tell_closed(id, End::PeerDisconnected(private_data));
                self.enter(now, id, State::DreqReceived);
            }
            // The two DREQs crossed. Our user has stopped its queue pair already.
            State::DreqSent => {
                self.tell_closed(id, End::Disconnected(private_data));
                self.confirm_dreq(now, id);
            }
            State::DreqReceived => return Ok(Seen::Before),
            State::Timewait => {
                self.outbox.reply_again(*from, drep(id, theirs, connection.private_data()));
                return Ok(Seen::Before);
            }
            State::ReqSent | State::ReqReceived | State::RepReceived => {
                return Err(DropReason::WrongState);
            }
        }
        Ok(Seen::First)
    }

    pub(crate) fn on_drep(&mut self, now: Instant, drep: &Drep) -> Handled {
        let id = drep.remote_comm_id();
        let connection = self.connections.named(id, drep.local_comm_id());
        match connection.ok_or(DropReason::UnknownConnection)?.state {
            State::DreqSent => {
                let private_data = PrivateData::new(&drep.private_data());
                self.outbox.on_answer(now, id);
                self.finish(now, id, End::Disconnected(private_data), None);
                Ok(Seen::First)
            }
            State::Timewait => Ok(Seen::Before),
            _ => Err(DropReason::WrongState),
        }
    }
}
