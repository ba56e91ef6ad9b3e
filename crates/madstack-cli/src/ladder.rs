//! Messages between two hosts, drawn as a ladder.

use std::fmt;
use std::time::Duration;

use madstack::wire::cm::{AprStatus, Message, SidrStatus};

/// The room between the two rails.
const WIDTH: usize = 30;
const DASHES: &str = "------------------------------";

#[derive(Debug)]
pub(crate) struct Ladder {
    pub(crate) left: String,
    pub(crate) right: String,
    pub(crate) rungs: Vec<Rung>,
}

#[derive(Debug)]
pub(crate) struct Rung {
    /// Since the first message.
    pub(crate) time: Duration,
    pub(crate) is_from_left: bool,
    pub(crate) message: &'static str,
    pub(crate) is_lost: bool,
    pub(crate) remark: String,
}

impl fmt::Display for Ladder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let room = WIDTH.saturating_sub(self.left.len());
        write!(f, "{:>12}  {}  {:>room$}", "ms", self.left, self.right)?;
        self.rungs.iter().try_for_each(|rung| write!(f, "\n{rung}"))
    }
}

impl fmt::Display for Rung {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = match (self.is_from_left, self.is_lost) {
            (true, false) => ("", ">"),
            (false, false) => ("<", ""),
            (true, true) => ("", "x       "),
            (false, true) => ("       x", ""),
        };
        let Self { message, remark, .. } = self;
        let dashes = WIDTH - start.len() - end.len() - message.len() - 2;
        let (before, after) = DASHES[..dashes].split_at(dashes / 2);
        let micros = (self.time.as_nanos() + 500) / 1000;
        write!(f, "{:>8}.{:03}", micros / 1000, micros % 1000)?;
        write!(f, "  |{start}{before} {message} {after}{end}|  {remark}")
    }
}

/// A message in a few words, as the remark on its rung.
pub(crate) fn meaning(message: Message<'_>) -> impl fmt::Display {
    fmt::from_fn(move |f| match message {
        Message::Req(req) => write!(f, "request from QP {}", req.local_qpn()),
        Message::Rep(rep) => write!(f, "accepted by QP {}", rep.local_qpn()),
        Message::Rej(rej) => write!(f, "rejected: {}", rej.reason()),
        Message::Mra(mra) => write!(f, "asks for {:.1?} more", mra.service_timeout().duration()),
        Message::Rtu(_) => f.write_str("ready to use"),
        Message::Dreq(_) => f.write_str("disconnect"),
        Message::Drep(_) => f.write_str("confirmed"),
        Message::SidrReq(_) => f.write_str("asks for the service's QP"),
        Message::SidrRep(rep) if rep.status() == SidrStatus::SUCCESS => {
            write!(f, "it is QP {}", rep.qpn())
        }
        Message::SidrRep(rep) => write!(f, "refused: {}", rep.status()),
        Message::Lap(_) => f.write_str("proposes an alternate path"),
        Message::Apr(apr) if apr.status() == AprStatus::SUCCESS => f.write_str("path accepted"),
        Message::Apr(apr) => write!(f, "path refused: {}", apr.status()),
    })
}
