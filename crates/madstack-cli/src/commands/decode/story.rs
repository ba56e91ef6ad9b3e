//! What happened in a conversation, in one sentence.

use std::fmt::{self, Display};
use std::time::Duration;

use madstack::wire::cm::{AprStatus, Message, MessageKind, RejReason, SidrStatus, Subject};
use madstack::wire::{Qpn, ServiceId};

use super::conversation::Side;
use super::describe;

/// The messages of one kind from one side.
struct Run {
    kind: MessageKind,
    from: Side,
    count: u32,
    first: Duration,
    last: Duration,
    /// That of the first.
    verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    None,
    Rejected(Subject, RejReason),
    Found(SidrStatus, Qpn),
    Path(AprStatus),
}

pub(super) struct Story {
    service: Option<ServiceId>,
    /// In the order of their first messages.
    runs: Vec<Run>,
    /// That of the latest message.
    last_kind: Option<MessageKind>,
}

impl Story {
    pub(super) fn new(service: Option<ServiceId>) -> Self {
        Self { service, runs: Vec::new(), last_kind: None }
    }

    /// Says whether the message is a repeat.
    pub(super) fn add(&mut self, time: Duration, from: Side, message: Message<'_>) -> bool {
        let verdict = match message {
            Message::Rej(rej) => Verdict::Rejected(rej.message_rejected(), rej.reason()),
            Message::SidrRep(rep) => Verdict::Found(rep.status(), rep.qpn()),
            Message::Apr(apr) => Verdict::Path(apr.status()),
            _ => Verdict::None,
        };
        let kind = message.kind();
        let follows_itself = self.last_kind.replace(kind) == Some(kind);
        let Some(run) = self.runs.iter_mut().find(|run| (run.kind, run.from) == (kind, from))
        else {
            self.runs.push(Run { kind, from, count: 1, first: time, last: time, verdict });
            return false;
        };
        (run.count, run.last) = (run.count.saturating_add(1), time);
        // A connection can load one alternate path after another.
        let can_recur = matches!(kind, MessageKind::Lap | MessageKind::Apr);
        run.verdict == verdict && (follows_itself || !can_recur)
    }

    fn has(&self, kinds: &[MessageKind]) -> bool {
        self.runs.iter().any(|run| kinds.contains(&run.kind))
    }

    pub(super) fn is_over(&self) -> bool {
        self.has(&[MessageKind::Rej, MessageKind::Drep, MessageKind::SidrRep])
    }

    /// `hosts` are by [`Side`].
    pub(super) fn sentence(&self, hosts: [&str; 2]) -> String {
        let late = self.service.is_none().then(|| "its request is not in the capture".into());
        let clauses = self.runs.iter().filter_map(|run| self.clause(run, hosts[run.from as usize]));
        let clauses: Vec<_> = late.into_iter().chain(clauses).collect();
        let mut sentence = match &clauses[..] {
            [before @ .., last] if self.service.is_some() && !before.is_empty() => {
                format!("{}, then {last}.", before.join(", "))
            }
            _ => clauses.join("; ") + ".",
        };
        sentence[..1].make_ascii_uppercase();
        sentence
    }

    fn clause(&self, run: &Run, host: &str) -> Option<String> {
        use MessageKind::*;
        let sent = || match run.count {
            1 => format!("{} sent once", run.kind),
            count => {
                let interval = span(run.last.saturating_sub(run.first) / (count - 1));
                format!("{} sent {count} times, {interval} apart", run.kind)
            }
        };
        let awaiting = |answers: &[MessageKind], lacking: &str| match self.has(answers) {
            true => (run.count > 1).then(sent),
            false => Some(format!("{}, with no {lacking}", sent())),
        };
        let is_first = |kind| self.runs.iter().find(|run| run.kind == kind).map(|first| first.from);
        match (run.kind, run.verdict) {
            (Req, _) => awaiting(&[Rep, Rej, Mra, Rtu], "answer"),
            (SidrReq, _) => awaiting(&[SidrRep], "answer"),
            (Rep, _) => awaiting(&[Rtu, Rej], "RTU"),
            (Lap, _) if !self.has(&[Apr]) => awaiting(&[], "APR"),
            (Mra, _) if self.runs.last().is_some_and(|last| last.kind == Mra) => {
                Some(format!("{host} asked for more time, and gave no answer"))
            }
            (Mra, _) => Some(format!("{host} asked for more time")),
            (Rtu, _) if self.service.is_some() => Some(format!("connected in {}", span(run.first))),
            (Rtu, _) => Some("connected".into()),
            (Dreq, _) if is_first(Dreq) == Some(run.from) => {
                let is_crossed = self.runs.iter().filter(|run| run.kind == Dreq).count() > 1;
                let by = if is_crossed { "both ends at once" } else { host };
                let trouble = awaiting(&[Drep], "DREP").map(|trouble| format!(" ({trouble})"));
                let connected = self.runs.iter().find(|run| run.kind == Rtu);
                let held = connected.map(|rtu| span(run.first.saturating_sub(rtu.first)));
                let after = held.map(|held| format!(" after {held}")).unwrap_or_default();
                Some(format!("closed by {by}{after}{}", trouble.unwrap_or_default()))
            }
            (Drep, _) if !self.has(&[Dreq]) => Some(format!("{host} confirmed its close")),
            (_, verdict) => self.outcome(verdict, run.from, host),
        }
    }

    fn outcome(&self, verdict: Verdict, from: Side, host: &str) -> Option<String> {
        let no_listener = || match self.service {
            Some(service) => format!("rejected: no listener on {}", describe::service(service)),
            None => "rejected: no listener".into(),
        };
        Some(match verdict {
            Verdict::None => return None,
            Verdict::Rejected(_, RejReason::INVALID_SERVICE_ID)
            | Verdict::Found(SidrStatus::UNSUPPORTED, _) => no_listener(),
            Verdict::Rejected(_, RejReason::TIMEOUT) => format!("{host} gave up waiting"),
            Verdict::Rejected(_, RejReason::CONSUMER) => {
                format!("rejected by the application on {host}")
            }
            Verdict::Rejected(Subject::REQ, reason) if from == Side::Right => {
                format!("rejected: {reason}")
            }
            Verdict::Rejected(_, reason) => format!("rejected by {host}: {reason}"),
            Verdict::Found(SidrStatus::SUCCESS, qpn) => format!("found at QP {qpn}"),
            Verdict::Found(status, _) => format!("refused: {status}"),
            Verdict::Path(AprStatus::SUCCESS) => "an alternate path loaded".into(),
            Verdict::Path(status) => format!("an alternate path refused: {status}"),
        })
    }
}

fn span(time: Duration) -> impl Display {
    fmt::from_fn(move |f| {
        let (tenths, unit) = match (time.as_nanos() + 500) / 1000 {
            micros @ ..1000 => return write!(f, "{micros} µs"),
            micros @ ..999_950 => ((micros + 50) / 100, "ms"),
            micros => ((micros + 50_000) / 100_000, "s"),
        };
        write!(f, "{}.{} {unit}", tenths / 10, tenths % 10)
    })
}
