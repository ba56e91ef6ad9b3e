//! What Linux does between a port and the processes that have it open.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mad_agent::{Address, Instant, PortState, Registration, Transmit};
use mad_port::{Driver, Error, Input, Sent};
use mad_wire::cm::CLASS_VERSION;
use mad_wire::{Class, ClassPortInfo, Mad, MadHeader, Method, PortId, Qpn, Status};

use crate::Fate;
use crate::agenda::Slot;
use crate::machine::{HostIndex, PortIndex};
use crate::world::{Event, World};

/// The MADs that umad keeps for a reader. More vanish.
const MAX_UNREAD: usize = 200_000;

const KERNEL_CM: Registration = Registration::new(Class::CM, CLASS_VERSION).method(Method::SEND);

pub(crate) type ProcessId = usize;

/// Both halves of a TID. The upper one also tells the port and the class.
pub(crate) type RequestKey = (u32, u32);

/// One transport, and the driver above it.
pub(crate) struct Process {
    pub(crate) host: HostIndex,
    /// False once the transport is dropped or its host has restarted.
    pub(crate) is_alive: bool,
    pub(crate) inbox: VecDeque<Input>,
    pub(crate) driver: Option<Driver>,
    pub(crate) turn: Option<Slot>,
    claims: Vec<(PortIndex, Registration)>,
    agents: Vec<Agent>,
    awaited: BTreeMap<RequestKey, Awaited>,
}

/// The sender of all of a process's MADs in one class on one port.
struct Agent {
    port: PortIndex,
    class: Registration,
    tid_high: u32,
}

/// A request that announced a response.
struct Awaited {
    port: PortIndex,
    header: MadHeader,
    has_grh: bool,
    timeout: Slot,
}

impl World {
    pub(crate) fn open(&mut self, host: HostIndex) -> ProcessId {
        self.hosts[host].processes.push(self.processes.len());
        self.processes.push(Process {
            host,
            is_alive: true,
            inbox: VecDeque::new(),
            driver: None,
            turn: None,
            claims: Vec::new(),
            agents: Vec::new(),
            awaited: BTreeMap::new(),
        });
        self.processes.len() - 1
    }

    pub(crate) fn close(&mut self, id: ProcessId) {
        self.drop_agents(id);
        let process = &mut self.processes[id];
        process.is_alive = false;
        process.inbox = VecDeque::new();
        self.hosts[process.host].processes.retain(|&other| other != id);
    }

    /// Ends the claims and the requests of a process, and loses the MADs that it has not read.
    pub(crate) fn drop_agents(&mut self, id: ProcessId) {
        self.resign(id);
        let process = &mut self.processes[id];
        process.claims.clear();
        process.agents.clear();
        process.inbox.retain(|input| !matches!(input, Input::Received(..)));
        for awaited in std::mem::take(&mut process.awaited).into_values() {
            self.agenda.remove(&awaited.timeout);
        }
    }

    pub(crate) fn tell(&mut self, process: ProcessId, input: Input) {
        self.processes[process].inbox.push_back(input);
        self.plan_turn(process, Instant::ZERO);
    }

    pub(crate) fn ports_of(&self, process: ProcessId) -> &[PortIndex] {
        let Process { host, is_alive, .. } = self.processes[process];
        let host = &self.hosts[host];
        if is_alive && host.has_device { &host.ports } else { &[] }
    }

    /// The port with this ID, if the process has it and it has the queue pair of `class`.
    pub(crate) fn port_for(
        &self,
        process: ProcessId,
        id: PortId,
        class: Class,
    ) -> Result<PortIndex, Error> {
        let found = self.ports_of(process).iter().find(|&&port| self.ports[port].info.id == id);
        let &port = found.ok_or(Error::PortGone(id))?;
        let info = &self.ports[port].info;
        if class.qpn() == Qpn::SMI && !info.has_smi() {
            return Err(Error::NoSmi { port: info.to_string(), cause: "RoCE has no QP0" });
        }
        Ok(port)
    }

    pub(crate) fn claim(
        &mut self,
        process: ProcessId,
        id: PortId,
        registration: Registration,
    ) -> Result<(), Error> {
        let port = self.port_for(process, id, registration.class)?;
        let label = || self.ports[port].info.to_string();
        if self.host_of(port).has_kernel_cm && registration.overlaps(&KERNEL_CM) {
            let users = "rdma_cm and all that connects through it".into();
            return Err(Error::KernelHoldsCm { port: label(), users });
        } else if self.owners(port, registration).any(|owner| owner != process) {
            return Err(Error::Taken { port: label(), registration });
        }
        self.processes[process].claims.push((port, registration));
        Ok(())
    }

    pub(crate) fn release(&mut self, process: ProcessId, id: PortId, registration: Registration) {
        let Ok(port) = self.port_for(process, id, registration.class) else { return };
        let claims = &mut self.processes[process].claims;
        if let Some(found) = claims.iter().position(|claim| *claim == (port, registration)) {
            claims.remove(found);
        }
    }

    pub(crate) fn owners(
        &self,
        port: PortIndex,
        wanted: Registration,
    ) -> impl Iterator<Item = ProcessId> {
        self.host_of(port).processes.iter().copied().filter(move |&process| {
            let claims = &self.processes[process].claims;
            claims.iter().any(|(on, held)| *on == port && held.overlaps(&wanted))
        })
    }

