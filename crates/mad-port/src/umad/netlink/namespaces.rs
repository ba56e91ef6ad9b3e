//! The namespaces that the stack can look into: its own, and in the daemon those of its clients.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mad_agent::Namespace;

use super::changes::GROUPS;
use super::socket::Socket;
use super::sockets::{open_netlink, open_udp};
use super::{Change, Hop, Link, NamespaceSockets, Neighbour, Route, probe};
use crate::{CloseOnFork, Error, Flow};

/// The most interfaces and addresses in a client's namespace. Any user can make one and fill it.
const MAX_LINKS: usize = 1024;
const MAX_ADDRESSES: usize = 4096;

#[derive(Debug)]
struct Netlink {
    _close_on_fork: [CloseOnFork; 2],
    requests: Socket,
    notifications: Socket,
}

impl Netlink {
    fn new(requests: OwnedFd, notifications: OwnedFd) -> io::Result<Self> {
        let (requests, notifications) = (Socket(requests), Socket(notifications));
        notifications.subscribe(&GROUPS)?;
        Ok(Self {
            _close_on_fork: [&requests, &notifications].map(CloseOnFork::new),
            requests,
            notifications,
        })
    }
}

#[derive(Debug)]
struct View {
    /// An InfiniBand host is of use without it, so its absence is an error only when it is needed.
    netlink: Result<Netlink, Error>,
    /// A client's sockets for IPv4 and IPv6.
    udp: Option<(OwnedFd, Option<OwnedFd>)>,
    links: Vec<Link>,
    /// Whether `links` has changed since it was read.
    is_stale: bool,
    /// Whether it has outgrown the limits. It is not read again, since that would hold others up.
    is_too_large: bool,
}

impl View {
    const fn new(netlink: Result<Netlink, Error>, links: Vec<Link>) -> Self {
        Self { netlink, udp: None, links, is_stale: false, is_too_large: false }
    }
}

#[derive(Debug)]
pub(in crate::umad) struct Namespaces(BTreeMap<Namespace, View>);

impl Namespaces {
    /// The stack's own namespace alone. Its interfaces are read by the first [`Self::refresh`].
    pub(in crate::umad) fn open() -> Self {
        let netlink = (|| Netlink::new(open_netlink()?, open_netlink()?))().map_err(netlink_error);
        let own = View { is_stale: true, ..View::new(netlink, Vec::new()) };
        Self([(Namespace::OWN, own)].into())
    }

    /// Namespaces with these interfaces for good, and no routes.
    #[cfg(test)]
    pub(in crate::umad) fn fixed(all: BTreeMap<Namespace, Vec<Link>>) -> Self {
        let netlink = || Err(netlink_error(io::ErrorKind::Unsupported.into()));
        let view = |links| View::new(netlink(), links);
        Self(all.into_iter().map(|(id, links)| (id, view(links))).collect())
    }

    pub(in crate::umad) fn add(
        &mut self,
        id: Namespace,
        sockets: NamespaceSockets,
    ) -> Result<(), Error> {
        let NamespaceSockets { requests, notifications, udp4, udp6 } = sockets;
        let netlink = Netlink::new(requests, notifications).map_err(netlink_error)?;
        let links = read_links(id, &netlink).map_err(netlink_error)?;
        let view = View { udp: Some((udp4, udp6)), ..View::new(Ok(netlink), links) };
        self.0.insert(id, view);
        Ok(())
    }

    pub(in crate::umad) fn remove(&mut self, id: Namespace) {
        self.0.remove(&id);
    }

    pub(in crate::umad) fn has(&self, id: Namespace) -> bool {
        self.0.contains_key(&id)
    }

    /// The interfaces of one namespace, by index.
    pub(in crate::umad) fn links(&self, id: Namespace) -> &[Link] {
        self.0.get(&id).map_or(&[], |view| &view.links)
    }

    pub(in crate::umad) fn link(&self, id: Namespace, index: u32) -> Option<&Link> {
        let links = self.links(id);
        links.binary_search_by_key(&index, |link| link.index).ok().map(|at| &links[at])
    }

    /// Every interface that may be a port's. Those of the stack's own namespace come first.
    pub(in crate::umad) fn all_links(&self) -> impl Iterator<Item = (Namespace, &Link)> {
        let views = self.0.iter().filter(|(id, _)| self.may_have_ports(**id));
        views.flat_map(|(&id, view)| view.links.iter().map(move |link| (id, link)))
    }

    pub(in crate::umad) fn may_have_ports(&self, id: Namespace) -> bool {
        id.is_own() || self.links(id).iter().any(Link::is_from_host)
    }

