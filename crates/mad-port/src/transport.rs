//! What a stack needs of the layer below it.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use mad_agent::{Address, Instant, Namespace, Port, Registration, Transmit};
use mad_stats::DropReason;
use mad_wire::{Mad, MadHeader, PortId};

use crate::{Destination, Error, Flow, HostEvent, IpRoute, NamespaceSockets, Scheduler};

/// All the ports of one host. No method waits for the network.
///
/// A stack calls these from any thread, but one at a time. Whenever [`Self::poll`] has something
/// new, for whatever reason, the transport has its [`Scheduler`] run the driver.
///
/// Any method that is added to this trait or to [`Scheduler`] will have a default.
pub trait Transport: fmt::Debug + Send + 'static {
    /// The clock and the waiting that go with this transport.
    fn scheduler(&self) -> Arc<dyn Scheduler>;

    /// A number for the stack's random choices. It differs from run to run, except in simulation.
    fn seed(&mut self) -> u64;

    /// The ports as they are now, by device name and number. [`Input`] tells of later changes.
    fn ports(&self) -> Vec<Port>;

    /// Asks for the requests of `registration` on `port`, or with no methods, only gets ready to
    /// send in that class. Claims add up, and may overlap. They end with the port.
    fn claim(&mut self, port: PortId, registration: Registration) -> Result<(), Error>;

    /// Takes back one earlier claim.
    fn release(&mut self, port: PortId, registration: Registration);

    /// Marks the port as that of a subnet manager, or ends the mark.
    fn set_is_sm(&mut self, port: PortId, is_sm: bool) -> Result<(), Error>;

    /// Finds the way to an IP address. While its next hop has yet to answer, this is pending, and
    /// one [`Input::Resolved`] follows within a few seconds, however many have asked.
    fn resolve(&mut self, now: Instant, destination: Destination) -> Poll<Result<IpRoute, Error>>;

    /// Sends a MAD, on the queue pair of its class.
    ///
    /// As with umad, the upper half of a request's TID is replaced, and a response comes through
    /// only if its request had a [`Transmit::response_timeout`].
    fn send(&mut self, now: Instant, transmit: &Transmit) -> Result<Sent, Error>;

    /// The next thing that has happened.
    fn poll(&mut self, now: Instant) -> Option<Input>;

    /// When [`Self::poll`] must be called again, even if nothing arrives.
    fn poll_timeout(&self) -> Option<Instant>;

    /// Has [`Self::ports`] show at once the changes of the host that are known to be under way.
    #[doc(hidden)]
    fn refresh(&mut self, _now: Instant) {}

    /// Notes that the ports' states and LIDs matter now, and says whether ours are recent.
    #[doc(hidden)]
    fn need_status(&mut self, _now: Instant) -> bool {
        true
    }

    /// Has [`Self::ports`] show the present state and P_Keys of a port. This can take milliseconds.
    #[doc(hidden)]
    fn recheck(&mut self, _now: Instant, _: PortId) {}

    /// Whether the kernel's `rdma_cm` has an ID on the port that can be in a multicast group.
    #[doc(hidden)]
    fn kernel_may_join(&self, _: PortId) -> bool {
        false
    }

    /// Whether the host's routes send `flow` by its interface.
    #[doc(hidden)]
    fn has_route(&mut self, _flow: Flow) -> bool {
        true
    }

    /// The user whose process has a queue pair, if the kernel knows of one.
    #[doc(hidden)]
    fn user_of(&self, _: PortId, _: mad_wire::Qpn) -> Option<u32> {
        None
    }

    /// Takes in the interfaces, routes and neighbours of another network namespace.
    #[doc(hidden)]
    fn add_namespace(&mut self, _: Namespace, _: NamespaceSockets) -> Result<(), Error> {
        Ok(())
    }

    /// Lets go of one.
    #[doc(hidden)]
    fn remove_namespace(&mut self, _: Namespace) {}
}

/// What became of a MAD that the transport took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sent {
    /// The device has it.
    Now,
    /// It waits for its next hop to answer. [`Input::Unparked`] follows.
    Parked,
}

/// What a [`Transport`] tells its stack.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "most inputs are MADs, and a box would allocate")]
pub enum Input {
    /// A MAD came from this address.
    Received(Address, Mad),
    /// A request of ours came back to this port, undelivered or unanswered.
    Undelivered(PortId, MadHeader),
    /// A MAD that came to this port was thrown away.
    Dropped(PortId, DropReason),
    /// A parked MAD has left, or never will.
    Unparked(Transmit, Result<(), Error>),
    /// The outcome of a pending [`Transport::resolve`].
    Resolved(Destination, Result<IpRoute, Error>),
    /// A port has appeared or returned, with no claims.
    PortAdded(Port),
    /// A port has a new name, state, LID, subnet manager, GID, P_Key or interface.
    PortChanged(Port),
    /// A port has gone.
    PortRemoved(PortId),
    /// A bond or a neighbour in this namespace has changed.
    #[doc(hidden)]
    Host(Namespace, HostEvent),
}
