//! What became of a request, as a script wants to know it.

use std::process::ExitCode;

use madstack::{Cause, End, PortError, RejReason, Rejection};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    /// The listener sent a REP.
    #[default]
    Accepted,
    /// A listener is there, and sent a REJ.
    Refused,
    /// The peer's CM has no listener for it.
    NoListener,
    /// Nothing answered.
    Silent,
    /// It failed on this host, or in another way.
    Failed,
}

impl Outcome {
    pub(super) fn of(cause: &Cause) -> Self {
        match cause {
            Cause::Ended(End::Rejected(rejection)) => match rejection.reason {
                RejReason::INVALID_SERVICE_ID => Self::NoListener,
                // Some listeners choose a reason of the CM's, and Linux looks for one before that.
                RejReason::STALE_CONNECTION | RejReason::INVALID_GID | RejReason::TIMEOUT => {
                    Self::Failed
                }
                _ => Self::Refused,
            },
            Cause::Ended(End::TimedOut(_)) | Cause::Port(PortError::Unreachable(_)) => Self::Silent,
            _ => Self::Failed,
        }
    }

    /// The exit status of a probe.
    pub(super) fn status(self) -> ExitCode {
        ExitCode::from(match self {
            Self::Accepted => 0,
            Self::Failed => 1,
            Self::Refused => 4,
            Self::NoListener => 5,
            Self::Silent => 6,
        })
    }
}

/// A REJ in JSON.
#[derive(Debug, Serialize)]
pub(crate) struct Reject {
    pub(crate) reason: u16,
    private_data: String,
}

impl From<&Rejection> for Reject {
    fn from(rejection: &Rejection) -> Self {
        Self { reason: rejection.reason.0, private_data: rejection.private_data.to_hex() }
    }
}
