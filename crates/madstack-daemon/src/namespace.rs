//! Which network namespace a client is in, and the sockets that it passes to show it to us.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use mad_agent::Namespace;
use mad_port::NamespaceSockets;
use umad_sys::namespace_cookie;

/// With this many threads stuck in closing what clients have passed, no more is taken.
const MAX_CLOSING: usize = 64;

static CLOSING: AtomicUsize = AtomicUsize::new(0);

/// The namespace of the client on an accepted socket, as the kernel tells it.
pub(crate) fn of(socket: &UnixStream) -> Namespace {
    static OWN: LazyLock<Option<u64>> =
        LazyLock::new(|| namespace_cookie(UnixDatagram::unbound().ok()?.as_fd()).ok());
    match namespace_cookie(socket.as_fd()).ok() {
        Some(cookie) if Some(cookie) == *OWN => Namespace::OWN,
        Some(cookie) if OWN.is_some() => Namespace(cookie),
        _ if is_listed_here(socket) => Namespace::OWN,
        _ => Namespace::UNKNOWN,
    }
}

/// Before Linux 5.14 there are no cookies, but each namespace lists its own Unix sockets.
fn is_listed_here(socket: &UnixStream) -> bool {
    let Ok(inode) = nix::sys::stat::fstat(socket).map(|stat| stat.st_ino.to_string()) else {
        return false;
    };
    let list = fs::read("/proc/thread-self/net/unix").unwrap_or_default();
    String::from_utf8_lossy(&list)
        .lines()
        .any(|line| line.split_whitespace().nth(6) == Some(&inode))
}

/// The descriptors that came with a client's hello.
#[derive(Debug, Default)]
pub(crate) struct Passed(pub(crate) Vec<OwnedFd>);

impl Passed {
    pub(crate) fn has_room(&self) -> bool {
        self.0.is_empty() && CLOSING.load(Ordering::Relaxed) < MAX_CLOSING
    }

    pub(crate) fn into_sockets(mut self, namespace: Namespace) -> Option<NamespaceSockets> {
        NamespaceSockets::take(&mut self.0, namespace)
    }
}

/// Closing a file on FUSE, or a socket that lingers, waits for as long as the client likes.
impl Drop for Passed {
    fn drop(&mut self) {
        if self.0.is_empty() {
            return;
        }
        let unwanted = std::mem::take(&mut self.0);
        CLOSING.fetch_add(1, Ordering::Relaxed);
        let close = move || {
            drop(unwanted);
            CLOSING.fetch_sub(1, Ordering::Relaxed);
        };
        if std::thread::Builder::new().name("madstack-close".into()).spawn(close).is_err() {
            CLOSING.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_socket_of_our_own_namespace() {
        let (socket, _peer) = UnixStream::pair().unwrap();
        assert_eq!((of(&socket), is_listed_here(&socket)), (Namespace::OWN, true));
    }
}
