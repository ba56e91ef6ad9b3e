//! The questions for one LID, in order: what its performance agent can do, who the node is, and
//! then each port's link and counters.

use mad_topology::Port;
use mad_wire::pma::{ALL_PORTS, Capabilities, ClassPortInfo, PortCounters, PortCountersExtended};
use mad_wire::smp::{NodeDescription, NodeInfo, NodeType, PortInfo};
use mad_wire::{Attribute, AttributeId, Layout, Lid, Mad, Method, Status};

use super::{MAX_SILENCES, Reading};
use crate::{Failure, Place, Problem, Problems};

/// The most requests in flight to one LID. A switch answers them all from one small processor.
const DEPTH: usize = 4;

/// How well we know who has the LID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Identity {
    Known,
    Saved,
    Unknown,
}

/// The numbers are places in [`Agent::ports`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PmaQuery {
    Class,
    Node,
    Description,
    /// The PortInfo of the port that has the LID, whose capabilities say how to read a speed.
    EndPort,
    Link(usize),
    /// The sum of all ports, in the attribute that has the error counters.
    Sum {
        is_extended: bool,
    },
    Basic(usize),
    Extended(usize),
}

impl PmaQuery {
    fn attribute(self) -> (AttributeId, &'static str) {
        match self {
            Self::Class => (<ClassPortInfo as Attribute>::ID, ClassPortInfo::NAME),
            Self::Node => (NodeInfo::ID, NodeInfo::NAME),
            Self::Description => (NodeDescription::ID, NodeDescription::NAME),
            Self::EndPort | Self::Link(_) => (PortInfo::ID, PortInfo::NAME),
            Self::Basic(_) | Self::Sum { is_extended: false } => {
                (PortCounters::ID, PortCounters::NAME)
            }
            Self::Extended(_) | Self::Sum { is_extended: true } => {
                (PortCountersExtended::ID, PortCountersExtended::NAME)
            }
        }
    }

