//! Whether a client may use a low port.
//!
//! As in Linux, that takes `CAP_NET_BIND_SERVICE` at the time of the call, and one that was got by
//! making a user namespace does not count. We read it from `/proc`.
//!
//! A process could send a request, and then execute a privileged program before we look. So it must
//! also have had the capability before it sent the request, and must have sent that itself.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};

const CAP_NET_BIND_SERVICE: u64 = 1 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Privilege {
    #[default]
    None,
    /// Root that we cannot see in `/proc`, as from inside a container.
    UnseenRoot,
    /// It is the effective capability of this process.
    OfRoot(u32),
    /// The same, for as long as all that comes on the socket is from this process.
    OfSender(u32),
}

impl Privilege {
    /// What a client that has just said hello may come to claim. `is_waiting` is whether it has
    /// sent nothing else that we have read.
    pub(crate) fn at_hello(socket: &UnixStream, uid: u32, pid: u32, is_waiting: bool) -> Self {
        let is_silent = || {
            let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
            recv(socket.as_raw_fd(), &mut [0], flags) == Err(nix::Error::EAGAIN)
        };
        match has_capability(pid, "CapPrm:") {
            None if uid == 0 && pid == 0 => Self::UnseenRoot,
            Some(true) if uid == 0 => Self::OfRoot(pid),
            Some(true)
                if is_waiting
                    && setsockopt(socket, sockopt::PassCred, &true).is_ok()
                    && is_silent() =>
            {
                Self::OfSender(pid)
            }
            _ => Self::None,
        }
    }

    pub(crate) const fn needs_sender(self) -> bool {
        matches!(self, Self::OfSender(_))
    }

    /// Takes note of the process that the kernel names for some bytes on the socket.
    pub(crate) fn note_sender(&mut self, sender: Option<u32>) {
        if matches!(*self, Self::OfSender(pid) if Some(pid) != sender) {
            *self = Self::None;
        }
    }

    pub(crate) fn holds_now(self) -> bool {
        match self {
            Self::None => false,
            Self::UnseenRoot => true,
            Self::OfRoot(pid) | Self::OfSender(pid) => has_capability(pid, "CapEff:") == Some(true),
        }
    }
}

/// Whether the capability is in one of a process's sets, and holds in our own user namespace.
fn has_capability(pid: u32, set: &str) -> Option<bool> {
    // A process's name need not be UTF-8. The kernel escapes any line break in it.
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let bits = status.lines().find_map(|line| line.strip_prefix(set))?;
    let has_it = u64::from_str_radix(bits.trim(), 16).ok()? & CAP_NET_BIND_SERVICE != 0;
    // Only a holder of our own privileges can make a namespace with the same map as ours.
    let uid_map = |process: &str| fs::read(format!("/proc/{process}/uid_map")).ok();
    Some(has_it && uid_map(&pid.to_string()) == uid_map("self"))
}
