//! What was asked, and why it failed.

use std::fmt;

use mad_cm::{End, Rejection};
use mad_engine::Cause;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message says what was asked, of whom, the cause and the remedy.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot {}: {}", .0.0, .0.1)]
pub struct Error(Box<(String, Cause)>);

impl Error {
    pub(crate) fn new(asked: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        Self(Box::new((asked.to_string(), cause.into())))
    }

    pub(crate) fn system(asked: &str, action: &str, error: impl fmt::Display) -> Self {
        Self::new(
            asked,
            mad_port::Error::System { action: action.into(), cause: error.to_string() },
        )
    }

    /// The cause, to match on.
    pub fn kind(&self) -> &Cause {
        &self.0.1
    }

    /// The peer's REJ, if that is the cause.
    pub fn rejection(&self) -> Option<&Rejection> {
        match self.kind() {
            Cause::Ended(End::Rejected(rejection)) => Some(rejection),
            _ => None,
        }
    }
}

/// The message, since that is what `main` and `unwrap` should print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A decision that was not sent, with the handle that it would have used up.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Returned<H> {
    /// Why.
    pub error: Error,
    /// The handle, to decide again.
    pub handle: H,
}

impl<H> fmt::Debug for Returned<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

/// Drops the handle.
impl<H> From<Returned<H>> for Error {
    fn from(returned: Returned<H>) -> Self {
        returned.error
    }
}
