//! The names of an engine's work.

use serde::{Deserialize, Serialize};

/// One program's name for a listener, a connection, a transaction or a question.
///
/// The program chooses odd numbers, and the engine even ones for the requests that peers send.
/// Each side counts upwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Handle(pub u64);

/// The daemon's number for one program's session. It is 0 where a program has its own engine.
pub type SessionId = u64;

/// A handle, and whose it is. A program names only the handle, so it can reach no other's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The program's session.
    pub session: SessionId,
    /// Its name for the work.
    pub handle: Handle,
}

impl Key {
    /// The first key of a session.
    pub const fn first(session: SessionId) -> Self {
        Self { session, handle: Handle(0) }
    }

    /// This key, and the later ones of its session.
    pub const fn onwards(self) -> std::ops::RangeInclusive<Self> {
        self..=Self { handle: Handle(u64::MAX), ..self }
    }
}
