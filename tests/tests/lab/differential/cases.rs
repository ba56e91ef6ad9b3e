//! What the programs do, and what the link does to them.

use std::fmt;

use mad_wire::cm::MessageKind::{self, Drep, Dreq, Mra, Rej, Rep, Req, Rtu};

use self::Fault::{Crash, Loss, Outage};

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// The first message of this kind is lost.
    Loss(MessageKind),
    /// From that message on, nothing passes either way for this many seconds.
    Outage(MessageKind, u64),
    /// DREQs are lost until a REJ has passed, as if the killed program's whole host had gone down.
    Crash,
}

/// Where a program is killed. The numbers are those of `enum step` in `cm-trial.c`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kill {
    #[default]
    Never,
    ListenerAtRequest,
    ListenerAfterAccept,
    ListenerWhenOpen,
    RequesterAfterRequest,
    RequesterAtReply,
    RequesterWhenOpen,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Case {
    pub(super) faults: Vec<Fault>,
    /// Whether an earlier connection on the same path has lost its REQ and its DREQ.
    pub(super) follows_loss: bool,
    pub(super) refuses: bool,
    accept_ms: u64,
    establish_ms: u64,
    confirm_ms: u64,
    kill: Kill,
}

impl Case {
    fn with(faults: &[Fault]) -> Self {
        Self { faults: faults.into(), ..Self::default() }
    }

    fn after_loss(self) -> Self {
        Self { follows_loss: true, ..self }
    }

    /// How long the kernel may need, with room to spare.
    fn seconds(&self) -> u64 {
        let cost = |fault: &Fault| match fault {
            Fault::Outage(_, seconds) => seconds + 5,
            _ => 5,
        };
        let programs = (self.accept_ms + self.establish_ms + self.confirm_ms) / 1000;
        // A slow program draws an MRA, after which a loss costs a minute.
        let stall = if programs > 4 && !self.faults.is_empty() { 66 } else { 0 };
        let attempts = if self.kill == Kill::Never { 1 } else { 2 };
        let earlier = if self.follows_loss { 10 } else { 0 };
        earlier + self.faults.iter().map(cost).sum::<u64>() + attempts * (programs + 6) + stall
    }

    /// For `cm-trial`.
    pub(super) fn line(&self, vlan: u16) -> String {
        let Self { accept_ms, establish_ms, confirm_ms, kill, .. } = *self;
        let [follows_loss, refuses] = [self.follows_loss, self.refuses].map(u8::from);
        let (seconds, attempts) = (self.seconds(), if kill == Kill::Never { 1 } else { 2 });
        format!(
            "{vlan} {seconds} {follows_loss} {attempts} {refuses} {accept_ms} {establish_ms} \
             {confirm_ms} {}\n",
            kill as u8
        )
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.faults)?;
        let delays = [self.accept_ms, self.establish_ms, self.confirm_ms];
        for (call, ms) in ["decides", "establishes", "disconnects"].iter().zip(delays) {
            if ms > 0 {
                write!(f, ", {call} after {ms} ms")?;
            }
        }
        if self.kill != Kill::Never {
            write!(f, ", kill {:?}", self.kill)?;
        }
        let marks = [(self.refuses, ", refused"), (self.follows_loss, ", after loss")];
        marks.iter().filter(|(holds, _)| *holds).try_for_each(|(_, mark)| f.write_str(mark))
    }
}

/// The longest come first, since they start in turn.
fn sorted(mut cases: Vec<Case>) -> Vec<Case> {
    cases.sort_by_key(|case| u64::MAX - case.seconds());
    cases
}

pub(super) fn quick() -> Vec<Case> {
    let mut cases = vec![
        Case { establish_ms: 500, ..Case::with(&[Loss(Rtu)]) }.after_loss(),
        Case::with(&[Outage(Rtu, 6)]).after_loss(),
        Case::with(&[Outage(Rep, 6)]).after_loss(),
        Case::with(&[Outage(Req, 6)]),
        Case::with(&[Outage(Dreq, 6)]),
        Case { kill: Kill::ListenerWhenOpen, ..Case::with(&[Crash]) },
        Case { kill: Kill::RequesterWhenOpen, ..Case::with(&[Crash]) },
    ];
    cases.extend([Req, Rep, Rtu, Dreq, Drep].map(|kind| Case::with(&[Loss(kind)])));
    sorted(cases)
}

pub(super) fn all() -> Vec<Case> {
    let at = |kind| [Loss(kind), Outage(kind, 1), Outage(kind, 6), Outage(kind, 30)];
    let mut cases = vec![Case::default()];
    for kind in [Req, Rep, Rtu, Dreq, Drep, Rej] {
        cases.extend(at(kind).map(|fault| Case { refuses: kind == Rej, ..Case::with(&[fault]) }));
    }
    for ms in [500, 6000] {
        let next =
            |kind| [vec![], vec![Loss(kind)], vec![Outage(kind, 6)]].map(|it| Case::with(&it));
        cases.extend(next(Rep).map(|case| Case { accept_ms: ms, ..case }));
        cases.extend(next(Rej).map(|case| Case { accept_ms: ms, refuses: true, ..case }));
        cases.extend(next(Rtu).map(|case| Case { establish_ms: ms, ..case }));
        cases.extend(next(Drep).map(|case| Case { confirm_ms: ms, ..case }));
    }
    cases.extend([
        Case { accept_ms: 6000, ..Case::with(&[Loss(Mra)]) },
        Case { establish_ms: 6000, ..Case::with(&[Loss(Mra)]) },
        // Only an early repeat gets through, so that the next try draws an MRA from a quick program.
        Case { establish_ms: 3000, ..Case::with(&[Outage(Rep, 2), Loss(Rtu)]) },
        Case { accept_ms: 3500, refuses: true, ..Case::with(&[Outage(Req, 2), Loss(Rej)]) },
    ]);
    for (kill, accept_ms, establish_ms, fault) in [
        (Kill::ListenerAtRequest, 0, 0, Outage(Rej, 6)),
        (Kill::ListenerAfterAccept, 0, 1000, Loss(Rej)),
        (Kill::ListenerWhenOpen, 0, 0, Crash),
        (Kill::RequesterAfterRequest, 1000, 0, Loss(Rej)),
        (Kill::RequesterAtReply, 0, 0, Loss(Rej)),
        (Kill::RequesterWhenOpen, 0, 0, Crash),
    ] {
        let killed =
            |faults: &[Fault]| Case { kill, accept_ms, establish_ms, ..Case::with(faults) };
        cases.extend([killed(&[]), killed(&[fault])]);
    }
    sorted(cases.into_iter().flat_map(|case| [case.clone().after_loss(), case]).collect())
}
