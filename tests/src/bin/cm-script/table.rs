//! The rows and columns: each state of Linux's CM, and each thing that can happen in it.

use std::fmt;

/// A state by its name in Linux. Ours has fewer, and is judged by how it behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    /// The message names an ID that the CM has never had.
    NoSuchId,
    ReqSent,
    MraReqRcvd,
    RepRcvd,
    MraRepSent,
    ReqRcvd,
    MraReqSent,
    RepSent,
    MraRepRcvd,
    Established,
    DreqSent,
    DreqRcvd,
    Timewait,
    /// The connection is over, and the program has not destroyed its ID.
    Idle,
}

/// The part that the CM under test plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Requester,
    Listener,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stimulus {
    /// The control, which shows that the state is reached and that the probe knows it.
    Nothing,
    /// The connection's own REQ again.
    Req,
    Mra,
    Rej,
    /// A REJ that calls the connection stale, which Linux treats apart.
    StaleRej,
    Rep,
    Rtu,
    Dreq,
    Drep,
    /// No answer, until the retries are used up.
    Silence,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    pub(crate) state: State,
    pub(crate) role: Role,
    pub(crate) stimulus: Stimulus,
}

const STATES: [(State, &str, &[Role]); 14] = {
    use Role::{Listener, Requester};
    [
        (State::NoSuchId, "NO_SUCH_ID", &[Listener]),
        (State::ReqSent, "REQ_SENT", &[Requester]),
        (State::MraReqRcvd, "MRA_REQ_RCVD", &[Requester]),
        (State::RepRcvd, "REP_RCVD", &[Requester]),
        (State::MraRepSent, "MRA_REP_SENT", &[Requester]),
        (State::ReqRcvd, "REQ_RCVD", &[Listener]),
        (State::MraReqSent, "MRA_REQ_SENT", &[Listener]),
        (State::RepSent, "REP_SENT", &[Listener]),
        (State::MraRepRcvd, "MRA_REP_RCVD", &[Listener]),
        (State::Established, "ESTABLISHED", &[Requester, Listener]),
        (State::DreqSent, "DREQ_SENT", &[Requester, Listener]),
        (State::DreqRcvd, "DREQ_RCVD", &[Requester, Listener]),
        (State::Timewait, "TIMEWAIT", &[Requester, Listener]),
        (State::Idle, "IDLE", &[Requester, Listener]),
    ]
};

const STIMULI: [(Stimulus, &str); 10] = [
    (Stimulus::Nothing, "nothing"),
    (Stimulus::Req, "REQ"),
    (Stimulus::Mra, "MRA"),
    (Stimulus::Rej, "REJ 28"),
    (Stimulus::StaleRej, "REJ 10"),
    (Stimulus::Rep, "REP"),
    (Stimulus::Rtu, "RTU"),
    (Stimulus::Dreq, "DREQ"),
    (Stimulus::Drep, "DREP"),
    (Stimulus::Silence, "silence"),
];

impl State {
    /// Whether the CM repeats a REQ or a REP in it.
    pub(crate) fn is_asking(self) -> bool {
        matches!(self, Self::ReqSent | Self::MraReqRcvd | Self::RepSent | Self::MraRepRcvd)
    }

    /// Why no program can hold Linux in this state, if that is so.
    pub(crate) fn obstacle(self) -> Option<&'static str> {
        matches!(self, Self::ReqRcvd | Self::RepRcvd)
            .then_some("rdma_cm arms an MRA before it handles the next message")
    }
}

impl Cell {
    pub(crate) fn all() -> Vec<Self> {
        let mut cells = Vec::new();
        for (state, _, roles) in STATES {
            for &role in roles {
                cells.extend(STIMULI.map(|(stimulus, _)| Self { state, role, stimulus }));
            }
        }
        cells.retain(|cell| match cell.stimulus {
            Stimulus::Req => cell.role == Role::Listener,
            Stimulus::Silence => cell.state.is_asking() || cell.state == State::DreqSent,
            _ => true,
        });
        cells
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(STATES[*self as usize].1)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Requester { "requester" } else { "listener" })
    }
}

impl fmt::Display for Stimulus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(STIMULI[*self as usize].1)
    }
}
