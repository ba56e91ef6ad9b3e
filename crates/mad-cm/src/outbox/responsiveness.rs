//! How fast one peer answers, and whether a message that it has not answered is lost.
//!
//! The estimate is TCP's (RFC 6298). A late answer alone proves little here, since it includes the
//! time of the peer's application. So, as in RFC 8985, a message counts as lost only if the peer
//! has answered a later one. A peer that answers nothing gets one probe at a time.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use mad_agent::Instant;

use super::unanswered::Unanswered;

/// The wait for a peer that has never answered.
const FIRST_WAIT: Duration = Duration::from_millis(100);
/// The least wait beyond the usual time. A busy scheduler costs milliseconds on any fabric.
const MARGIN: Duration = Duration::from_millis(20);
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How long after a loss the way to the peer counts as lossy.
const LOSS_MEMORY: Duration = Duration::from_secs(60);

/// The place of a transmission among those to the same peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Serial(u64);

/// What an answer tells of the way to the peer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Answered {
    /// The message was sent once, this long ago.
    AtOnce(Duration),
    /// It had to be repeated, so the answer may be to either copy.
    AfterLoss,
    /// It waited for the peer's application, as an MRA has told us.
    AfterMra,
    /// It was repeated, but seems only to have waited for the peer's application.
    Slowly,
}

/// What to do about a message whose answer is late.
pub(super) enum Verdict {
    Repeat,
    AskAgainAt(Instant),
}

#[derive(Clone, Copy, Debug, Hash)]
struct Estimate {
    mean: Duration,
    deviation: Duration,
}

impl Estimate {
    fn with(self, sample: Duration) -> Self {
        let deviation = (self.deviation * 3 + self.mean.abs_diff(sample)) / 4;
        Self { mean: (self.mean * 7 + sample) / 8, deviation }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Responsiveness {
    estimate: Option<Estimate>,
    /// How often the wait has doubled since the last sample. It outlasts the message that caused
    /// it, or a peer that has become slower would never give a sample again.
    back_off: u8,
    last_sent: Serial,
    /// The last copy of the message that it answered last.
    last_answered: Serial,
    /// The newest transmission that it is known to have answered, and when it did.
    furthest: Option<(Serial, Instant)>,
    /// No probe leaves before this: the peer was heard, or was probed, less than a wait ago.
    next_probe: Instant,
    is_probed: bool,
    lossy_until: Instant,
}

impl Responsiveness {
    /// How long to wait for the answer to a message that has been repeated this often.
    pub(super) fn wait(&self, repeats: u8) -> Duration {
        let usual = self.estimate.map_or(FIRST_WAIT, |it| it.mean + MARGIN.max(it.deviation * 4));
        let doubled = usual * (1 << self.back_off.max(repeats).min(8));
        doubled.min(MAX_WAIT)
    }

    /// The time within which nearly all prompt answers come.
    pub(super) fn usual_limit(&self) -> Duration {
        self.estimate.map_or(Duration::ZERO, |it| it.mean + it.deviation * 4)
    }

    /// Whether nothing has come since the last probe.
    pub(super) fn is_silent(&self) -> bool {
        self.is_probed
    }

    pub(super) fn is_lossy(&self, now: Instant) -> bool {
        now < self.lossy_until
    }

    pub(super) fn on_sent(&mut self) -> Serial {
        self.last_sent.0 += 1;
        self.last_sent
    }

    /// The peer is there. If it has only sent an MRA, its other answers are likely to be late too.
    pub(super) fn on_heard(&mut self, now: Instant) {
        (self.next_probe, self.is_probed) = (now + self.wait(0), false);
    }

    /// When the peer last came closer to answering a message. `None` if it has passed that one.
    pub(super) fn moved_towards(&self, first_copy: Serial) -> Option<Instant> {
        self.furthest.filter(|&(answered, _)| answered < first_copy).map(|(_, at)| at)
    }

    pub(super) fn on_answer(&mut self, now: Instant, [first, last]: [Serial; 2], how: Answered) {
        self.furthest = self.furthest.max(Some((first, now)));
        match how {
            Answered::AtOnce(sample) => {
                let sample = sample.min(MAX_WAIT);
                let first = Estimate { mean: sample, deviation: sample / 2 };
                self.estimate = Some(self.estimate.map_or(first, |it| it.with(sample)));
                self.back_off = 0;
            }
            Answered::AfterLoss => self.lossy_until = now + LOSS_MEMORY,
            Answered::Slowly => {}
            Answered::AfterMra => return self.on_heard(now),
        }
        self.last_answered = last;
        self.on_heard(now);
    }

    pub(super) fn judge(&mut self, now: Instant, serial: Serial) -> Verdict {
        if self.furthest.is_some_and(|(answered, _)| serial < answered) {
            return Verdict::Repeat;
        }
        if now < self.next_probe {
            return Verdict::AskAgainAt(self.next_probe);
        }
        // An answer that seemed to be to a repeat may have been to its first copy. Then the answers
        // to the messages between the two would have followed it by now.
        if serial < self.last_answered {
            self.furthest = self.furthest.map(|(_, at)| (self.last_answered, at));
            return Verdict::Repeat;
        }
        self.back_off = self.back_off.saturating_add(1);
        (self.next_probe, self.is_probed) = (now + self.wait(0), true);
        Verdict::Repeat
    }

    pub(super) fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        let Self { estimate, back_off, last_sent, last_answered, is_probed, .. } = self;
        (estimate, back_off, last_sent, last_answered, is_probed).hash(state);
        (self.next_probe - now, self.lossy_until - now).hash(state);
        self.furthest.map(|(serial, at)| (serial, at + Unanswered::HOLD - now)).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_moves_towards_a_message_until_it_has_answered_that_or_a_later_one() {
        let (mut peer, at) =
            (Responsiveness::default(), |s| Instant::ZERO + Duration::from_secs(s));
        let sent = [(); 4].map(|()| peer.on_sent());
        assert_eq!(peer.moved_towards(sent[0]), None);
        peer.on_answer(at(1), [sent[1], sent[3]], Answered::AfterLoss);
        peer.on_answer(at(2), [sent[0]; 2], Answered::Slowly);
        assert_eq!(sent.map(|it| peer.moved_towards(it)), [None, None, Some(at(1)), Some(at(1))]);
    }
}
