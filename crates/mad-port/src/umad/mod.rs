//! The transport of a Linux host.

mod agents;
mod device;
mod endpoint;
mod interfaces;
mod ip;
mod leader;
mod netlink;
mod packet;
mod ports;
mod preload;
mod reactor;
mod receive;
mod send;
mod sysfs;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Poll;

use mad_agent::{Instant, Namespace, Port, Registration, Transmit};
use mad_wire::{Guid, PortId, Qpn};

use self::device::Opener;
use self::ip::Network;
pub use self::netlink::NamespaceSockets;
use self::netlink::Namespaces;
use self::ports::Ports;
use self::preload::InFlight;
use self::reactor::Token;
pub use self::reactor::{Interest, Reactor};
use self::receive::Pace;
use self::sysfs::Sysfs;
use crate::{Destination, Error, Flow, Input, IpRoute, Scheduler, Sent, Transport};

/// The host's RDMA ports, by device name and number, from sysfs and netlink alone.
///
/// This needs neither permission to open them nor the module ib_umad. Ports that carry no MADs,
/// such as iWARP's, are listed with no capabilities.
///
/// # Errors
///
/// [`Error::NoDevice`] if there is none.
pub fn list_ports() -> Result<Vec<Port>, Error> {
    let (sysfs, mut namespaces) = (Sysfs::new("/"), Namespaces::open());
    let mut all = sysfs.scan(&sysfs.names(), &[]);
    namespaces.refresh();
    interfaces::assign(&mut all, &namespaces, &[]);
    let ports: Vec<_> = all.into_iter().map(|found| found.port).collect();
    if ports.is_empty() { Err(Error::NoDevice) } else { Ok(ports) }
}

/// What unloading the kernel's `ib_cm` would take away, and the command for that.
pub fn kernel_cm_users() -> String {
    Sysfs::new("/").ib_cm_users()
}

/// The GUID in the [`PortId`] of a device whose own node GUID is zero.
pub fn stand_in_guid(device: &str) -> Guid {
    Sysfs::new("/").stand_in_guid(device)
}

/// All the host's ports, through `/dev/infiniband/umad*`. It also works under ibsim's preload.
#[derive(Debug)]
pub struct UmadTransport {
    reactor: Reactor,
    ports: Ports,
    network: Network,
    /// Only under the preload.
    in_flight: Option<InFlight>,
    /// The devices that may have more to read. They take turns.
    readable: VecDeque<Token>,
    pace: Pace,
    inputs: VecDeque<Input>,
}

impl UmadTransport {
    /// Opens every port that can be opened. The others are in [`Transport::ports`] too, and using
    /// one gives the cause.
    ///
    /// # Errors
    ///
    /// If no port at all can be used: [`Error::NoDevice`], [`Error::UmadNotLoaded`],
    /// [`Error::Permission`] and the like.
    pub fn open() -> Result<Self, Error> {
        Self::open_on_host()?.with_some_port()
    }

    /// Like [`Self::open`], but no port need be usable yet. Those that appear are opened then.
    pub fn open_and_watch() -> Result<Self, Error> {
        let mut transport = Self::open_on_host()?;
        transport.network.learn_neighbours(&transport.ports, Namespace::OWN);
        Ok(transport)
    }

    /// What waits for the ports. It can wait for the caller's own descriptors too.
    #[doc(hidden)]
    pub fn reactor(&self) -> Reactor {
        self.reactor.clone()
    }

    fn with_some_port(self) -> Result<Self, Error> {
        self.ports.check_some_usable().map(|()| self)
    }

    fn open_on_host() -> Result<Self, Error> {
        // Netlink comes first, so that no change falls between it and the scan.
        Self::open_in(Sysfs::new("/"), Namespaces::open(), Box::new(device::Kernel))
    }

    fn open_in(
        sysfs: Sysfs,
        namespaces: Namespaces,
        opener: Box<dyn Opener>,
    ) -> Result<Self, Error> {
        let reactor = Reactor::new().map_err(cannot_poll)?;
        watch_namespace(&reactor, &namespaces, Namespace::OWN)?;
        let ports = Ports::open(sysfs, namespaces, opener, reactor.clone())?;
        let in_flight = reactor.is_preloaded().then(InFlight::default);
        let (network, readable, pace, inputs) = Default::default();
        Ok(Self { reactor, ports, network, in_flight, readable, pace, inputs })
    }

    /// Gives the driver a turn if a caller has left it news, or a timer that it does not know of.
    fn wake_if_needed(&self, has_new_timer: bool) {
        if has_new_timer || !self.ports.news.is_empty() || !self.inputs.is_empty() {
            self.reactor.wake();
        }
    }
}