    pub(crate) fn send(&mut self, process: ProcessId, transmit: &Transmit) -> Result<Sent, Error> {
        let port = self.port_for(process, transmit.to.port, transmit.mad.header.class())?;
        let info = &self.ports[port].info;
        if info.state != PortState::Active && transmit.mad.header.class().qpn() != Qpn::SMI {
            return Err(Error::PortDown { port: info.to_string(), state: info.state });
        }
        match transmit.to.grh {
            Some(grh) if info.locate(&grh.local).is_none() => {
                return Err(Error::UnknownGid { port: info.to_string(), gid: grh.local.gid });
            }
            _ if info.is_roce() && self.park(process, port, transmit)? => return Ok(Sent::Parked),
            _ => self.check_on_subnet(port, transmit)?,
        }
        self.post(process, port, transmit);
        Ok(Sent::Now)
    }

    /// Puts a MAD that has passed all checks on the wire.
    pub(crate) fn post(&mut self, process: ProcessId, port: PortIndex, transmit: &Transmit) {
        let mut mad = transmit.mad;
        if !mad.header.is_response() {
            let tid_high = self.agent(process, port, Registration::of(&mad));
            let header = *mad.header.set_tid_high(tid_high);
            if let Some(wait) = transmit.response_timeout {
                let key = (tid_high, header.tid_low());
                let wait = wait.max(Duration::from_millis(1));
                let timeout = self.plan(wait, Event::NoResponse(process, key));
                let awaited = Awaited { port, header, has_grh: transmit.to.grh.is_some(), timeout };
                let replaced = self.processes[process].awaited.insert(key, awaited);
                replaced.and_then(|earlier| self.agenda.remove(&earlier.timeout));
            }
        }
        self.launch(port, &transmit.to, &mad);
    }

    fn agent(&mut self, process: ProcessId, port: PortIndex, class: Registration) -> u32 {
        let agents = &mut self.processes[process].agents;
        let found = agents.iter().find(|a| a.port == port && a.class.is_same_class(&class));
        found.map(|agent| agent.tid_high).unwrap_or_else(|| {
            self.agents_issued += 1;
            agents.push(Agent { port, class, tid_high: self.agents_issued });
            self.agents_issued
        })
    }

    pub(crate) fn give_up_on(&mut self, process: ProcessId, key: RequestKey) {
        if let Some(Awaited { port, header, .. }) = self.processes[process].awaited.remove(&key) {
            self.tell(process, Input::Undelivered(self.ports[port].info.id, header));
        }
    }

    /// Hands a MAD that has arrived to the process that it belongs to.
    pub(crate) fn dispatch(&mut self, port: PortIndex, from: Address, mad: &Mad) -> Fate {
        let header = &mad.header;
        let is_bad_cm = header.class() == Class::CM
            && header.method() != Method::SEND
            && header.attribute_id() != ClassPortInfo::ID;
        let lacks_qp = header.class().qpn() == Qpn::SMI && !self.ports[port].info.has_smi();
        if header.base_version() != MadHeader::BASE_VERSION || is_bad_cm || lacks_qp {
            return Fate::Unclaimed;
        }
        let receiver = if header.is_response() {
            self.match_response(port, &from, mad)
        } else {
            self.owners(port, Registration::of(mad)).next()
        };
        match receiver {
            Some(process) if self.processes[process].inbox.len() >= MAX_UNREAD => Fate::Overflowed,
            Some(process) => {
                self.tell(process, Input::Received(from, *mad));
                Fate::Delivered
            }
            None if matches!(header.method(), Method::GET | Method::SET) => {
                self.answer(port, &from, *mad, Status::BAD_ATTRIBUTE);
                Fate::Unclaimed
            }
            None => Fate::Unclaimed,
        }
    }

    /// Sends the GetResp of something below umad.
    pub(crate) fn answer(&mut self, port: PortIndex, to: &Address, mut mad: Mad, status: Status) {
        mad.header.set_method(Method::GET_RESP).set_status(status);
        if mad.header.class() == Class::SUBNET_DIRECTED {
            mad.directed_header_mut().set_returning(true);
        }
        self.launch(port, to, &mad);
    }

    fn match_response(&mut self, port: PortIndex, from: &Address, mad: &Mad) -> Option<ProcessId> {
        let header = &mad.header;
        let is_addressed =
            |agent: &Agent| agent.port == port && agent.tid_high == header.tid_high();
        let mut processes = self.host_of(port).processes.iter().copied();
        let process = processes.find(|&id| self.processes[id].agents.iter().any(is_addressed))?;

        // Linux compares our GID with bytes that hold none in an IPv4 packet.
        let is_ipv4 = from.grh.is_some_and(|grh| grh.remote.to_ip().is_ipv4());
        let key = (header.tid_high(), header.tid_low());
        let awaited = &mut self.processes[process].awaited;
        let is_match = awaited.get(&key).is_some_and(|request| {
            request.header.class() == header.class() && request.has_grh == from.grh.is_some()
        });
        if is_match && !is_ipv4 {
            self.agenda.remove(&awaited.remove(&key)?.timeout);
            return Some(process);
        }
        (header.class().uses_rmpp() && mad.rmpp_header().active()).then_some(process)
    }
}