    pub(in crate::umad) fn mark_stale(&mut self, id: Namespace) {
        self.0.entry(id).and_modify(|view| view.is_stale = !view.is_too_large);
    }

    /// Reads the interfaces that have changed, and says whether that may change a port.
    pub(in crate::umad) fn refresh(&mut self) -> bool {
        let mut may_change_ports = false;
        for (&id, view) in self.0.iter_mut().filter(|(_, view)| view.is_stale) {
            view.is_stale = false;
            let Ok(netlink) = &view.netlink else { continue };
            let links = read_links(id, netlink).unwrap_or_else(|error| {
                view.is_too_large = error.kind() == io::ErrorKind::QuotaExceeded;
                tracing::warn!(namespace = id.0, "{}", netlink_error(error));
                // A client must not keep interfaces by making its sockets fail.
                if id.is_own() { view.links.clone() } else { Vec::new() }
            });
            let before = std::mem::replace(&mut view.links, links);
            may_change_ports |= before != view.links
                && (id.is_own() || before.iter().chain(&view.links).any(Link::is_from_host));
        }
        may_change_ports
    }

    /// Readable when [`Self::changes`] has something.
    pub(in crate::umad) fn as_fd(&self, id: Namespace) -> Option<BorrowedFd<'_>> {
        self.netlink(id).ok().map(|netlink| netlink.notifications.as_fd())
    }

    pub(in crate::umad) fn changes(&self, id: Namespace) -> Vec<Change> {
        self.netlink(id).map(|netlink| netlink.notifications.changes(id)).unwrap_or_default()
    }

    /// The unicast route `to` an address, by `interface` unless that is zero.
    pub(in crate::umad) fn route(
        &self,
        id: Namespace,
        from: Option<IpAddr>,
        to: IpAddr,
        interface: u32,
    ) -> Result<Option<Route>, Error> {
        if self.0.get(&id).is_some_and(|view| view.is_too_large) {
            return Err(netlink_error(too_large()));
        }
        self.netlink(id)?.requests.route(from, to, interface).map_err(netlink_error)
    }

    pub(in crate::umad) fn has_route(&self, flow: Flow) -> Result<bool, Error> {
        self.netlink(flow.namespace)?.requests.has_route(flow).map_err(netlink_error)
    }

    pub(in crate::umad) fn neighbour(&self, hop: Hop) -> Result<Neighbour, Error> {
        self.netlink(hop.namespace)?.requests.neighbour(hop).map_err(netlink_error)
    }

    pub(in crate::umad) fn neighbours(&self, id: Namespace) -> Vec<(Hop, Neighbour)> {
        self.netlink(id).ok().and_then(|it| it.requests.neighbours(id).ok()).unwrap_or_default()
    }

    pub(in crate::umad) fn probe(&self, flow: Flow) -> io::Result<()> {
        match &self.0.get(&flow.namespace).ok_or(io::ErrorKind::NotFound)?.udp {
            // A socket's buffer holds the datagrams for only some 250 mute neighbours.
            None => probe::send(open_udp(flow.from.is_ipv4())?.as_fd(), flow),
            Some((udp4, _)) if flow.from.is_ipv4() => probe::send(udp4.as_fd(), flow),
            Some((_, udp6)) => {
                probe::send(udp6.as_ref().ok_or(io::ErrorKind::Unsupported)?.as_fd(), flow)
            }
        }
    }

    fn netlink(&self, id: Namespace) -> Result<&Netlink, Error> {
        let gone = || netlink_error(io::Error::other("the namespace has no client"));
        self.0.get(&id).ok_or_else(gone)?.netlink.as_ref().map_err(Clone::clone)
    }
}

fn read_links(id: Namespace, netlink: &Netlink) -> io::Result<Vec<Link>> {
    if id.is_own() {
        return netlink.requests.links(None);
    }
    let links = netlink.requests.links(Some(File::open("/proc/thread-self/ns/net")?.as_fd()))?;
    let addresses: usize = links.iter().map(|link| link.addresses.len()).sum();
    if links.len() > MAX_LINKS || addresses > MAX_ADDRESSES {
        return Err(too_large());
    }
    Ok(links)
}

fn too_large() -> io::Error {
    let message = format!(
        "a client's namespace may have {MAX_LINKS} interfaces and {MAX_ADDRESSES} addresses; remove \
         some, and start its programs again"
    );
    io::Error::new(io::ErrorKind::QuotaExceeded, message)
}

fn netlink_error(error: io::Error) -> Error {
    Error::system("ask the kernel for interfaces, routes and neighbours by netlink", error)
}
