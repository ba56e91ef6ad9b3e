//! What each side says.

use std::fmt;

use mad_cm::{Connect, Lookup, Serves, Service};
use mad_port::HostEvent;
use mad_wire::Class;
use serde::{Deserialize, Serialize};

use crate::report::{Answer, PortStatus, Question};
use crate::{Decision, GroupQuery, Handle, Notice, Phase, Target};

/// The newest version of the protocol. A daemon speaks every version up to its own.
pub const VERSION: u32 = 1;

/// Counts the changes of the messages within [`VERSION`], which are all additions. A client makes no
/// request that its daemon lacks, and uses compact frames only with one of its own revision.
pub const REVISION: u32 = 1;

/// The secret by which a client claims its session from a daemon's successor.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token(pub [u64; 2]);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What a client says. Each can be said again without harm, which is how a session resumes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the arguments of the engine's methods")]
pub enum Request {
    /// The first request: the newest version that the client speaks, and a session to resume.
    Hello { version: u32, session: Option<Token> },
    /// Listens. [`Response::Listening`] or a failure follows.
    Listen { handle: Handle, service: Service, serves: Serves, backlog: usize },
    /// Has a listener that served nothing take requests.
    StartServing { handle: Handle, serves: Serves, backlog: usize },
    /// Asks for a connection.
    Connect { handle: Handle, target: Box<Target>, connect: Box<Connect> },
    /// Asks for a service's datagram queue pair.
    Lookup { handle: Handle, target: Box<Target>, lookup: Lookup },
    /// Asks for the route to a target.
    FindRoute { handle: Handle, target: Box<Target> },
    /// Decides on a connection or a lookup.
    Decide { handle: Handle, decision: Decision },
    /// Gives a handle up. Its last notice still follows.
    Close { handle: Handle },
    /// Has the daemon report the handle as lost, unless it knows it and has come as far.
    Check {
        handle: Handle,
        #[serde(default)]
        phase: Phase,
    },
    /// Asks about the daemon. [`Response::Answer`] follows.
    Ask { handle: Handle, question: Question },
    /// Asks for [`Response::Host`], on this socket. Since revision 1.
    WatchHost,
    /// Joins a multicast group until the handle is closed. [`Notice::Held`] follows. Since revision 1.
    Join { handle: Handle, group: Box<GroupQuery> },
    /// Asks for a multicast group's record. [`Notice::Group`] follows. Since revision 1.
    FindGroup { handle: Handle, group: Box<GroupQuery> },
}

/// What the daemon says.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Response {
    /// The answer to Hello: the version that both speak, the session and whether it is the one
    /// that was claimed, the class that the CM speaks on, the ports, the daemon's revision, and
    /// whether its predecessor's journal lacked something.
    Welcome {
        version: u32,
        session: Token,
        is_resumed: bool,
        class: Class,
        ports: Vec<PortStatus>,
        #[serde(default)]
        revision: u32,
        #[serde(default)]
        is_behind: bool,
    },
    /// The ports have changed.
    Ports(Vec<PortStatus>),
    /// A bond or a neighbour in the client's namespace has changed.
    Host(HostEvent),
    /// A listener has its service, with an ephemeral port in place of port 0.
    Listening { handle: Handle, service: Service },
    /// Something happened to a handle. After a resume, some notices come again.
    Notice { handle: Handle, notice: Notice },
    /// The answer to a question.
    Answer { handle: Handle, answer: Answer },
    /// Why the daemon ends this client. It closes the socket next.
    Goodbye { reason: String },
}

impl Response {
    /// The response that carries `notice`.
    pub fn of(handle: Handle, notice: Notice) -> Self {
        match notice {
            Notice::Listening(service) => Self::Listening { handle, service },
            Notice::Answer(answer) => Self::Answer { handle, answer: *answer },
            notice => Self::Notice { handle, notice },
        }
    }

    /// The notice that it carries, and for which handle.
    pub fn into_notice(self) -> Option<(Handle, Notice)> {
        match self {
            Self::Listening { handle, service } => Some((handle, Notice::Listening(service))),
            Self::Answer { handle, answer } => Some((handle, Notice::Answer(Box::new(answer)))),
            Self::Notice { handle, notice } => Some((handle, notice)),
            _ => None,
        }
    }
}
