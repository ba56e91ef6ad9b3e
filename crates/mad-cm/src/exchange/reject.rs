//! The REJ: refusing a connection, taking a request back, and hearing either from the peer.

use mad_agent::Instant;
use mad_stats::DropReason;
use mad_wire::cm::{CmMessage, MessageKind, Rej, RejReason, Subject};
use mad_wire::{CommId, Guid};

use super::{Handled, Seen};
use crate::memory::Late;
use crate::outbox::Schedule;
use crate::private_data::{fill, padded};
use crate::{Cm, End, Error, PrivateData, Rejection, State};

pub(super) fn set_info(rej: &mut Rej, info: &[u8]) {
    rej.set_ari(padded(info)).set_ari_length(info.len() as u8);
}

impl Cm {
    /// Refuses a request or a reply, with up to 148 bytes of private data.
    ///
    /// It is no error if the peer has given up meanwhile: the outcome is the same. Do not refuse a
    /// request with [`RejReason::TIMEOUT`]: its sender cannot match that, here as in Linux.
    pub fn reject(
        &mut self,
        now: Instant,
        id: CommId,
        reason: RejReason,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let private_data = fill(MessageKind::Rej, &[], private_data)?;
        match self.state(id) {
            Some(State::ReqReceived | State::RepReceived | State::RepSent) => {
                let rej = *Rej::new().set_reason(reason).set_private_data(private_data);
                self.refuse(now, id, rej, End::Local);
                Ok(())
            }
            Some(state @ (State::ReqSent | State::Established)) => Err(Error::WrongState(state)),
            _ => Ok(()),
        }
    }

    /// Sends `rej` with the connection's IDs, and ends the connection.
    pub(super) fn refuse(&mut self, now: Instant, id: CommId, mut rej: Rej, end: End) {
        let Some(connection) = self.connections.get(id) else { return };
        let (subject, peer_knows_id) = match connection.state {
            State::ReqReceived => (Subject::REQ, connection.sent_mra),
            State::RepReceived => (Subject::REP, true),
            _ => (Subject::OTHER, true),
        };
        rej.set_local_comm_id(if peer_knows_id { id } else { CommId(0) })
            .set_remote_comm_id(connection.remote.id)
            .set_message_rejected(subject);
        if rej.reason() == RejReason::TIMEOUT {
            set_info(&mut rej, &connection.local.guid.0.to_be_bytes());
        }
        self.outbox.reply(connection.peer(), rej.to_mad());
        self.finish(now, id, end, Some(rej));
    }

    /// The REJ that takes our REQ back. We do not know the listener's ID, and only a timeout that
    /// names our node GUID lets it find the request without.
    pub(super) fn cancellation(&self, id: CommId) -> Option<Rej> {
        let mut rej = Rej::new();
        rej.set_local_comm_id(id)
            .set_message_rejected(Subject::OTHER)
            .set_reason(RejReason::TIMEOUT);
        set_info(&mut rej, &self.connections.get(id)?.local.guid.0.to_be_bytes());
        Some(rej)
    }

    pub(super) fn cancel(&mut self, now: Instant, id: CommId, end: End) {
        let rej = self.cancellation(id).filter(|_| self.outbox.was_sent(id));
        if let Some((rej, connection)) = rej.zip(self.connections.get(id)) {
            self.outbox.after_requests(connection.peer(), rej.to_mad());
        }
        self.finish(now, id, end, rej);
    }

    pub(crate) fn on_rej(&mut self, now: Instant, rej: &Rej) -> Handled {
        let (ari, reason) = (rej.ari(), rej.reason());
        let (ours, theirs) = (rej.remote_comm_id(), rej.local_comm_id());
        let id = if reason == RejReason::TIMEOUT {
            let guid = Guid(u64::from_be_bytes(ari.first_chunk().copied().unwrap_or_default()));
            match self.connections.with_remote_id(guid, theirs) {
                Some(id) => id,
                None => return self.on_early_cancel(now, guid, theirs),
            }
        } else {
            // A listener that takes its REP back names an ID that only the REP would have told us.
            let awaits_rep = self.state(ours) == Some(State::ReqSent);
            let is_of_req = awaits_rep || rej.message_rejected() == Subject::REQ;
            let theirs = if is_of_req { CommId(0) } else { theirs };
            self.connections.named(ours, theirs).ok_or(DropReason::UnknownConnection)?.local.id
        };
        let connection = self.connections.get_mut(id).ok_or(DropReason::UnknownConnection)?;
        match connection.state {
            State::Timewait => return Ok(Seen::Before),
            State::DreqReceived => return Err(DropReason::WrongState),
            // The RTU's private data must not come back in a DREP.
            _ => connection.private_data = Box::default(),
        }
        let info = ari[..rej.ari_length().into()].into();
        let private_data = PrivateData::new(&rej.private_data());
        self.outbox.on_answer(now, id);
        self.finish(now, id, End::Rejected(Rejection { reason, info, private_data }), None);
        Ok(Seen::First)
    }

    /// A cancel for a REQ that we do not hold: it has ended here too, or it is still on its way.
    fn on_early_cancel(&mut self, now: Instant, guid: Guid, theirs: CommId) -> Handled {
        let late = Late::Req(guid, theirs);
        if theirs != CommId(0) && self.memory.recall(late, None).is_none() {
            // Its sender no longer repeats it, so it can only be late by one trip.
            let until = now + Schedule::new(crate::Timing::default().timeout, 0).span();
            self.memory.keep(late, None, None, until);
        }
        Err(DropReason::UnknownConnection)
    }
}
