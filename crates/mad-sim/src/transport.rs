//! The simulator's side of the transport trait.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use mad_agent::{Instant, Port, Registration, Transmit};
use mad_port::{Destination, Error, Input, IpRoute, Scheduler, Sent, Transport};
use mad_wire::PortId;

use crate::machine::HostIndex;
use crate::scheduler::{Shared, SimScheduler};
use crate::umad::ProcessId;

/// One process's way into a simulated host's ports, from [`Host::transport`](crate::Host::transport).
///
/// It behaves as umad does:
///
/// - The upper half of a request's TID is replaced, and routes the response back.
/// - A response is dropped unless its request announced one and still waits, or it is part of an
///   RMPP transfer. Over IPv4 no response is matched to its request, as in Linux.
/// - Each class and method has one owner among the transports of a host.
/// - A Get or Set that nobody has claimed is answered with "method and attribute not supported".
/// - MADs to the host's own address come back.
///
/// Dropping it ends its claims, as the end of a process does.
pub struct SimTransport {
    shared: Arc<Shared>,
    process: ProcessId,
}

impl SimTransport {
    pub(crate) fn open(shared: &Arc<Shared>, host: HostIndex) -> Self {
        Self { shared: Arc::clone(shared), process: shared.lock().open(host) }
    }
}

impl Transport for SimTransport {
    fn scheduler(&self) -> Arc<dyn Scheduler> {
        Arc::new(SimScheduler { shared: Arc::clone(&self.shared), process: self.process })
    }

    fn seed(&mut self) -> u64 {
        self.shared.lock().rng.u64(..)
    }

    fn ports(&self) -> Vec<Port> {
        let world = self.shared.lock();
        let mut ports: Vec<_> = world
            .ports_of(self.process)
            .iter()
            .map(|&port| world.ports[port].info.clone())
            .collect();
        ports.sort_by(|one, other| one.device.cmp(&other.device));
        ports
    }

    fn claim(&mut self, port: PortId, registration: Registration) -> Result<(), Error> {
        self.shared.lock().claim(self.process, port, registration)
    }

    fn release(&mut self, port: PortId, registration: Registration) {
        self.shared.lock().release(self.process, port, registration);
    }

    fn set_is_sm(&mut self, port: PortId, is_sm: bool) -> Result<(), Error> {
        self.shared.lock().set_is_sm(self.process, port, is_sm)
    }

    fn resolve(&mut self, _now: Instant, destination: Destination) -> Poll<Result<IpRoute, Error>> {
        self.shared.lock().resolve(self.process, destination)
    }

    fn send(&mut self, _now: Instant, transmit: &Transmit) -> Result<Sent, Error> {
        self.shared.lock().send(self.process, transmit)
    }

    fn poll(&mut self, _now: Instant) -> Option<Input> {
        self.shared.lock().processes[self.process].inbox.pop_front()
    }

    /// The fabric keeps the transport's timers itself.
    fn poll_timeout(&self) -> Option<Instant> {
        None
    }
}

impl Drop for SimTransport {
    fn drop(&mut self) {
        let mut world = self.shared.lock();
        world.leave_searches(self.process);
        world.close(self.process);
    }
}

impl fmt::Debug for SimTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimTransport").field("process", &self.process).finish_non_exhaustive()
    }
}
