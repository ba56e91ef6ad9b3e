//! From the stack's errors to Linux's numbers, and the little that is printed.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Once;

use madstack::{Cause, CmError, End, Error, PortError};
pub(crate) use nix::errno::Errno;

pub(crate) type Result<T = ()> = std::result::Result<T, Errno>;

/// Fails with EINVAL, the answer to most mistakes, unless `holds`.
pub(crate) fn require(holds: bool) -> Result {
    if holds { Ok(()) } else { Err(Errno::EINVAL) }
}

/// Tells the program's user something that an errno cannot.
pub(crate) fn note(message: impl Display) {
    // With no standard error, there is nobody to tell.
    let _ = io::stderr().write_all(format!("madstack: {message}\n").as_bytes());
}

/// The same, only if `MADSTACK_DEBUG` is set.
pub(crate) fn debug(message: impl Display) {
    if std::env::var_os("MADSTACK_DEBUG").is_some_and(|value| !value.is_empty() && value != "0") {
        note(message);
    }
}

/// The error of what is not built. Each feature has its own `once`.
pub(crate) fn unsupported(once: &Once, feature: &str) -> Errno {
    once.call_once(|| {
        note(format_args!("{feature} is not supported; it needs the system's librdmacm"));
    });
    Errno::ENOSYS
}

pub(crate) fn no_af_ib() -> Errno {
    static ONCE: Once = Once::new();
    unsupported(&ONCE, "AF_IB")
}

/// The error of a port that the daemon does not serve. No program expects that, and only the
/// operator can help, so the cause is printed the first time.
pub(crate) fn unserved(cause: impl Display) -> Errno {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| note(cause));
    Errno::ENODEV
}

/// The number that Linux gives for the same failure.
pub(crate) fn errno_of(error: &Error) -> Errno {
    debug(error);
    match error.kind() {
        Cause::Port(PortError::NoRoute(_) | PortError::InterfaceDown { .. }) => Errno::ENETUNREACH,
        Cause::Port(PortError::Unreachable(_)) => Errno::ETIMEDOUT,
        Cause::Port(PortError::PortDown { .. }) => Errno::ENETDOWN,
        Cause::Port(PortError::Permission { .. }) => Errno::EACCES,
        Cause::Port(PortError::NoScope(_)) => Errno::EINVAL,
        Cause::Port(PortError::Overloaded { .. }) => Errno::ENOMEM,
        Cause::Port(PortError::UnknownGid { .. }) => Errno::EADDRNOTAVAIL,
        Cause::Port(PortError::KernelHoldsCm { .. } | PortError::Taken { .. }) => unserved(error),
        Cause::Port(PortError::System { .. }) => Errno::EIO,
        Cause::Port(_) | Cause::NoSuchPort { .. } | Cause::Incapable { .. } => Errno::ENODEV,
        Cause::OutsideNamespace => Errno::ENODEV,
        Cause::Cm(CmError::InUse(_)) => Errno::EADDRINUSE,
        Cause::Cm(CmError::NoFreePort) | Cause::NotLocal(_) => Errno::EADDRNOTAVAIL,
        Cause::Cm(CmError::TooManyConnections(_)) => Errno::ENOMEM,
        Cause::Cm(_) | Cause::NoPath | Cause::SaStatus(_) | Cause::Status(_) => Errno::EINVAL,
        Cause::Ended(End::PortGone) => Errno::ENODEV,
        Cause::Ended(End::TimedOut(_) | End::Undecided)
        | Cause::SaSilent { .. }
        | Cause::SaAbsent
        | Cause::NoPathInTime
        | Cause::Transaction(_) => Errno::ETIMEDOUT,
        Cause::Privileged { .. } | Cause::QpnTaken(_) => Errno::EACCES,
        Cause::Quota { .. } => Errno::ENOMEM,
        Cause::NoDaemon { .. } | Cause::DaemonAway { .. } => Errno::ENODEV,
        Cause::NoSubnetManager { .. } => Errno::EAGAIN,
        _ => Errno::ECONNRESET,
    }
}
