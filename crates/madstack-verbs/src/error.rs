//! What was asked, and why it failed.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::{fmt, io};

use madstack::Guid;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message says what was asked, the cause and the remedy.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection manager or the peer refused.
    #[error(transparent)]
    Cm(#[from] madstack::Error),

    /// libibverbs does not list the device with this node GUID.
    #[error(
        "libibverbs has no device with the node GUID {0}; load ib_uverbs, install the device's \
         provider (ibverbs-providers on Debian), and check that `ibv_devices` lists it"
    )]
    NoDevice(Guid),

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

/// The message, since that is what `main` and `unwrap` should print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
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
