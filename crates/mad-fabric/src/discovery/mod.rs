//! Discovery: a breadth-first walk. This file has its queue, [`answers`] takes in what nodes say,
//! and [`cables`] decides what is joined to what.

mod answers;
mod cables;
mod question;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use mad_topology::{NameMap, PortRef, Topology};
use mad_wire::smp::{Capabilities, Capabilities2, NodeInfo, Subnet};
use mad_wire::{Attribute, DirectedRoute, Lid, Mad, MadHeader, ManagementClass, Method, Status};
use serde::Serialize;

use crate::{Failure, Place, Problem, Problems, Progress, Request, Sweep, Token};
use question::SmpQuery;

/// After this many requests in a row without a reply, a switch is asked nothing more.
const MAX_SILENCES: u8 = 4;

/// A [`Sweep`] that finds the nodes and cables by directed route. It needs no subnet manager.
///
/// Whatever the answers, there are at most three requests for each port and three for each node,
/// and a [`Topology`] bounds the number of both.
#[derive(Debug)]
pub struct Discovery {
    report: Discovered,
    /// One for each node of the topology.
    visits: Vec<Visit>,
    queue: VecDeque<Job>,
    in_flight: HashMap<Token, Job>,
    requests: u32,
    /// Switch ports whose cable is not settled yet.
    loose_ends: BTreeMap<PortRef, cables::LooseEnd>,
    is_full: bool,
}

/// What is kept about a node only while discovery runs.
#[derive(Debug, Default)]
struct Visit {
    /// The port that first led to it. Routes follow these back, and so take no room.
    via: Option<PortRef>,
    /// Those of a switch's port 0, which say how to read its other ports' speeds.
    capabilities: (Capabilities, Capabilities2),
    silences: u8,
    is_reported: bool,
}

#[derive(Clone, Copy, Debug)]
enum Job {
    /// Get the local node's NodeInfo.
    Start,
    Ask(SmpQuery, PortRef),
}

/// The result of a [`Discovery`]. As JSON it has the keys of both its parts.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Discovered {
    /// All that was found. It has no nodes if the local one did not answer.
    #[serde(flatten)]
    pub topology: Topology,
    /// What was met on the way.
    #[serde(flatten)]
    pub problems: Problems,
}

impl Discovered {
    /// Gives each node its name in `names`, in the topology and in the problems.
    pub fn name_nodes(&mut self, names: &NameMap) {
        self.topology.name_nodes(names);
        self.problems.places_mut().for_each(|place| place.name_node(names));
    }
}

impl Default for Discovery {
    fn default() -> Self {
        Self::new()
    }
}

impl Discovery {
    /// Starts at the port by which the requests will be sent: an adapter's, or a switch's port 0.
    pub fn new() -> Self {
        Self {
            report: Discovered::default(),
            visits: Vec::new(),
            queue: [Job::Start].into(),
            in_flight: HashMap::default(),
            requests: 0,
            loose_ends: BTreeMap::new(),
            is_full: false,
        }
    }
}

impl Sweep for Discovery {
    type Report = Discovered;

    fn poll_request(&mut self) -> Option<Request> {
        loop {
            let job = self.queue.pop_front()?;
            let (route, attribute, modifier) = match job {
                Job::Start => (DirectedRoute::LOCAL, NodeInfo::ID, 0),
                Job::Ask(question, port) => {
                    let Some(route) = self.route_for(question, port) else { continue };
                    (route, question.attribute().0, question.modifier(port.number))
                }
            };
            let token = Token(self.requests);
            self.requests += 1;
            self.in_flight.insert(token, job);
            let mut mad =
                Mad::new(MadHeader::of(Subnet::CLASS, Subnet::VERSION, Method::GET, attribute));
            mad.header.set_attribute_modifier(modifier);
            mad.set_route(&route);
            return Some(Request { token, lid: Lid::PERMISSIVE, mad });
        }
    }

