//! A run in words.

use std::fmt::{self, Debug, Write};

use mad_cm::{End, EventKind};
use mad_wire::Mad;
use mad_wire::cm::Message;

use crate::invariants::Violation;
use crate::node::{Input, Output};

/// A violation, and the steps that lead to it.
#[derive(Clone)]
pub struct Failure {
    /// What went wrong.
    pub violation: Violation,
    /// One line for each step.
    pub trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.violation)?;
        (1..).zip(&self.trace).try_for_each(|(number, step)| writeln!(f, "{number:4}. {step}"))
    }
}

/// As `Display`, so that `unwrap` prints the trace.
impl Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An event in brief, such as `Closed(Rejected 28)`.
pub fn describe(event: &EventKind) -> String {
    let variant = |value: &dyn Debug| -> String {
        format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    };
    let end = |end: &End| match end {
        End::Rejected(rejection) => format!("Rejected {}", rejection.reason.0),
        End::LookupRefused(status, _) => format!("LookupRefused {}", status.0),
        End::PathRefused(status, _) => format!("PathRefused {}", status.0),
        End::TimedOut(silence) => format!("TimedOut {}", silence.message),
        other => variant(other),
    };
    match event {
        EventKind::Established(by) => format!("Established({})", variant(by)),
        EventKind::Closed(why) => format!("Closed({})", end(why)),
        EventKind::PathLoaded(Err(why)) => format!("PathLoaded({})", end(why)),
        other => variant(other),
    }
}

/// The kind of a message, and the IDs of its sender and its receiver.
fn name(mad: &Mad) -> String {
    let ids = mad.body::<mad_wire::cm::Rtu>();
    let (from, to) = (ids.local_comm_id(), ids.remote_comm_id());
    match Message::view(mad) {
        None => "an unknown MAD".into(),
        Some(first @ (Message::Req(_) | Message::SidrReq(_) | Message::SidrRep(_))) => {
            format!("{} {from}", first.kind())
        }
        Some(Message::Rej(rej)) => format!("REJ {} {from}>{to}", rej.reason().0),
        Some(message) => format!("{} {from}>{to}", message.kind()),
    }
}

/// One step of a host, and what came of it.
pub(crate) fn tell(host: usize, input: &Input, output: Option<&Output>) -> String {
    let mut line = format!("{} ", char::from(b'A' + host as u8));
    _ = match input {
        Input::Connect(ask) => write!(line, "connects: {ask:?}"),
        Input::Lookup(ask) => write!(line, "looks up: {ask:?}"),
        Input::Call(id, call) => write!(line, "calls {call:?} on {id}"),
        Input::Mad(_, mad) => write!(line, "gets {}", name(mad)),
        Input::Forged(_, mad) => write!(line, "gets a forged {}", name(mad)),
        Input::Timer => write!(line, "has a timer fire"),
        Input::Mishap(mishap) => write!(line, "has a mishap: {mishap:?}"),
    };
    if let Some(Output { sent, events }) = output {
        sent.iter().for_each(|sent| _ = write!(line, "; sends {}", name(&sent.mad)));
        events
            .iter()
            .for_each(|event| _ = write!(line, "; {} {}", event.id, describe(&event.kind)));
    }
    line
}
