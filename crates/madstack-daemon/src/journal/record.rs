//! What the journal says. A later record about the same thing replaces an earlier one.
//!
//! Fields are stored by position, here and in the types that these hold. Add them at the end,
//! with `#[serde(default)]`.

use std::time::SystemTime;

use mad_agent::Namespace;
use mad_cm::{Serves, Service};
use mad_engine::{Notice, SavedExchange};
use mad_stats::Stats;
use mad_wire::CommId;
use madstack_protocol::{Handle, Token};
use serde::{Deserialize, Serialize};

use crate::hub::SessionId;

/// It is read with an `About` of its own, and written with a borrowed one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<A = Box<About>, S = Box<SavedExchange>> {
    /// The last numbers that were given out.
    Progress {
        comm_id: CommId,
        arrival: u64,
    },
    Counters(Stats),
    Session(SessionId, Owner),
    SessionGone(SessionId),
    Entry(SessionId, Handle, A, Option<S>),
    EntryGone(SessionId, Handle),
}

impl Record {
    /// Whether its numbers leave room to count on. No daemon lives to write one that does not.
    pub(super) fn is_plausible(&self) -> bool {
        const MOST: u64 = 1 << 62;
        match self {
            Self::Progress { arrival, .. } => arrival.is_multiple_of(2) && *arrival < MOST,
            Self::Session(id, _) => *id < MOST,
            _ => true,
        }
    }

    #[cfg(test)]
    pub(super) fn borrowed(&self) -> Record<&About, &SavedExchange> {
        match *self {
            Self::Progress { comm_id, arrival } => Record::Progress { comm_id, arrival },
            Self::Counters(ref stats) => Record::Counters(stats.clone()),
            Self::Session(id, owner) => Record::Session(id, owner),
            Self::SessionGone(id) => Record::SessionGone(id),
            Self::Entry(session, handle, ref about, ref saved) => {
                Record::Entry(session, handle, about, saved.as_deref())
            }
            Self::EntryGone(session, handle) => Record::EntryGone(session, handle),
        }
    }
}

/// Whose a session is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
    /// `None` once the client has gone for good, and its connections are only being closed.
    pub(crate) token: Option<Token>,
    #[serde(default, skip_serializing_if = "Namespace::is_own")]
    pub(crate) namespace: Namespace,
}

/// What the daemon knows of a handle, beside what the engine does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct About {
    pub(crate) kind: Kind,
    pub(crate) began: SystemTime,
    /// The latest notice that a returning client must have, and the handle that it went to.
    pub(crate) latest: Option<(Handle, Notice)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Kind {
    Listener {
        service: Service,
        serves: Serves,
        backlog: usize,
    },
    /// Our service, if the request came to us, and the peer.
    Connection {
        local: Option<Service>,
        remote: Box<str>,
    },
    Lookup {
        local: Option<Service>,
        remote: Box<str>,
    },
    Route,
}