    /// `port_select` is not compared, since not every agent echoes it.
    pub(super) fn check(self, response: &Mad) -> Result<&Mad, Failure> {
        match response.header.outcome() {
            Status::SUCCESS if response.header.attribute_id() == self.attribute().0 => Ok(response),
            Status::SUCCESS => Err(Failure::Malformed),
            status => Err(Failure::Refused(status)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Agent {
    pub(super) lid: Lid,
    pub(super) identity: Identity,
    pub(super) ports: Vec<Reading>,
    /// Whether the ports are read only if their sum shows an error.
    pub(super) tries_sum: bool,
    /// Whether it showed none.
    pub(super) is_clean: bool,
    pub(super) reads_links: bool,
    /// False once the one port to read is known to be the end port.
    asks_each_link: bool,
    end_port: Option<Box<PortInfo>>,
    capabilities: Capabilities,
    next: Option<PmaQuery>,
    in_flight: usize,
    silences: u8,
    is_reported: bool,
}

impl Agent {
    pub(super) fn new(lid: Lid, identity: Identity, ports: Vec<Reading>) -> Self {
        Self {
            lid,
            identity,
            ports,
            tries_sum: false,
            is_clean: false,
            reads_links: false,
            asks_each_link: true,
            end_port: None,
            capabilities: Capabilities::default(),
            next: Some(PmaQuery::Class),
            in_flight: 0,
            silences: 0,
            is_reported: false,
        }
    }

    pub(super) fn give_up(&mut self) {
        self.next = None;
    }

    pub(super) fn is_done(&self) -> bool {
        self.next.is_none() && self.in_flight == 0
    }

    pub(super) fn ask(&mut self) -> Option<PmaQuery> {
        if self.next == Some(PmaQuery::Node) && self.identity == Identity::Known {
            self.next = self.first_port();
        }
        let question = self.next.take()?;
        let after = |index: usize| Some(index + 1).filter(|&next| next < self.ports.len());
        let first_extended =
            Some(PmaQuery::Extended(0)).filter(|_| self.capabilities.has_extended_counters());
        self.next = match question {
            PmaQuery::Basic(index) => after(index).map(PmaQuery::Basic).or(first_extended),
            PmaQuery::Extended(index) => after(index).map(PmaQuery::Extended),
            // What follows depends on the answer.
            _ => None,
        };
        self.in_flight += 1;
        Some(question)
    }

    fn first_port(&self) -> Option<PmaQuery> {
        if self.reads_links && !self.ports.is_empty() {
            return Some(PmaQuery::EndPort);
        }
        let needs_basic = Reading::needs_basic(self.capabilities);
        let has_sum = self.capabilities.contains(Capabilities::ALL_PORT_SELECT);
        if self.tries_sum && has_sum && self.ports.len() > 1 {
            return Some(PmaQuery::Sum { is_extended: !needs_basic });
        }
        let question = if needs_basic { PmaQuery::Basic(0) } else { PmaQuery::Extended(0) };
        (!self.ports.is_empty()).then_some(question)
    }

    pub(super) fn to_mad(&self, question: PmaQuery) -> Mad {
        let number = |index: usize| self.ports[index].port;
        match question {
            PmaQuery::Class => ClassPortInfo::default().to_mad(Method::GET, 0),
            PmaQuery::Node => NodeInfo::new().to_mad(Method::GET, 0),
            PmaQuery::Description => NodeDescription::new().to_mad(Method::GET, 0),
            PmaQuery::EndPort => PortInfo::new().to_mad(Method::GET, 0),
            PmaQuery::Link(index) => PortInfo::new().to_mad(Method::GET, number(index).into()),
            PmaQuery::Sum { is_extended: false } => {
                PortCounters::new().set_port_select(ALL_PORTS).to_mad(Method::GET, 0)
            }
            PmaQuery::Sum { is_extended: true } => {
                PortCountersExtended::new().set_port_select(ALL_PORTS).to_mad(Method::GET, 0)
            }
            PmaQuery::Basic(index) => {
                PortCounters::new().set_port_select(number(index)).to_mad(Method::GET, 0)
            }
            PmaQuery::Extended(index) => {
                PortCountersExtended::new().set_port_select(number(index)).to_mad(Method::GET, 0)
            }
        }
    }

    /// Takes an outcome, and returns how many requests may follow it.
    pub(super) fn take(
        &mut self,
        question: PmaQuery,
        answer: Result<&Mad, Failure>,
        problems: &mut Problems,
    ) -> usize {
        self.in_flight -= 1;
        match (question, answer) {
            (PmaQuery::Class, Ok(mad)) => {
                self.capabilities = mad.attribute::<ClassPortInfo>().capabilities();
                self.next = Some(PmaQuery::Node);
            }
            (PmaQuery::Class, Err(failure)) => {
                self.report(question, failure, problems);
                // An agent that is alive has the basic counters, whatever else it refuses.
                let is_silent = matches!(failure, Failure::NoReply | Failure::LimitedMember);
                self.next = Some(PmaQuery::Node).filter(|_| !is_silent);
            }
            (PmaQuery::Node, Ok(mad)) => match self.take_node(mad.attribute()) {
                Ok(next) => self.next = next,
                Err(problem) => problems.add(*problem),
            },
            (PmaQuery::Node, Err(failure)) if self.ports.is_empty() => {
                self.report(question, failure, problems);
            }
            (PmaQuery::Description, Ok(mad)) => {
                let text = mad.attribute::<NodeDescription>().text();
                self.ports.iter_mut().for_each(|port| port.description = text);
                self.next = self.first_port();
            }
            (PmaQuery::Node | PmaQuery::Description, Err(_)) => self.next = self.first_port(),
            (PmaQuery::EndPort | PmaQuery::Link(_), Ok(mad)) => {
                self.next = self.take_link(question, mad.attribute());
            }
            (PmaQuery::EndPort | PmaQuery::Link(_), Err(failure)) => {
                self.report(question, failure, problems);
                self.reads_links = false;
                self.next = self.first_port();
            }
            // A sum that fails says nothing, so the ports are read then too.
            (PmaQuery::Sum { is_extended }, answer) => {
                let mut sum = Reading::new(self.lid, ALL_PORTS);
                sum.capabilities = self.capabilities;
                sum.basic = answer.ok().filter(|_| !is_extended).map(|mad| *mad.attribute());
                sum.extended = answer.ok().filter(|_| is_extended).map(|mad| *mad.attribute());
                self.is_clean = answer.is_ok() && sum.errors().next().is_none();
                self.tries_sum = false;
                self.next = self.first_port().filter(|_| !self.is_clean);
            }
            (PmaQuery::Basic(index), Ok(mad)) => self.ports[index].basic = Some(*mad.attribute()),
            (PmaQuery::Extended(index), Ok(mad)) => {
                self.ports[index].extended = Some(*mad.attribute());
            }
            (PmaQuery::Basic(_) | PmaQuery::Extended(_), Err(failure)) => {
                self.report(question, failure, problems);
                self.silences += u8::from(failure == Failure::NoReply);
                if self.silences >= MAX_SILENCES {
                    self.give_up();
                }
            }
        }
        if let PmaQuery::Basic(index) | PmaQuery::Extended(index) = question {
            self.ports[index].capabilities = self.capabilities;
        }
        match (question, self.next) {
            (_, None) => 0,
            // The first port's answer shows that the way is clear for more.
            (PmaQuery::Basic(0), _) => DEPTH,
            (PmaQuery::Extended(0), _) if !Reading::needs_basic(self.capabilities) => DEPTH,
            _ => 1,
        }
    }

    fn take_link(&mut self, question: PmaQuery, info: &PortInfo) -> Option<PmaQuery> {
        let end_port = self.end_port.get_or_insert_with(|| Box::new(*info));
        let index = match question {
            PmaQuery::Link(index) => index,
            // An adapter has answered for its one port. A switch has answered for port 0.
            _ if !self.asks_each_link => 0,
            _ => return Some(PmaQuery::Link(0)),
        };
        self.ports[index].info.insert(Port::default()).take_info(info, end_port);
        self.reads_links = index + 1 < self.ports.len();
        if self.reads_links { Some(PmaQuery::Link(index + 1)) } else { self.first_port() }
    }

    fn take_node(&mut self, info: &NodeInfo) -> Result<Option<PmaQuery>, Box<Problem>> {
        let (lid, found_guid, port_count) = (self.lid, info.node_guid(), info.num_ports());
        let is_switch = info.node_type() == NodeType::SWITCH;
        // An adapter's port with another LID than this one is asked by number too.
        self.asks_each_link =
            is_switch || self.ports.iter().any(|it| it.port != info.local_port_num());
        if let (Identity::Saved, Some(place)) = (self.identity, self.place(0)) {
            if place.node_guid == found_guid && (is_switch || place.port == info.local_port_num()) {
                return Ok(self.first_port());
            }
            return Err(Problem::StaleLid { lid, place, found_guid }.into());
        }
        if self.ports.is_empty() {
            let own = info.local_port_num();
            let numbers = if is_switch { 1..=port_count } else { own..=own };
            self.ports = numbers.map(|number| Reading::new(lid, number)).collect();
        }
        self.ports.iter_mut().for_each(|port| port.node_guid = Some(found_guid));
        let exists = |port: u8| port <= port_count && (is_switch || port > 0);
        if let Some(port) = self.ports.pop_if(|reading| !exists(reading.port)).map(|r| r.port) {
            return Err(Problem::NoSuchPort { lid, port, port_count }.into());
        }
        Ok(Some(PmaQuery::Description))
    }

    pub(super) fn place(&self, index: usize) -> Option<Place> {
        self.ports.get(index)?.place()
    }

    fn report(&mut self, question: PmaQuery, failure: Failure, problems: &mut Problems) {
        let index = match question {
            PmaQuery::Basic(index) | PmaQuery::Extended(index) | PmaQuery::Link(index) => index,
            _ => 0,
        };
        if !std::mem::replace(&mut self.is_reported, true) {
            let (place, attribute) = (self.place(index), question.attribute().1);
            problems.add(Problem::Unread { lid: self.lid, place, attribute, failure });
        }
    }
}
