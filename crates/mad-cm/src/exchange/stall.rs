//! The MRA, which asks the peer for more time.

use mad_agent::Instant;
use mad_stats::DropReason;
use mad_wire::CommId;
use mad_wire::cm::{CmMessage, Mra, Subject};

use super::{Handled, Seen};
use crate::outbox::Schedule;
use crate::{Cm, State};

impl Cm {
    /// Answers a repeated REQ or REP that our user has yet to decide. Like Linux, we send no MRA
    /// before the peer has grown impatient.
    pub(super) fn ask_for_time(&mut self, now: Instant, id: CommId) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        let mad = Mra::new()
            .set_local_comm_id(id)
            .set_remote_comm_id(connection.remote.id)
            .set_message_mraed(if connection.is_active() { Subject::REP } else { Subject::REQ })
            .set_service_timeout(self.config.mra_timeout)
            .to_mad();
        if std::mem::replace(&mut connection.sent_mra, true) {
            return self.outbox.reply_again(connection.peer(), mad);
        }
        self.outbox.reply(connection.peer(), mad);
        // From now on the peer may wait this long after each of its tries.
        let wait = self.config.mra_timeout.duration().max(connection.peer_schedule.interval());
        let interval = wait + connection.primary.timeout.duration();
        let stretched = Schedule::new(interval, connection.peer_schedule.retries);
        connection.peer_gives_up = connection.peer_gives_up.max(now + stretched.span());
        self.timers.set(id, connection.peer_gives_up);
    }

    pub(crate) fn on_mra(&mut self, now: Instant, mra: &Mra) -> Handled {
        let (id, subject) = (mra.remote_comm_id(), mra.message_mraed());
        // An MRA does not teach us the listener's ID: only the REP does.
        let theirs = if subject == Subject::REQ { CommId(0) } else { mra.local_comm_id() };
        let connection = self.connections.named(id, theirs).ok_or(DropReason::UnknownConnection)?;
        let awaited = match connection.state {
            State::ReqSent => Subject::REQ,
            State::RepSent => Subject::REP,
            State::Established if self.outbox.was_sent(id) => Subject::OTHER,
            _ => return Err(DropReason::WrongState),
        };
        if subject != awaited {
            return Err(DropReason::WrongState);
        }
        let time = mra.service_timeout().duration() + connection.primary.timeout.duration();
        Ok(if self.outbox.postpone(now, id, time) { Seen::First } else { Seen::Before })
    }
}