    fn handle_response(&mut self, token: Token, response: &Mad) {
        let Some(job) = self.in_flight.remove(&token) else { return };
        let taken = match response.header.outcome() {
            Status::SUCCESS => self.take_answer(job, response),
            status => Err(Failure::Refused(status)),
        };
        if let Err(failure) = taken {
            self.fail(job, failure);
        }
    }

    fn handle_failure(&mut self, token: Token) {
        if let Some(job) = self.in_flight.remove(&token) {
            self.fail(job, Failure::NoReply);
        }
    }

    fn progress(&self) -> Progress {
        Progress {
            done: self.visits.len(),
            total: None,
            requests: self.requests as usize,
            pending: self.queue.len() + self.in_flight.len(),
        }
    }

    fn finish(mut self) -> Discovered {
        if !self.is_finished() {
            self.report.problems.add(Problem::Interrupted);
        }
        self.settle_loose_ends();
        self.report_oddities();
        // A problem can be met before the description of the node that it names is in.
        let Discovered { topology, problems, .. } = &mut self.report;
        for place in problems.places_mut() {
            if let Some(node) = topology.find(place.node_guid) {
                place.description = topology[node].description;
            }
        }
        self.report
    }
}

impl Discovery {
    fn ask(&mut self, question: SmpQuery, port: PortRef) {
        // A look through a port goes between the questions to its switch, so that a window is
        // spread over many nodes. The walk stays breadth-first, as switches still take turns.
        match question {
            SmpQuery::Neighbor => self.queue.push_front(Job::Ask(question, port)),
            _ => self.queue.push_back(Job::Ask(question, port)),
        }
    }

    /// `None` if the question is no longer worth asking.
    fn route_for(&self, question: SmpQuery, port: PortRef) -> Option<DirectedRoute> {
        if self.visits[port.node.index()].silences >= MAX_SILENCES {
            None
        } else if question == SmpQuery::Neighbor {
            (!self.is_full).then(|| self.route_beyond(port))
        } else {
            Some(self.route_to(port))
        }
    }

    /// An adapter is asked about each port through that port, as it may serve no other.
    fn route_to(&self, port: PortRef) -> DirectedRoute {
        let topology = &self.report.topology;
        let via = if topology[port.node].is_switch() {
            self.visits[port.node.index()].via
        } else {
            topology[port].peer().filter(|_| topology.origin() != Some(port))
        };
        via.map_or(DirectedRoute::LOCAL, |via| self.route_beyond(via))
    }

    fn route_beyond(&self, port: PortRef) -> DirectedRoute {
        self.route_to(port).then(port.number).expect("no port at the hop limit is followed")
    }

    fn place(&self, port: PortRef) -> Place {
        Place::of(&self.report.topology, port)
    }

    fn fail(&mut self, job: Job, failure: Failure) {
        let problem = match job {
            Job::Start => Problem::Mute { route: DirectedRoute::LOCAL, neighbor: None, failure },
            Job::Ask(SmpQuery::Neighbor, port) => {
                let (route, neighbor) = (self.route_beyond(port), Some(self.place(port)));
                Problem::Mute { route, neighbor, failure }
            }
            // Firmware that lacks the attribute has no FDR10 either.
            Job::Ask(SmpQuery::Fdr10, _) if matches!(failure, Failure::Refused(_)) => return,
            Job::Ask(question, port) => {
                let is_switch = self.report.topology[port.node].is_switch();
                let visit = &mut self.visits[port.node.index()];
                if is_switch && failure == Failure::NoReply && question != SmpQuery::Fdr10 {
                    visit.silences = visit.silences.saturating_add(1);
                }
                if std::mem::replace(&mut visit.is_reported, true) {
                    return;
                }
                let (route, place) = (self.route_to(port), self.place(port));
                Problem::Incomplete { route, place, attribute: question.attribute().1, failure }
            }
        };
        self.report.problems.add(problem);
    }
}
