//! What happened in a conversation, in one sentence.

use std::time::Duration;

use madstack::wire::cm::{AprStatus, Message, MessageKind, RejReason, SidrStatus, Subject};
use madstack::wire::{CommId, Qpn, ServiceId};

use super::conversation::{Side, USUAL_RUNGS};
use super::describe::{self, Host};
use super::moment::Moment;
use crate::append::Append;
use crate::ladder;

/// Beyond this many runs, a REP or REJ that differs from the others gets no clause of its own.
const MAX_RUNS: usize = 12;

/// The messages of one kind from one side. REPs and REJs also share their verdict.
struct Run {
    kind: MessageKind,
    from: Side,
    count: u32,
    first: Moment,
    last: Moment,
    /// The shortest and the longest time from one to the next, in seconds.
    gaps: [f32; 2],
    /// That of the first.
    verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    None,
    Accepted(CommId, Qpn),
    Rejected(Subject, RejReason),
    /// A REJ that leaves the connection alive.
    Stray(Subject, RejReason),
    Found(SidrStatus, Qpn),
    Path(AprStatus),
}

pub(super) struct Story {
    /// `None` until the request is seen.
    pub(super) service: Option<ServiceId>,
    /// In the order in which they are told.
    runs: Vec<Run>,
    /// That of the latest message.
    last_kind: Option<MessageKind>,
    /// The responder's ID in the REP that counts.
    responder: Option<CommId>,
    /// Whether the capture has times.
    pub(super) is_timed: bool,
    is_rejected: bool,
    is_finished: bool,
}

impl Story {
    pub(super) fn new(is_timed: bool) -> Self {
        Self {
            service: None,
            runs: Vec::with_capacity(USUAL_RUNGS),
            last_kind: None,
            responder: None,
            is_timed,
            is_rejected: false,
            is_finished: false,
        }
    }

    /// Says whether the message is a repeat. `responder` is that side's ID in the message.
    pub(super) fn add(
        &mut self,
        time: Moment,
        from: Side,
        responder: Option<CommId>,
        message: Message<'_>,
    ) -> bool {
        let (kind, verdict) = (message.kind(), self.judge(responder, message));
        let follows_itself = self.last_kind.replace(kind) == Some(kind);
        let goes_by_verdict = matches!(kind, MessageKind::Rep | MessageKind::Rej);
        let is_alike = |run: &Run| (run.kind, run.from) == (kind, from);
        let is_same = |run: &Run| is_alike(run) && (!goes_by_verdict || run.verdict == verdict);
        let place = self.runs.iter().position(is_same).or_else(|| {
            self.runs.iter().rposition(is_alike).filter(|_| self.runs.len() >= MAX_RUNS)
        });
        let Some(place) = place else {
            let gaps = [f32::MAX, 0.0];
            let run = Run { kind, from, count: 1, first: time, last: time, gaps, verdict };
            self.runs.insert(self.place_for(kind), run);
            return false;
        };
        let run = &mut self.runs[place];
        let gap = time.distance(run.last).as_secs_f32();
        run.gaps = [run.gaps[0].min(gap), run.gaps[1].max(gap)];
        (run.count, run.last) = (run.count.saturating_add(1), time);
        // A connection can load one alternate path after another.
        let can_recur = matches!(kind, MessageKind::Lap | MessageKind::Apr);
        run.verdict == verdict && (follows_itself || !can_recur)
    }

    /// Follows whether the connection lives.
    fn judge(&mut self, responder: Option<CommId>, message: Message<'_>) -> Verdict {
        self.is_finished |= matches!(message, Message::Drep(_) | Message::SidrRep(_));
        match message {
            Message::Rep(rep) => {
                if std::mem::take(&mut self.is_rejected) || self.responder.is_none() {
                    self.responder = responder;
                }
                Verdict::Accepted(rep.local_comm_id(), rep.local_qpn())
            }
            Message::Rtu(_) => {
                (self.responder, self.is_rejected) = (responder, false);
                Verdict::None
            }
            Message::Rej(rej) => {
                let (subject, reason) = (rej.message_rejected(), rej.reason());
                let is_late = subject == Subject::REQ && self.has(&[MessageKind::Rtu]);
                if is_late || responder.zip(self.responder).is_some_and(|(its, own)| its != own) {
                    return Verdict::Stray(subject, reason);
                }
                self.is_rejected = true;
                Verdict::Rejected(subject, reason)
            }
            Message::SidrRep(rep) => Verdict::Found(rep.status(), rep.qpn()),
            Message::Apr(apr) => Verdict::Path(apr.status()),
            _ => Verdict::None,
        }
    }

