//! Which network namespace a client is in, and the sockets that it passes to show it to us.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::LazyLock;
use std::thread::{Builder, JoinHandle};

use mad_agent::Namespace;
use mad_port::NamespaceSockets;
use parking_lot::Mutex;
use umad_sys::namespace_cookie;

/// With this many threads stuck in closing what a user has passed, no more is taken from that user.
const MAX_CLOSING: usize = 16;
static CLOSING: Mutex<Vec<(u32, JoinHandle<()>)>> = Mutex::new(Vec::new());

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
#[derive(Debug)]
pub(crate) struct Passed {
    pub(crate) fds: Vec<OwnedFd>,
    uid: u32,
}

impl Passed {
    pub(crate) const fn by(uid: u32) -> Self {
        Self { fds: Vec::new(), uid }
    }

    pub(crate) fn has_room(&self) -> bool {
        let closing =
            || CLOSING.lock().iter().filter(|it| it.0 == self.uid && !it.1.is_finished()).count();
        self.fds.is_empty() && closing() < MAX_CLOSING
    }

    pub(crate) fn take_sockets(&mut self, namespace: Namespace) -> Option<NamespaceSockets> {
        let mut all = std::mem::replace(self, Self::by(self.uid));
        NamespaceSockets::take(&mut all.fds, namespace)
    }
}

/// Closing a file on FUSE, or a socket that lingers, waits for as long as the client likes.
impl Drop for Passed {
    fn drop(&mut self) {
        let unwanted = std::mem::take(&mut self.fds);
        if !unwanted.is_empty()
            && let Ok(thread) =
                Builder::new().name("madstack-close".into()).spawn(|| drop(unwanted))
        {
            let mut closing = CLOSING.lock();
            closing.retain(|(_, thread)| !thread.is_finished());
            closing.push((self.uid, thread));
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