fn watch_namespace(reactor: &Reactor, namespaces: &Namespaces, id: Namespace) -> Result<(), Error> {
    let Some(fd) = namespaces.as_fd(id) else { return Ok(()) };
    reactor.watch(fd, Token::of_namespace(id)).map_err(cannot_poll)
}

fn cannot_poll(error: std::io::Error) -> Error {
    Error::system("set up epoll", error)
}

impl Transport for UmadTransport {
    fn scheduler(&self) -> Arc<dyn Scheduler> {
        Arc::new(self.reactor.clone())
    }

    fn seed(&mut self) -> u64 {
        RandomState::new().hash_one(std::process::id())
    }

    fn ports(&self) -> Vec<Port> {
        self.ports.iter().map(|port| port.found.port.clone()).collect()
    }

    fn claim(&mut self, port: PortId, registration: Registration) -> Result<(), Error> {
        let sysfs = self.ports.sysfs.clone();
        let (found, endpoint) = self.ports.endpoint(port)?;
        endpoint.claim(found, &sysfs, registration)?;
        if registration.methods != 0 {
            self.ports.mark_claimed(port);
        }
        Ok(())
    }

    fn release(&mut self, port: PortId, registration: Registration) {
        if let Ok((found, endpoint)) = self.ports.endpoint(port)
            && let Ok(agents) = endpoint.agents(found, registration.class.qpn())
            && let Err(error) = agents.release(registration)
        {
            tracing::debug!(port = %found.port, %registration, %error, "cannot release");
        }
    }

    fn set_is_sm(&mut self, port: PortId, is_sm: bool) -> Result<(), Error> {
        let (found, endpoint) = self.ports.endpoint(port)?;
        endpoint.set_is_sm(found, is_sm)
    }

    fn resolve(&mut self, now: Instant, destination: Destination) -> Poll<Result<IpRoute, Error>> {
        let route = self.network.resolve(now, &mut self.ports, destination);
        self.wake_if_needed(route.is_pending());
        route
    }

    fn send(&mut self, now: Instant, transmit: &Transmit) -> Result<Sent, Error> {
        let sent = self.send_or_park(now, transmit);
        self.wake_if_needed(sent == Ok(Sent::Parked));
        sent
    }

    fn poll(&mut self, now: Instant) -> Option<Input> {
        self.next_input(now)
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let in_flight = self.in_flight.as_ref().and_then(InFlight::poll_timeout);
        Instant::earliest([self.ports.poll_timeout(), self.network.poll_timeout(), in_flight])
    }

    fn refresh(&mut self, now: Instant) {
        // ibsim's sysfs is a snapshot.
        if !self.reactor.is_preloaded() {
            let timeout = self.poll_timeout();
            self.note_ready(now);
            self.take_changes(now, Namespace::OWN);
            self.ports.refresh(now);
            self.wake_if_needed(self.poll_timeout() != timeout || !self.readable.is_empty());
        }
    }

    fn need_status(&mut self, now: Instant) -> bool {
        self.ports.need_status(now)
    }

    fn recheck(&mut self, now: Instant, port: PortId) {
        self.ports.recheck(now, port);
    }

    fn kernel_may_join(&self, port: PortId) -> bool {
        let Ok(found) = self.ports.get(port) else { return false };
        self.ports.sysfs.is_loaded("rdma_cm")
            && netlink::has_datagram_ids(&found.port).unwrap_or(true)
    }

    fn has_route(&mut self, flow: Flow) -> bool {
        self.network.has_route(&self.ports, flow)
    }

    fn user_of(&self, port: PortId, qpn: Qpn) -> Option<u32> {
        netlink::user_of(&self.ports.get(port).ok()?.port, qpn)
    }

    fn add_namespace(&mut self, id: Namespace, sockets: NamespaceSockets) -> Result<(), Error> {
        self.ports.namespaces.add(id, sockets)?;
        watch_namespace(&self.reactor, &self.ports.namespaces, id)
            .inspect_err(|_| self.ports.namespaces.remove(id))?;
        if self.ports.namespaces.may_have_ports(id) {
            // Its GIDs may still be on their way.
            self.ports.expect_changes(self.reactor.now(), id);
            self.ports.scan();
            self.network.learn_neighbours(&self.ports, id);
            self.wake_if_needed(true);
        }
        Ok(())
    }

    fn remove_namespace(&mut self, id: Namespace) {
        if let Some(fd) = self.ports.namespaces.as_fd(id) {
            // It fails only if the socket is not watched.
            let _ = self.reactor.forget_socket(fd);
        }
        let had_ports = self.ports.namespaces.may_have_ports(id);
        self.ports.namespaces.remove(id);
        self.network.forget_namespace(id);
        if had_ports {
            self.ports.scan();
            self.wake_if_needed(false);
        }
    }
}
