//! What was asked, and why it failed.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::{fmt, io};

use madstack::Guid;

use crate::{Status, Work};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message says what was asked, the cause and the remedy.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection manager or the peer refused.
    #[error(transparent)]
    Cm(#[from] madstack::Error),

    /// libibverbs does not list the device with this node GUID, which is zero for a simulated one.
    #[error("{}", missing(*.0))]
    NoDevice(Guid),

    /// More was asked for than the device, the queue or the memory holds.
    #[error("cannot have {wanted} {what}: the limit is {limit}")]
    #[non_exhaustive]
    Limit {
        /// What is counted.
        what: &'static str,
        /// How many were asked for.
        wanted: u64,
        /// How many there can be.
        limit: u64,
    },

    /// A work request completed with an error.
    #[error("{work} {id} failed: {status}, vendor code {vendor_code:#x}{}", status.remedy())]
    #[non_exhaustive]
    Failed {
        /// The number that it was posted with.
        id: u64,
        /// What it was.
        work: Work,
        /// Why it failed.
        status: Status,
        /// The adapter's own code for that.
        vendor_code: u32,
    },

    /// Things were used together that do not belong together.
    #[error("{0}")]
    Mismatch(&'static str),

    /// A call of libibverbs failed.
    #[error("cannot {asked}: {cause}{}", remedy(cause))]
    #[non_exhaustive]
    Verbs {
        /// What the call was for.
        asked: &'static str,
        /// Its errno.
        cause: io::Error,
    },
}

impl Error {
    /// The peer's reason and private data, if it has rejected a connection.
    pub fn rejection(&self) -> Option<&madstack::Rejection> {
        match self {
            Self::Cm(error) => error.rejection(),
            _ => None,
        }
    }
}

/// Drops the handle, which rejects.
impl<H> From<madstack::Returned<H>> for Error {
    fn from(returned: madstack::Returned<H>) -> Self {
        Self::Cm(returned.error)
    }
}

/// The message, since that is what `main` and `unwrap` should print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn missing(guid: Guid) -> String {
    match guid {
        Guid(0) => "the stack runs on the simulator, which carries MADs but has no queue pairs; \
                    test there with `madstack` alone, and move data over Soft-RoCE or an adapter"
            .into(),
        _ => format!(
            "libibverbs has no device with the node GUID {guid}; load ib_uverbs, install the \
             device's provider (ibverbs-providers on Debian), and check that `ibv_devices` lists it"
        ),
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::ENOMEM) => "; raise the limit on locked memory (ulimit -l), or ask for less",
        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
        Some(libc::EACCES | libc::EPERM) => "; check the permissions of /dev/infiniband/uverbs*",
        Some(libc::ETIMEDOUT | libc::ENETUNREACH) => "; check the link and the route to the peer",
        Some(libc::EIO | libc::ENODEV) => "; the device has failed or was removed: open it again",
        _ => "",
    }
}

pub(crate) fn within(what: &'static str, wanted: u64, limit: u64) -> Result<()> {
    if wanted <= limit { Ok(()) } else { Err(Error::Limit { what, wanted, limit }) }
}

pub(crate) fn failed<E: Into<io::Error>>(asked: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Verbs { asked, cause: cause.into() }
}

/// Judges a call that returns an object, or null with errno.
pub(crate) fn made<T>(asked: &'static str, object: *mut T) -> Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| Error::Verbs { asked, cause: io::Error::last_os_error() })
}

/// Judges a call that returns an errno, or -1 with errno.
pub(crate) fn done(asked: &'static str, status: c_int) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        -1 => io::Error::last_os_error(),
        _ => io::Error::from_raw_os_error(status.saturating_abs()),
    };
    Err(Error::Verbs { asked, cause })
}
