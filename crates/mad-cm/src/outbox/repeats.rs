//! When a message is sent again, and when it is given up.

use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::CommId;
use mad_wire::cm::MessageKind;

use super::Outbox;
use super::responsiveness::Verdict;
use super::unanswered::Unanswered;
use crate::{Silence, TimerProfile};

const MAX_EARLY_REPEATS: u8 = 8;

/// What [`Outbox::handle_one_timeout`] did.
pub(crate) enum Timeout {
    Handled,
    GaveUp(CommId, Address, Silence),
}

/// `wait`, and up to a `share`th of it more. Messages that were lost together would otherwise
/// collide again on every repeat.
fn jittered(wait: Duration, share: u32, seed: u64, (id, copy): (CommId, u8)) -> Duration {
    let mut rng = fastrand::Rng::with_seed(seed ^ u64::from(id.0) << 8 ^ u64::from(copy));
    wait + Duration::from_nanos(rng.u64(..=wait.as_nanos() as u64 / u64::from(share)))
}

impl Outbox {
    /// Spends one of the message's tries.
    pub(super) fn try_now(&mut self, now: Instant, id: CommId) {
        let Some(entry) = self.unanswered.get_mut(&id) else { return };
        let (kind, schedule) = (entry.outgoing.kind, entry.outgoing.schedule);
        let wait = match self.profile {
            TimerProfile::Adaptive => {
                jittered(schedule.interval(), 16, self.jitter_seed, (id, entry.tries))
            }
            TimerProfile::Linux => schedule.interval(),
        };
        entry.tries += 1;
        entry.next_try = now + wait;
        // An APR does not say which LAP it answers, so a spare one could be taken for the next's.
        let may_repeat_early = self.profile == TimerProfile::Adaptive
            && entry.tries == 1
            && schedule.retries > 0
            && kind != MessageKind::Lap;
        self.send(now, id, may_repeat_early);
    }

    /// Repeats a REP because the REQ has come again, which spends no try.
    pub(crate) fn repeat_now(&mut self, now: Instant, id: CommId) {
        let may_repeat_early = self.unanswered.get(&id).is_some_and(|it| it.next_early.is_some());
        self.send(now, id, may_repeat_early);
    }

    fn send(&mut self, now: Instant, id: CommId, may_repeat_early: bool) {
        let Some(entry) = self.unanswered.get_mut(&id) else { return };
        let responsiveness = &mut self.pacer.peers[entry.peer].responsiveness;
        let queue = if entry.is_request() { &mut self.requests } else { &mut self.replies };
        queue.push_back(entry.copy(now, responsiveness.on_sent()));
        entry.next_early =
            (may_repeat_early && entry.early_repeats < MAX_EARLY_REPEATS).then(|| {
                let wait = responsiveness.wait(entry.early_repeats);
                now + jittered(wait, 4, self.jitter_seed, (id, entry.copies))
            });
        self.timers.set(id, entry.next_timer());
    }

    /// Takes an MRA, which asks for `time`. `false` if this try had its MRA already.
    ///
    /// It ends the early repeats and stretches one wait. Linux would stretch every later wait too,
    /// which makes one lost packet cost a minute.
    pub(crate) fn postpone(&mut self, now: Instant, id: CommId, time: Duration) -> bool {
        let Some(entry) = self.unanswered.get_mut(&id) else { return false };
        if entry.tries <= entry.mra.map_or(0, |(of_try, _)| of_try) {
            return false;
        }
        let until = now + time.max(entry.outgoing.schedule.interval());
        // Without the early repeat there would have been no MRA yet, so the second try keeps its
        // time. Otherwise a busy moment and a lost RTU together would cost a minute.
        if entry.tries > 1 || entry.early_repeats == 0 {
            entry.next_try = until;
        }
        (entry.mra, entry.next_early) = (Some((entry.tries, until)), None);
        let peer = entry.peer;
        self.pacer.peers[peer].responsiveness.on_heard(now);
        self.pacer.leave(peer, &mut entry.place);
        self.timers.set(id, entry.next_timer());
        self.fill_windows(now, peer);
        true
    }

    /// Works off one timer. `None` if none is due.
    pub(crate) fn handle_one_timeout(&mut self, now: Instant) -> Option<Timeout> {
        let id = self.timers.pop_due(now)?;
        let entry = self.unanswered.get_mut(&id)?;
        let peer = entry.peer;
        let is_out_of_tries =
            entry.next_try <= now && entry.tries > entry.outgoing.schedule.retries;
        if is_out_of_tries && let Some((_, asked_for)) = entry.mra {
            entry.next_try = entry.next_try.max(asked_for);
        }
        if entry.deadline <= now || (is_out_of_tries && entry.next_try <= now) {
            return self.give_up(now, id);
        }
        // Its answer is overdue, so it will not crowd our receive queue along with the others.
        self.pacer.leave_port_window(peer, &mut entry.place);
        if entry.holds_place_until().is_some_and(|until| until <= now) {
            // More requests would only make a queue that is being worked off longer.
            let moved = self.pacer.peers[peer].responsiveness.moved_towards(entry.first_serial);
            match moved.map(|at| at + Unanswered::HOLD).filter(|&until| now < until) {
                Some(until) => entry.holds_until = until,
                None => self.pacer.leave(peer, &mut entry.place),
            }
        }
        if entry.next_try <= now {
            self.try_now(now, id);
        } else if entry.next_early.is_some_and(|at| at <= now) {
            match self.pacer.peers[peer].responsiveness.judge(now, entry.serial) {
                Verdict::Repeat => {
                    entry.early_repeats += 1;
                    self.send(now, id, true);
                }
                Verdict::AskAgainAt(later) => {
                    // Thousands may wait on one peer, so each asks ever more seldom.
                    entry.next_early = Some(later.max(now + (now - entry.first_sent)));
                    self.timers.set(id, entry.next_timer());
                }
            }
        } else {
            self.timers.set(id, entry.next_timer());
        }
        self.fill_windows(now, peer);
        Some(Timeout::Handled)
    }

    fn give_up(&mut self, now: Instant, id: CommId) -> Option<Timeout> {
        let entry = self.unanswered.get_mut(&id)?;
        if (entry.outgoing.kind, entry.tries) == (MessageKind::Dreq, 0) {
            // Its turn never came. Unless it leaves now, the peer keeps the connection for ever.
            self.requests.push_back(entry.copy(now, entry.serial));
        }
        Some(Timeout::GaveUp(id, entry.outgoing.to, entry.silence(now)))
    }
}
