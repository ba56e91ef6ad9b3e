//! Telling a daemon that has stopped from one that waits for a slow peer.

use std::time::Duration;

use mad_agent::Instant;

use super::session::{KNOCK_LATER, PATIENCE};

/// After this much silence, the daemon is asked whether it still runs.
const DOUBT_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) enum Pulse {
    /// Nothing waits for the daemon.
    Unwatched,
    /// Its silence is doubtful from this time on.
    GoodUntil(Instant),
    /// It has been asked, and has not answered. From this time on it counts as stopped.
    DoubtfulUntil(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Nothing,
    /// Ask it a question.
    Doubtful,
    Stopped,
}

impl Pulse {
    /// The daemon has been given work. Returns the time of the first look, if none was due.
    pub(super) fn watch(&mut self, now: Instant) -> Option<Instant> {
        matches!(self, Self::Unwatched).then(|| self.hear(now)).and_then(|()| self.next_look())
    }

    pub(super) fn hear(&mut self, now: Instant) {
        *self = Self::GoodUntil(now + DOUBT_AFTER);
    }

    pub(super) const fn next_look(&self) -> Option<Instant> {
        match *self {
            Self::Unwatched => None,
            Self::GoodUntil(look) | Self::DoubtfulUntil(look) => Some(look),
        }
    }

    pub(super) fn look(&mut self, now: Instant, is_awaited: bool) -> Finding {
        let finding;
        (*self, finding) = match self {
            _ if self.next_look().is_none_or(|look| now < look) => return Finding::Nothing,
            _ if !is_awaited => (Self::Unwatched, Finding::Nothing),
            Self::GoodUntil(_) => (Self::DoubtfulUntil(now + PATIENCE), Finding::Doubtful),
            _ => (Self::DoubtfulUntil(now + KNOCK_LATER), Finding::Stopped),
        };
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(seconds)
    }

    #[test]
    fn only_a_daemon_that_leaves_a_question_unanswered_has_stopped() {
        let mut pulse = Pulse::Unwatched;
        assert_eq!((pulse.watch(at(0)), pulse.watch(at(1))), (Some(at(2)), None));
        // However long the client itself was stopped, the daemon gets its time to answer.
        assert_eq!(pulse.look(at(100), true), Finding::Doubtful);
        pulse.hear(at(109));
        assert_eq!(pulse.look(at(110), true), Finding::Nothing);
        assert_eq!(pulse.look(at(111), true), Finding::Doubtful);
        assert_eq!(pulse.look(at(120), true), Finding::Nothing);
        assert_eq!(pulse.look(at(121), true), Finding::Stopped);
        assert_eq!((pulse.look(at(122), false), pulse.next_look()), (Finding::Nothing, None));
    }
}
