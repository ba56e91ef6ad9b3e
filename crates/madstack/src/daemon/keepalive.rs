//! Telling a daemon that has stopped from one that waits for a slow peer.

use std::time::Duration;

use mad_agent::Instant;

/// How long work waits for a daemon that is away, or that does not answer a probe.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// After this much silence, the daemon is asked whether it still runs.
const PROBE_AFTER: Duration = Duration::from_secs(2);
/// How often a daemon that does not answer is checked on.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A check that comes later than this shows that our own process was paused.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) enum Keepalive {
    /// Nothing waits for the daemon.
    #[default]
    Idle,
    /// If it stays silent until then, it is probed.
    Waiting(Instant),
    /// It has been probed, or has gone.
    Unanswered { since: Instant, last_check: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Wait,
    /// Ask it a question.
    Probe,
    TimedOut,
}

impl Keepalive {
    /// The daemon has been given work. Returns the time of the first check, if none was due.
    pub(super) fn on_request(&mut self, now: Instant) -> Option<Instant> {
        matches!(self, Self::Idle).then(|| self.on_response(now)).and_then(|()| self.next_check())
    }

    pub(super) fn on_response(&mut self, now: Instant) {
        *self = Self::Waiting(now + PROBE_AFTER);
    }

    pub(super) const fn on_hang_up(&mut self, now: Instant) {
        if !matches!(self, Self::Unanswered { .. }) {
            *self = Self::Unanswered { since: now, last_check: now };
        }
    }

    pub(super) fn next_check(&self) -> Option<Instant> {
        match *self {
            Self::Idle => None,
            Self::Waiting(check) => Some(check),
            Self::Unanswered { last_check, .. } => Some(last_check + CHECK_INTERVAL),
        }
    }

    pub(super) fn check(&mut self, now: Instant, is_awaited: bool) -> Verdict {
        let verdict;
        (*self, verdict) = match *self {
            _ if self.next_check().is_none_or(|check| now < check) => return Verdict::Wait,
            _ if !is_awaited => (Self::Idle, Verdict::Wait),
            Self::Unanswered { since, last_check } => {
                // The time of our own pause does not count against the daemon.
                let since = if now - last_check > PAUSE { now } else { since };
                let verdict =
                    if now - since >= TIMEOUT { Verdict::TimedOut } else { Verdict::Wait };
                (Self::Unanswered { since, last_check: now }, verdict)
            }
            _ => (Self::Unanswered { since: now, last_check: now }, Verdict::Probe),
        };
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(seconds)
    }

    #[test]
    fn only_a_daemon_that_leaves_a_probe_unanswered_while_we_run_times_out() {
        let mut keepalive = Keepalive::Idle;
        assert_eq!([0, 1].map(|now| keepalive.on_request(at(now))), [Some(at(2)), None]);
        assert_eq!(keepalive.check(at(100), true), Verdict::Probe);
        keepalive.on_response(at(109));
        assert_eq!(keepalive.check(at(110), true), Verdict::Wait);
        assert_eq!(keepalive.check(at(111), true), Verdict::Probe);
        // We are paused until 200.
        assert!((200..210).all(|now| keepalive.check(at(now), true) == Verdict::Wait));
        assert_eq!(keepalive.check(at(210), true), Verdict::TimedOut);
        assert_eq!(
            (keepalive.check(at(211), false), keepalive.next_check()),
            (Verdict::Wait, None)
        );
    }
}
