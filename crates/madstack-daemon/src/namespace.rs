//! Which network namespace a client is in.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::LazyLock;

use mad_agent::Namespace;
use umad_sys::namespace_cookie;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_socket_of_our_own_namespace() {
        let (socket, _peer) = UnixStream::pair().unwrap();
        assert_eq!((of(&socket), is_listed_here(&socket)), (Namespace::OWN, true));
    }
}
