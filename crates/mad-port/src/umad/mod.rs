//! The transport of a Linux host.

mod agents;
mod device;
mod endpoint;
mod ip;
mod packet;
mod ports;
mod preload;
mod reactor;
mod receive;
mod relay;
mod send;
mod sysfs;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Poll;

use mad_agent::{Instant, Port, Registration, Transmit};
use mad_wire::PortId;

use self::device::Opener;
use self::ip::Network;
use self::ports::Ports;
use self::preload::InFlight;
use self::reactor::Token;
pub use self::reactor::{Interest, Reactor};
use self::receive::Pace;
use self::sysfs::Sysfs;
use crate::{Destination, Error, Input, IpRoute, Scheduler, Sent, Transport};

/// The host's RDMA ports, by device name and number, from sysfs alone.
///
/// This needs neither permission to open them nor the module ib_umad. Ports that carry no MADs,
/// such as iWARP's, are listed with no capabilities.
///
/// # Errors
///
/// [`Error::NoDevice`] if there is none.
pub fn list_ports() -> Result<Vec<Port>, Error> {
    let sysfs = Sysfs::new("/");
    let ports: Vec<_> = sysfs.scan(&sysfs.names(), &[]).into_iter().map(|one| one.port).collect();
    if ports.is_empty() { Err(Error::NoDevice) } else { Ok(ports) }
}

/// If the kernel's `ib_cm` is there, what unloading it would take away, and the command for that.
/// It reads sysfs alone.
pub fn kernel_cm_users() -> Option<String> {
    let sysfs = Sysfs::new("/");
    let is_there = sysfs.scan(&sysfs.names(), &[]).iter().any(|found| sysfs.has_ib_cm(found));
    is_there.then(|| sysfs.ib_cm_users())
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
        Self::open_in(Sysfs::new("/"), Box::new(device::Kernel))?.with_some_port()
    }

    /// Like [`Self::open`], but no port need be usable yet. Those that appear are opened then.
    pub fn open_and_watch() -> Result<Self, Error> {
        Self::open_in(Sysfs::new("/"), Box::new(device::Kernel))
    }

    /// What waits for the ports. It can wait for the caller's own descriptors too.
    #[doc(hidden)]
    pub fn reactor(&self) -> Reactor {
        self.reactor.clone()
    }

    fn with_some_port(self) -> Result<Self, Error> {
        self.ports.check_some_usable().map(|()| self)
    }

    fn open_in(sysfs: Sysfs, opener: Box<dyn Opener>) -> Result<Self, Error> {
        let cannot_poll = |error| Error::system("set up epoll", error);
        let reactor = Reactor::new().map_err(cannot_poll)?;
        // Netlink comes first, so that no change falls between it and the scan.
        let network = Network::open();
        if let Some(fd) = network.as_fd() {
            reactor.watch(fd, Token::NETLINK).map_err(cannot_poll)?;
        }
        let ports = Ports::open(sysfs, opener, reactor.clone())?;
        let in_flight = reactor.is_preloaded().then(InFlight::default);
        let (readable, pace, inputs) = Default::default();
        Ok(Self { reactor, ports, network, in_flight, readable, pace, inputs })
    }

    /// Gives the driver a turn if a caller has left it news, or a timer that it does not know of.
    fn wake_if_needed(&self, has_new_timer: bool) {
        if has_new_timer || !self.ports.news.is_empty() {
            self.reactor.wake();
        }
    }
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
        endpoint.claim(found, &sysfs, registration)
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
        [self.ports.poll_timeout(), self.network.poll_timeout(), in_flight]
            .into_iter()
            .flatten()
            .min()
    }
}
