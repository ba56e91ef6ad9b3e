//! When a message is sent again, and when it is given up.

use std::time::Duration;

use mad_agent::{Address, Instant};
use mad_wire::CommId;
use mad_wire::cm::MessageKind;

use super::responsiveness::Verdict;
use super::unanswered::Unanswered;
use super::{Outbox, Schedule};
use crate::{Silence, TimerProfile};

const MAX_EARLY_REPEATS: u8 = 8;

/// What [`Outbox::handle_one_timeout`] did.
pub(crate) enum Timeout {
    Handled,
    GaveUp(CommId, Address, Silence),
}

/// `wait`, and up to a quarter more. Messages that were lost together would otherwise collide again
/// on every repeat.
fn jittered(wait: Duration, seed: u64, (id, copy): (CommId, u8)) -> Duration {
    let mut rng = fastrand::Rng::with_seed(seed ^ u64::from(id.0) << 8 ^ u64::from(copy));
    wait + Duration::from_nanos(rng.u64(..=wait.as_nanos() as u64 / 4))
}

impl Outbox {
    /// Spends one of the message's tries.
    pub(super) fn try_now(&mut self, now: Instant, id: CommId) {
        let Some(entry) = self.unanswered.get_mut(&id) else { return };
        entry.tries += 1;
        entry.next_try = now + entry.schedule.between_tries();
        // An APR does not say which LAP it answers, so a spare one could be taken for the next's.
        let may_repeat_early = self.profile == TimerProfile::Adaptive
            && entry.schedule.retries > 0
            && entry.outgoing.kind != MessageKind::Lap;
        self.send(now, id, may_repeat_early);
    }

    /// Repeats a message that the peer has shown to be needed again, which spends no try.
    pub(crate) fn repeat_now(&mut self, now: Instant, id: CommId) {
        if self.profile == TimerProfile::Adaptive && self.was_sent(id) {
            let may_repeat_early =
                self.unanswered.get(&id).is_some_and(|it| it.next_early.is_some());
            self.send(now, id, may_repeat_early);
        }
    }

    /// Repeats a REP because the REQ has come again. The requester has had none of the earlier
    /// copies, so it is owed all the tries from now on, to ready its queue pair in.
    pub(crate) fn begin_again(&mut self, now: Instant, id: CommId) {
        if self.profile == TimerProfile::Adaptive
            && let Some(entry) = self.unanswered.get_mut(&id).filter(|entry| entry.mra.is_none())
        {
            (entry.tries, entry.hurried_try) = (entry.tries.min(1), Some(1));
        }
        self.repeat_now(now, id);
    }

    fn send(&mut self, now: Instant, id: CommId, may_repeat_early: bool) {
        let Some(entry) = self.unanswered.get_mut(&id) else { return };
        let responsiveness = &mut self.pacer.peers[entry.peer].responsiveness;
        let queue = if entry.is_request() { &mut self.requests } else { &mut self.replies };
        queue.push_back(entry.copy(now, responsiveness.on_sent()));
        entry.next_early =
            (may_repeat_early && entry.early_repeats < MAX_EARLY_REPEATS).then(|| {
                let wait = responsiveness.wait(entry.early_repeats);
                now + jittered(wait, self.jitter_seed, (id, entry.copies))
            });
        self.timers.set(id, entry.next_timer());
    }

    /// Takes an MRA, which asks for `time`. `false` if this try had its MRA already.
    ///
    /// As in Linux, it stretches this wait and all later ones. But an MRA that Linux would not have
    /// drawn must not stall us, or a busy moment and a lost RTU together would cost a minute.
    pub(crate) fn postpone(&mut self, now: Instant, id: CommId, time: Duration) -> bool {
        let Some(entry) = self.unanswered.get_mut(&id) else { return false };
        if entry.tries <= entry.mra.map_or(0, |(of_try, _)| of_try) {
            return false;
        }
        (entry.mra, entry.next_early) = (Some((entry.tries, now + time)), None);
        if time > entry.schedule.interval() && entry.hurried_try != Some(entry.tries) {
            // If only an early repeat got through, this try would have been Linux's first to
            // arrive. So the next one still leaves on time, as a repeat that spends no try.
            let follows_haste = entry.hurried_try == Some(entry.tries - 1);
            entry.next_early = follows_haste.then_some(entry.next_try);
            entry.schedule = Schedule::new(time, entry.schedule.retries);
            entry.next_try = now + entry.schedule.between_tries();
        }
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
        let is_out_of_tries = entry.next_try <= now && entry.tries > entry.schedule.retries;
        if is_out_of_tries {
            entry.next_try = entry.next_try.max(entry.promised_until());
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
        let is_early_due = entry.next_early.is_some_and(|at| at <= now);
        if entry.next_try <= now {
            self.try_now(now, id);
        } else if is_early_due && entry.mra.is_some_and(|(of_try, _)| of_try == entry.tries) {
            // The one that `postpone` has kept.
            self.send(now, id, false);
        } else if is_early_due {
            match self.pacer.peers[peer].responsiveness.judge(now, entry.serial) {
                Verdict::Repeat => {
                    entry.early_repeats += 1;
                    entry.hurried_try = Some(entry.tries);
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
