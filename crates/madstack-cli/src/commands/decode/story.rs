//! What happened in a conversation, in one sentence.

use std::time::Duration;

use madstack::wire::cm::{AprStatus, Message, MessageKind, RejReason, SidrStatus, Subject};
use madstack::wire::{Qpn, ServiceId};

use super::conversation::{Side, USUAL_RUNGS};
use super::describe::{self, Host};
use crate::append::Append;
use crate::ladder;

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
    /// Whether the capture has times.
    is_timed: bool,
    is_over: bool,
}

impl Story {
    pub(super) fn new(service: Option<ServiceId>, is_timed: bool) -> Self {
        let runs = Vec::with_capacity(USUAL_RUNGS);
        Self { service, runs, last_kind: None, is_timed, is_over: false }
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
        self.is_over |= matches!(kind, MessageKind::Rej | MessageKind::Drep | MessageKind::SidrRep);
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
        self.is_over
    }

    /// `hosts` are by [`Side`].
    pub(super) fn write(&self, out: &mut Vec<u8>, hosts: [Host; 2]) {
        let (start, mut last_clause) = (out.len(), None);
        let separator = if self.service.is_some() { ", " } else { "; " };
        if self.service.is_none() {
            out.text("its request is not in the capture");
        }
        for run in &self.runs {
            let before = out.len();
            let at = if before == start { before } else { out.text(separator).len() };
            self.write_clause(out, run, hosts[run.from as usize]);
            if out.len() == at {
                out.truncate(before);
            } else if at > start && self.service.is_some() {
                last_clause = Some(at);
            }
        }
        if let Some(at) = last_clause {
            out.text("then ")[at..].rotate_right("then ".len());
        }
        out.text(".")[start].make_ascii_uppercase();
    }

    fn first(&self, kind: MessageKind) -> Option<&Run> {
        self.runs.iter().find(|run| run.kind == kind)
    }

    /// Writes nothing for a run that went as it should, and that another clause implies.
    fn write_clause(&self, out: &mut Vec<u8>, run: &Run, host: Host) {
        use MessageKind::*;
        match run.kind {
            Req => self.write_tries(out, run, &[Rep, Rej, Mra, Rtu], "answer"),
            SidrReq => self.write_tries(out, run, &[SidrRep], "answer"),
            Rep => self.write_tries(out, run, &[Rtu, Rej], "RTU"),
            Lap if !self.has(&[Apr]) => self.write_tries(out, run, &[], "APR"),
            Mra => {
                describe::write_host(out, host);
                out.text(" asked for more time");
                if self.runs.last().is_some_and(|last| last.kind == Mra) {
                    out.text(", and gave no answer");
                }
            }
            Rtu if self.service.is_some() && self.is_timed => {
                write_span(out.text("connected in "), run.first);
            }
            Rtu => _ = out.text("connected"),
            Dreq if self.first(Dreq).is_some_and(|first| first.from == run.from) => {
                match self.runs.iter().filter(|run| run.kind == Dreq).count() {
                    1 => describe::write_host(out.text("closed by "), host),
                    _ => _ = out.text("closed by both ends at once"),
                }
                if let Some(rtu) = self.first(Rtu).filter(|_| self.is_timed) {
                    write_span(out.text(" after "), run.first.saturating_sub(rtu.first));
                }
                if run.count > 1 || !self.has(&[Drep]) {
                    self.write_tries(out.text(" ("), run, &[Drep], "DREP");
                    out.text(")");
                }
            }
            Drep if !self.has(&[Dreq]) => {
                describe::write_host(out, host);
                out.text(" confirmed its close");
            }
            _ => self.write_outcome(out, run, host),
        }
    }

    /// Tells of a message that was repeated, or had none of its `answers`.
    fn write_tries(&self, out: &mut Vec<u8>, run: &Run, answers: &[MessageKind], lacking: &str) {
        let is_answered = self.has(answers);
        if run.count > 1 {
            out.text(run.kind.name()).text(" sent ").number(run.count).text(" times");
            if self.is_timed {
                write_span(out.text(", "), run.last.saturating_sub(run.first) / (run.count - 1));
                out.text(" apart");
            }
        } else if !is_answered {
            out.text(run.kind.name()).text(" sent once");
        }
        if !is_answered {
            out.text(", with no ").text(lacking);
        }
    }

    fn write_outcome(&self, out: &mut Vec<u8>, run: &Run, host: Host) {
        match run.verdict {
            Verdict::None => {}
            Verdict::Rejected(_, RejReason::INVALID_SERVICE_ID)
            | Verdict::Found(SidrStatus::UNSUPPORTED, _) => {
                out.text("rejected: no listener");
                if let Some(service) = self.service {
                    describe::write_service(out.text(" on "), service);
                }
            }
            Verdict::Rejected(_, RejReason::TIMEOUT) => {
                describe::write_host(out, host);
                out.text(" gave up waiting");
            }
            Verdict::Rejected(_, RejReason::CONSUMER) => {
                describe::write_host(out.text("rejected by the application on "), host);
            }
            Verdict::Rejected(Subject::REQ, reason) if run.from == Side::Right => {
                out.text("rejected: ").display(reason);
            }
            Verdict::Rejected(_, reason) => {
                describe::write_host(out.text("rejected by "), host);
                out.text(": ").display(reason);
            }
            Verdict::Found(SidrStatus::SUCCESS, qpn) => _ = out.text("found at QP ").display(qpn),
            Verdict::Found(status, _) => _ = out.text("refused: ").display(status),
            Verdict::Path(AprStatus::SUCCESS) => _ = out.text("an alternate path loaded"),
            Verdict::Path(status) => _ = out.text("an alternate path refused: ").display(status),
        }
    }
}

fn write_span(out: &mut Vec<u8>, time: Duration) {
    let (tenths, unit) = match ladder::micros(time) {
        micros @ ..1000 => {
            out.number(micros).text(" µs");
            return;
        }
        micros @ ..999_950 => ((micros + 50) / 100, " ms"),
        micros => (micros.saturating_add(50_000) / 100_000, " s"),
    };
    out.number(tenths / 10).text(".").number(tenths % 10).text(unit);
}
