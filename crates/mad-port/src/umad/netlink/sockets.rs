//! The sockets through which the daemon sees a client's namespace.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mad_agent::Namespace;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, ipproto, sockopt};

type Kind = (AddressFamily, SocketType, Option<Protocol>);

/// The protocol `None` is `NETLINK_ROUTE`, whose number is zero.
const NETLINK: Kind = (AddressFamily::NETLINK, SocketType::RAW, None);
const UDP4: Kind = (AddressFamily::INET, SocketType::DGRAM, Some(ipproto::UDP));
const UDP6: Kind = (AddressFamily::INET6, SocketType::DGRAM, Some(ipproto::UDP));

/// Two sockets for `NETLINK_ROUTE`, one for UDP over IPv4, and if the host has IPv6, one for that.
///
/// A socket stays in the namespace where it was made, and keeps that alive. So a client makes
/// these and passes them on, and the daemon needs no right to enter the namespace.
#[derive(Debug)]
pub struct NamespaceSockets {
    pub(super) requests: OwnedFd,
    pub(super) notifications: OwnedFd,
    pub(super) udp4: OwnedFd,
    pub(super) udp6: Option<OwnedFd>,
}

impl NamespaceSockets {
    /// The most sockets that there are.
    pub const MOST: usize = 4;

    /// Makes them in the calling thread's namespace.
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            requests: open_netlink()?,
            notifications: open_netlink()?,
            udp4: open(UDP4)?,
            udp6: open(UDP6).ok(),
        })
    }

    /// The sockets, in the order in which they are passed.
    pub fn as_fds(&self) -> Vec<BorrowedFd<'_>> {
        let all = [&self.requests, &self.notifications, &self.udp4].into_iter().chain(&self.udp6);
        all.map(AsFd::as_fd).collect()
    }

    /// Takes what a client has passed out of `passed`, if the kernel confirms the kind and the
    /// namespace of each.
    pub fn take(passed: &mut Vec<OwnedFd>, namespace: Namespace) -> Option<Self> {
        let is_right = |(fd, kind): (&OwnedFd, Kind)| {
            kind_of(fd) == Ok(kind)
                && umad_sys::namespace_cookie(fd.as_fd()).is_ok_and(|it| it == namespace.0)
        };
        let is_whole = (Self::MOST - 1..=Self::MOST).contains(&passed.len());
        if !(is_whole && passed.iter().zip([NETLINK, NETLINK, UDP4, UDP6]).all(is_right)) {
            return None;
        }
        let mut all = passed.drain(..);
        let (requests, notifications, udp4) = (all.next()?, all.next()?, all.next()?);
        Some(Self { requests, notifications, udp4, udp6: all.next() })
    }
}

pub(super) fn open_netlink() -> io::Result<OwnedFd> {
    open(NETLINK)
}

pub(super) fn open_udp(is_ipv4: bool) -> io::Result<OwnedFd> {
    open(if is_ipv4 { UDP4 } else { UDP6 })
}

fn open((family, kind, protocol): Kind) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?)
}

fn kind_of(fd: &OwnedFd) -> rustix::io::Result<Kind> {
    Ok((sockopt::socket_domain(fd)?, sockopt::socket_type(fd)?, sockopt::socket_protocol(fd)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_sockets_of_the_right_namespace_are_taken() {
        let make = |kinds: &[Kind]| kinds.iter().map(|&kind| open(kind).unwrap()).collect();
        let here = Namespace(umad_sys::namespace_cookie(open(UDP4).unwrap().as_fd()).unwrap());
        let is_taken = |kinds, namespace| NamespaceSockets::take(&mut make(kinds), namespace);
        assert!(is_taken(&[NETLINK, NETLINK, UDP4], here).is_some());
        assert!(is_taken(&[NETLINK, NETLINK, UDP4], Namespace(here.0 + 1)).is_none());
        assert!(is_taken(&[NETLINK, UDP4, NETLINK], here).is_none());
        assert!(is_taken(&[NETLINK, NETLINK], here).is_none());
        let tcp = (AddressFamily::INET, SocketType::STREAM, None);
        assert!(is_taken(&[NETLINK, NETLINK, tcp], here).is_none());
    }
}