    /// A message that was overtaken is told where it belongs.
    fn place_for(&self, kind: MessageKind) -> usize {
        use MessageKind::*;
        let before =
            |kinds: &[MessageKind]| self.runs.iter().position(|run| kinds.contains(&run.kind));
        let place = match kind {
            Req | SidrReq => Some(0),
            Rep if !self.has(&[Rep]) => before(&[Rtu, Dreq, Drep]),
            Rtu => before(&[Dreq, Drep]),
            _ => None,
        };
        place.unwrap_or(self.runs.len())
    }

    fn has(&self, kinds: &[MessageKind]) -> bool {
        self.runs.iter().any(|run| kinds.contains(&run.kind))
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_rejected || self.is_finished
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
            Rep if self.first(Rep).is_some_and(|first| first.verdict != run.verdict) => {
                self.write_outcome(out, run, host);
                if run.count > 1 {
                    self.write_tries(out.text(" ("), run, &[Rtu, Rej], "RTU");
                    out.text(")");
                }
            }
            Rep => self.write_tries(out, run, &[Rtu, Rej], "RTU"),
            Lap if !self.has(&[Apr]) => self.write_tries(out, run, &[], "APR"),
            Mra => {
                describe::write_host(out, host);
                out.text(" asked for more time");
                if self.runs.last().is_some_and(|last| last.kind == Mra) {
                    out.text(", and gave no answer");
                }
            }
            Rtu => {
                out.text("connected");
                self.write_since(out, " in ", Req, run);
            }
            Dreq if self.first(Dreq).is_some_and(|first| first.from == run.from) => {
                match self.runs.iter().filter(|run| run.kind == Dreq).count() {
                    1 => describe::write_host(out.text("closed by "), host),
                    _ => _ = out.text("closed by both ends"),
                }
                self.write_since(out, " after ", Rtu, run);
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

    /// Writes nothing if the capture has the two in the wrong order.
    fn write_since(&self, out: &mut Vec<u8>, word: &str, earlier: MessageKind, run: &Run) {
        let earlier = self.first(earlier).filter(|_| self.is_timed);
        if let Some(span) = earlier.and_then(|earlier| run.first.since(earlier.first)) {
            write_span(out.text(word), span);
        }
    }

    /// Tells of a message that was repeated, or had none of its `answers`.
    fn write_tries(&self, out: &mut Vec<u8>, run: &Run, answers: &[MessageKind], lacking: &str) {
        let is_answered = self.has(answers);
        if run.count > 1 {
            out.text(run.kind.name()).text(" sent ").number(run.count).text(" times");
            if self.is_timed {
                write_gaps(out.text(", "), run);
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
            Verdict::Accepted(_, qpn) => _ = out.text("accepted anew by QP ").display(qpn),
            Verdict::Stray(subject, reason) => {
                out.text(match subject {
                    Subject::REQ => "a repeat of the REQ",
                    Subject::REP => "the extra REP",
                    _ => "another attempt",
                });
                out.text(" rejected: ").display(reason);
            }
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

/// Gaps that differ by no more than a timer's jitter are given as their mean.
fn write_gaps(out: &mut Vec<u8>, run: &Run) {
    let [shortest, longest] = run.gaps.map(Duration::from_secs_f32);
    if longest - shortest > longest / 8 {
        write_span(out, shortest);
        write_span(out.text(" to "), longest);
    } else {
        write_span(out, (run.last.distance(run.first) / (run.count - 1)).clamp(shortest, longest));
    }
    out.text(" apart");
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
