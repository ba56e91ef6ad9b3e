//! All the state of a fabric, and what comes next in it.

use std::time::Duration;

use fastrand::Rng;
use mad_agent::Instant;
use mad_wire::Gid;

use crate::Faults;
use crate::agenda::{Agenda, Clock, Slot};
use crate::awaiting::Awaiting;
use crate::faults::Losses;
use crate::infiniband::Subnet;
use crate::ip::Network;
use crate::machine::{LocalPort, Machine, PortIndex};
use crate::tasks::{TaskId, Tasks};
use crate::trace::Trace;
use crate::umad::{Process, ProcessId, RequestKey};
use crate::wire::Flight;

/// Something that the fabric does at a set time.
pub(crate) enum Event {
    /// A MAD reaches a port.
    Arrival(Box<Flight>),
    /// The kernel takes the next MAD from a port's receive queue.
    Dequeue(PortIndex),
    /// A request has waited as long as its sender announced.
    NoResponse(ProcessId, RequestKey),
    /// An ARP or neighbour solicitation has had time for its answer.
    Probe(PortIndex, Gid),
    /// A driver gets a turn.
    Turn(ProcessId),
}

/// The next step, where it cannot be taken under the fabric's lock.
pub(crate) enum Step {
    Turn(ProcessId),
    Resume(TaskId),
    /// Nothing will ever happen again.
    Idle,
}

pub(crate) struct World {
    pub(crate) seed: u64,
    pub(crate) rng: Rng,
    pub(crate) clock: Clock,
    pub(crate) agenda: Agenda<Event>,
    pub(crate) steps: u64,
    pub(crate) tasks: Tasks,
    pub(crate) hosts: Vec<Machine>,
    pub(crate) ports: Vec<LocalPort>,
    pub(crate) processes: Vec<Process>,
    pub(crate) agents_issued: u32,
    pub(crate) network: Network,
    pub(crate) subnet: Subnet,
    pub(crate) faults: Faults,
    pub(crate) losses: Losses,
    pub(crate) trace: Trace,
    pub(crate) awaiting: Awaiting,
}

impl World {
    pub(crate) fn new(seed: u64, tasks: Tasks) -> Self {
        Self {
            seed,
            rng: Rng::with_seed(seed),
            clock: Clock::default(),
            agenda: Agenda::new(),
            steps: 0,
            tasks,
            hosts: Vec::new(),
            ports: Vec::new(),
            processes: Vec::new(),
            agents_issued: 0,
            network: Network::default(),
            subnet: Subnet::default(),
            faults: Faults::default(),
            awaiting: Awaiting::default(),
            losses: Losses::default(),
            trace: Trace::default(),
        }
    }

    pub(crate) fn host_of(&self, port: PortIndex) -> &Machine {
        &self.hosts[self.ports[port].host]
    }

    pub(crate) fn plan(&mut self, after: Duration, event: Event) -> Slot {
        let slot = self.clock.slot(self.clock.now + after);
        self.agenda.insert(slot, event);
        slot
    }

    /// Gives a process's driver a turn at `at`, unless it gets one earlier.
    pub(crate) fn plan_turn(&mut self, process: ProcessId, at: Instant) {
        let turn = &mut self.processes[process].turn;
        if turn.is_none_or(|planned| at.max(self.clock.now) < planned.at) {
            let slot = self.clock.slot(at);
            turn.replace(slot).and_then(|later| self.agenda.remove(&later));
            self.agenda.insert(slot, Event::Turn(process));
        }
    }

    /// Works off the agenda up to the next thing that needs a driver or a thread.
    pub(crate) fn advance(&mut self) -> Step {
        loop {
            self.steps += 1;
            let next_event = self.agenda.first_key_value().map(|(&slot, _)| slot);
            if let Some(task) = self.tasks.take_due(&mut self.clock, next_event) {
                return Step::Resume(task);
            }
            let Some((slot, event)) = self.agenda.pop_first() else { return Step::Idle };
            self.clock.now = slot.at;
            match event {
                Event::Arrival(flight) => self.arrive(flight),
                Event::Dequeue(port) => self.dequeue(port),
                Event::NoResponse(process, request) => self.give_up_on(process, request),
                Event::Probe(port, neighbour) => self.probe(port, neighbour),
                Event::Turn(process) => {
                    self.processes[process].turn = None;
                    return Step::Turn(process);
                }
            }
        }
    }
}
