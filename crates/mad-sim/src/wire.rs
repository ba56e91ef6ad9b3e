//! The way of a MAD from one port into the receive queue of another.

use std::collections::VecDeque;
use std::time::Duration;

use mad_agent::{Address, PortState};
use mad_topology::PortRef;
use mad_wire::{Mad, Qpn};

use crate::agenda::Slot;
use crate::machine::PortIndex;
use crate::trace::PacketId;
use crate::world::{Event, World};
use crate::{Fate, Faults, Packet};

/// One copy of a MAD on its way.
#[derive(Clone)]
pub(crate) struct Flight {
    pub(crate) to: PortIndex,
    /// The sender, as the receiver sees it.
    pub(crate) from: Address,
    pub(crate) mad: Mad,
    /// On InfiniBand, the port by which it enters the node.
    pub(crate) entry: Option<PortRef>,
    pub(crate) packet: Option<PacketId>,
}

/// The buffers that a port's queue pairs receive into, before the kernel has looked at them.
pub(crate) struct ReceiveQueue {
    pub(crate) depth: usize,
    pub(crate) time_per_mad: Duration,
    waiting: VecDeque<Box<Flight>>,
    next: Option<Slot>,
}

impl Default for ReceiveQueue {
    fn default() -> Self {
        let time_per_mad = Duration::from_micros(1);
        Self { depth: 512, time_per_mad, waiting: VecDeque::new(), next: None }
    }
}

impl World {
    /// Sends a MAD through the faults.
    pub(crate) fn launch(&mut self, port: PortIndex, to: &Address, mad: &Mad) {
        let flight = self.route(port, to, mad);
        let mut packet = self.describe(port, to, mad, flight.as_deref());
        let is_filtered =
            self.losses.filter.as_mut().zip(packet.as_ref()).is_some_and(|(f, p)| f(p));
        let packet = packet.take_if(|_| self.trace.is_on).map(|packet| self.trace.add(packet));

        let Some(mut flight) = flight.filter(|to| to.to == port || !self.host_of(port).is_mute)
        else {
            return self.trace.conclude(packet, Fate::Unreachable);
        };
        flight.packet = packet;
        let faults = if flight.to == port { Faults::default() } else { self.faults };
        if self.losses.take_next(mad) || is_filtered || self.rng.f64() < faults.loss {
            return self.trace.conclude(packet, Fate::Lost);
        }
        let copy = (self.rng.f64() < faults.duplication).then(|| flight.clone());
        for flight in [flight].into_iter().chain(copy) {
            let jitter = u64::try_from(faults.jitter.as_nanos()).unwrap_or(u64::MAX);
            let delay = faults.delay.saturating_add(Duration::from_nanos(self.rng.u64(0..=jitter)));
            self.plan(delay, Event::Arrival(flight));
        }
    }

    /// Sends a MAD past the faults.
    pub(crate) fn inject(&mut self, port: PortIndex, to: &Address, mad: &Mad) {
        let flight = self.route(port, to, mad);
        let packet = self.describe(port, to, mad, flight.as_deref()).filter(|_| self.trace.is_on);
        let packet = packet.map(|packet| self.trace.add(packet));
        let Some(mut flight) = flight else {
            return self.trace.conclude(packet, Fate::Unreachable);
        };
        flight.packet = packet;
        self.plan(Duration::ZERO, Event::Arrival(flight));
    }

    fn route(&mut self, port: PortIndex, to: &Address, mad: &Mad) -> Option<Box<Flight>> {
        match self.ports[port].on_subnet {
            Some(from) => self.route_on_subnet(from, to, mad),
            None => self.route_on_ethernet(to, mad),
        }
        .map(Box::new)
    }

    /// The packet, if the trace or a filter wants it.
    fn describe(
        &self,
        port: PortIndex,
        to: &Address,
        mad: &Mad,
        flight: Option<&Flight>,
    ) -> Option<Packet> {
        (self.trace.is_on || self.losses.filter.is_some()).then(|| Packet {
            sent: self.clock.now,
            from: self.host_of(port).name.clone(),
            to: flight.map_or_else(|| to.to_string(), |f| self.host_of(f.to).name.clone()),
            mad: *mad,
            fate: Fate::InFlight,
        })
    }

    pub(crate) fn arrive(&mut self, flight: Box<Flight>) {
        let (port, host) = (flight.to, self.host_of(flight.to));
        // A port that is down still answers its own host's SMPs.
        let is_down = self.ports[port].info.state == PortState::Down
            && flight.mad.header.class().qpn() != Qpn::SMI;
        if host.is_mute || !host.has_device || is_down {
            return self.trace.conclude(flight.packet, Fate::Unreachable);
        } else if self.serve_in_node(&flight) {
            return self.trace.conclude(flight.packet, Fate::Delivered);
        }
        let queue = &mut self.ports[port].queue;
        if queue.waiting.len() >= queue.depth {
            return self.trace.conclude(flight.packet, Fate::Overflowed);
        }
        queue.waiting.push_back(flight);
        if queue.next.is_none() {
            self.plan_dequeue(port);
        }
    }

    fn plan_dequeue(&mut self, port: PortIndex) {
        let queue = &self.ports[port].queue;
        let wait = (!queue.waiting.is_empty()).then_some(queue.time_per_mad);
        self.ports[port].queue.next = wait.map(|wait| self.plan(wait, Event::Dequeue(port)));
    }

    pub(crate) fn dequeue(&mut self, port: PortIndex) {
        if let Some(flight) = self.ports[port].queue.waiting.pop_front() {
            self.learn_neighbour(port, &flight.from);
            let fate = self.dispatch(port, flight.from, &flight.mad);
            self.trace.conclude(flight.packet, fate);
        }
        self.plan_dequeue(port);
    }

    pub(crate) fn empty_queue(&mut self, port: PortIndex) {
        let queue = &mut self.ports[port].queue;
        queue.next.take().and_then(|slot| self.agenda.remove(&slot));
        for flight in queue.waiting.drain(..) {
            self.trace.conclude(flight.packet, Fate::Unreachable);
        }
    }
}
