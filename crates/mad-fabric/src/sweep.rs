//! What the sweeps have in common: they hand out requests, and take their outcomes.

use mad_wire::{Lid, Mad};

mod private {
    pub trait Sealed {}

    impl Sealed for crate::CounterSweep {}
    impl Sealed for crate::Discovery {}
}

/// A job of many requests that does no I/O.
///
/// Take requests from [`Self::poll_request`] while your window has room, and give each one's
/// outcome to [`Self::handle_response`] or [`Self::handle_failure`], in any order, until
/// [`Self::is_finished`]. Deadlines and retries are the caller's.
///
/// No type outside this crate can implement it.
pub trait Sweep: private::Sealed {
    /// What it finds.
    type Report;

    /// The next request. `None` means that there is none until another outcome is in.
    fn poll_request(&mut self) -> Option<Request>;

    /// Takes the response to a request, whatever its status. A token not in flight is ignored.
    fn handle_response(&mut self, token: Token, response: &Mad);

    /// Notes that a request has no response, after any retries. A token not in flight is ignored.
    fn handle_failure(&mut self, token: Token);

    /// Notes that the local port is a limited member of the default partition, which explains why
    /// other limited members do not answer on QP1.
    fn set_limited_member(&mut self) {}

    /// The counts so far.
    fn progress(&self) -> Progress;

    /// Whether nothing is left to ask or to wait for.
    fn is_finished(&self) -> bool {
        self.progress().pending == 0
    }

    /// What was found. Before [`Self::is_finished`], that includes
    /// [`Problem::Interrupted`](crate::Problem::Interrupted).
    fn finish(self) -> Self::Report;
}

/// Names a request until its outcome is in. A sweep never uses a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub(crate) u32);

/// A Get to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// To be given back with the outcome.
    pub token: Token,
    /// Where to. It is [`Lid::PERMISSIVE`] for an SMP that carries a directed route.
    pub lid: Lid,
    /// The MAD, with a transaction ID and an M_Key of zero.
    pub mad: Mad,
}

/// How far a sweep has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Nodes found by a discovery, or addresses that a counter sweep is done with.
    pub done: usize,
    /// What `done` will reach, if that is known.
    pub total: Option<usize>,
    /// Requests handed out.
    pub requests: usize,
    /// Requests queued or in flight. Their answers may add more.
    pub pending: usize,
}
