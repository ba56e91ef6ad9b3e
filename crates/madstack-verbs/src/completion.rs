//! The outcome of a work request.

use std::ffi::CStr;
use std::fmt;

use crate::{Buffer, sys};

/// A work request that is over, with its buffer. After one has failed, the rest are flushed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The number that it was posted with.
    pub id: u64,
    /// What it was, also if it failed.
    pub work: Work,
    /// How it went.
    pub status: Status,
    /// The adapter's own code for a failure.
    pub vendor_code: u32,
    /// The immediate data of a received message, in host order.
    pub immediate: Option<u32>,
    /// If a receive was used up by the peer's RDMA write with immediate data, that write's length.
    pub written: Option<usize>,
    /// Its buffer. That of a receive has the message's length, which is zero after a failure.
    pub buffer: Buffer,
    pub(crate) raw: sys::ibv_wc,
}

impl Completion {
    /// Itself if it succeeded, and otherwise an error that describes it.
    pub fn successful(self) -> crate::Result<Self> {
        let Self { id, work, status, vendor_code, .. } = self;
        match status {
            Status::SUCCESS => Ok(self),
            _ => Err(crate::Error::Failed { id, work, status, vendor_code }),
        }
    }
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} of {} bytes: {}", self.work, self.id, self.buffer.len(), self.status)
    }
}

/// The kinds of work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Work {
    /// A message to the peer.
    Send,
    /// An RDMA write.
    Write,
    /// Room for a message from the peer.
    Receive,
    /// An RDMA read.
    Read,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Send => "send",
            Self::Write => "RDMA write",
            Self::Receive => "receive",
            Self::Read => "RDMA read",
        })
    }
}

/// An `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Status(pub u32);

impl Status {
    /// It was done.
    pub const SUCCESS: Self = Self(sys::IBV_WC_SUCCESS);
    /// It was not tried, or not finished, because the queue pair has stopped.
    pub const FLUSHED: Self = Self(sys::IBV_WC_WR_FLUSH_ERR);
    /// The peer's memory has another key, does not allow that access, or ends sooner.
    pub const REMOTE_ACCESS: Self = Self(sys::IBV_WC_REM_ACCESS_ERR);
    /// The peer did not acknowledge it.
    pub const RETRY_EXCEEDED: Self = Self(sys::IBV_WC_RETRY_EXC_ERR);
    /// The peer had no receive posted.
    pub const RNR_RETRY_EXCEEDED: Self = Self(sys::IBV_WC_RNR_RETRY_EXC_ERR);
}

impl Status {
    pub(crate) const fn remedy(self) -> &'static str {
        match self {
            Self::FLUSHED => "; the queue pair has stopped, and `Connection::closed` tells why",
            Self::REMOTE_ACCESS => {
                "; check that the peer's region still exists, allows this, and is long enough"
            }
            Self::RETRY_EXCEEDED => "; the peer or the way to it is gone",
            Self::RNR_RETRY_EXCEEDED => "; the peer must post its receives sooner",
            _ => "",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the name is a static string, also for an unknown status.
        let name = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(self.0)) };
        write!(f, "{} (status {})", name.to_string_lossy(), self.0)
    }
}
