//! What the journal holds: one record for each thing that a successor must know.
//!
//! Fields are stored by position, here and in the types that these hold. Add one at the end, with
//! `#[serde(default)]`.

use std::time::Duration;

use mad_cm::SavedAnswer;
use mad_engine::{Handle, SavedExchange, SessionId};
use mad_stats::Stats;
use mad_wire::CommId;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Owner};

/// No daemon lives to give out a number as high as this, which leaves room to count on.
pub(super) const MAX_NUMBER: u64 = 1 << 62;
/// A handle has a request or a reply, an establishment, a close and a last notice.
const MAX_NOTICES: usize = 4;

/// It is read with parts of its own, and written with borrowed ones.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<E = Box<Entry>, S = Box<SavedExchange>> {
    Counters(Stats),
    Session(SessionId, Owner),
    Entry(SessionId, Handle, E, Option<S>),
    /// A REJ or a SIDR_REP that is still owed to a repeat, and until when since 1970.
    Answer(SavedAnswer, Duration),
}

impl Record {
    pub(super) fn is_plausible(&self) -> bool {
        match self {
            Self::Session(id, _) => *id < MAX_NUMBER,
            Self::Entry(_, handle, entry, _) => {
                entry.notices.len() <= MAX_NOTICES && (handle.0 % 2 == 1 || handle.0 < MAX_NUMBER)
            }
            _ => true,
        }
    }
}

/// What the journal says beside its records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The last communication ID and the last even handle that were given out.
    pub(crate) numbers: Option<(CommId, u64)>,
    /// Whether a record may be missing.
    pub(crate) is_behind: bool,
}
