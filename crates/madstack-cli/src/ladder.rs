//! Messages between two hosts, drawn as a ladder.

use std::fmt;
use std::time::Duration;

use madstack::wire::cm::{AprStatus, Message, RejReason, SidrStatus};
use madstack::wire::{Qpn, TimeoutExp};

use crate::append::Append;

/// The room between the two rails.
const WIDTH: usize = 30;

#[derive(Debug)]
pub(crate) struct Ladder {
    pub(crate) left: String,
    pub(crate) right: String,
    pub(crate) rungs: Vec<Rung>,
}

#[derive(Debug)]
pub(crate) struct Rung<R = String> {
    /// Since the first message.
    pub(crate) time: Duration,
    pub(crate) is_from_left: bool,
    pub(crate) message: &'static str,
    pub(crate) is_lost: bool,
    pub(crate) remark: R,
}

impl fmt::Display for Ladder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = Vec::new();
        draw_heading(&mut out, self.left.as_bytes(), self.right.as_bytes());
        for rung in &self.rungs {
            rung.draw(&mut out).text(&rung.remark);
        }
        f.write_str(&String::from_utf8_lossy(&out))
    }
}

pub(crate) fn draw_heading(out: &mut Vec<u8>, left: &[u8], right: &[u8]) {
    out.text("          ms  ").extend_from_slice(left);
    out.repeated(b' ', 2 + WIDTH.saturating_sub(left.len() + right.len())).extend_from_slice(right);
}

impl<R> Rung<R> {
    /// Begins a new line, and draws all but the remark.
    pub(crate) fn draw<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let (start, end) = match (self.is_from_left, self.is_lost) {
            (true, false) => ("", ">"),
            (false, false) => ("<", ""),
            (true, true) => ("", "x       "),
            (false, true) => ("       x", ""),
        };
        let dashes = WIDTH - start.len() - end.len() - self.message.len() - 2;
        let micros = micros(self.time);
        out.text("\n").padded(micros / 1000, b' ', 8).text(".").padded(micros % 1000, b'0', 3);
        out.text("  |").text(start).repeated(b'-', dashes / 2).text(" ").text(self.message);
        out.text(" ").repeated(b'-', dashes - dashes / 2).text(end).text("|  ")
    }
}

/// To the nearest microsecond.
pub(crate) fn micros(time: Duration) -> u64 {
    let fraction = (time.subsec_nanos() + 500) / 1000;
    time.as_secs().saturating_mul(1_000_000).saturating_add(fraction.into())
}

/// A message in a few words, as the remark on its rung.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Meaning {
    Request(Qpn),
    Accepted(Qpn),
    Rejected(RejReason),
    Wait(TimeoutExp),
    Ready,
    Disconnect,
    Confirmed,
    Lookup,
    Found(Qpn),
    Refused(SidrStatus),
    PathProposed,
    PathAnswered(AprStatus),
    Repeated,
    Copy,
}

pub(crate) fn meaning(message: Message<'_>) -> Meaning {
    match message {
        Message::Req(req) => Meaning::Request(req.local_qpn()),
        Message::Rep(rep) => Meaning::Accepted(rep.local_qpn()),
        Message::Rej(rej) => Meaning::Rejected(rej.reason()),
        Message::Mra(mra) => Meaning::Wait(mra.service_timeout()),
        Message::Rtu(_) => Meaning::Ready,
        Message::Dreq(_) => Meaning::Disconnect,
        Message::Drep(_) => Meaning::Confirmed,
        Message::SidrReq(_) => Meaning::Lookup,
        Message::SidrRep(rep) if rep.status() == SidrStatus::SUCCESS => Meaning::Found(rep.qpn()),
        Message::SidrRep(rep) => Meaning::Refused(rep.status()),
        Message::Lap(_) => Meaning::PathProposed,
        Message::Apr(apr) => Meaning::PathAnswered(apr.status()),
    }
}

impl Meaning {
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        let digits = |qpn: Qpn| qpn.get().to_be_bytes();
        match self {
            Self::Request(qpn) => out.text("request from QP 0x").hex(&digits(qpn)[1..]),
            Self::Accepted(qpn) => out.text("accepted by QP 0x").hex(&digits(qpn)[1..]),
            Self::Rejected(reason) => out.text("rejected: ").display(reason),
            Self::Wait(time) => out.display(format_args!("asks for {:.1?} more", time.duration())),
            Self::Ready => out.text("ready to use"),
            Self::Disconnect => out.text("disconnect"),
            Self::Confirmed => out.text("confirmed"),
            Self::Lookup => out.text("asks for the service's QP"),
            Self::Found(qpn) => out.text("it is QP ").display(qpn),
            Self::Refused(status) => out.text("refused: ").display(status),
            Self::PathProposed => out.text("proposes an alternate path"),
            Self::PathAnswered(AprStatus::SUCCESS) => out.text("path accepted"),
            Self::PathAnswered(status) => out.text("path refused: ").display(status),
            Self::Repeated => out.text("repeated"),
            Self::Copy => out.text("the same packet, captured again"),
        };
    }
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = Vec::new();
        self.write(&mut out);
        f.write_str(&String::from_utf8_lossy(&out))
    }
}
