//! Discovery: a breadth-first walk. This file has its queue, [`answers`] takes in what nodes say,
//! and [`cables`] decides what is joined to what.

mod answers;
mod cables;
mod report;
mod request;

use std::collections::{BTreeMap, HashMap, VecDeque};

use mad_topology::PortRef;
use mad_wire::smp::{Capabilities, Capabilities2, NodeInfo};
use mad_wire::{Attribute, DirectedRoute, Mad, Status};

pub use report::{Failure, Place, Problem, Report};
use request::Question;
pub use request::{Request, Token};

/// After this many requests in a row without a reply, a switch is asked nothing more.
const MAX_SILENCES: u8 = 4;

/// The state of one discovery.
///
/// Take requests from [`Self::poll_request`] while your window has room, and give each one's
/// outcome to [`Self::handle_response`] or [`Self::handle_failure`], in any order, until
/// [`Self::is_finished`]. Deadlines and retries are the caller's.
///
/// Whatever the answers, there are at most three requests for each port and three for each node,
/// and a [`Topology`](mad_topology::Topology) bounds the number of both.
#[derive(Debug)]
pub struct Discovery {
    report: Report,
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
    Ask(Question, PortRef),
}

/// How far a discovery has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Nodes found.
    pub nodes: usize,
    /// Requests handed out.
    pub requests: usize,
    /// Requests queued or in flight. Their answers may add more.
    pub pending: usize,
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
            report: Report::default(),
            visits: Vec::new(),
            queue: [Job::Start].into(),
            in_flight: HashMap::new(),
            requests: 0,
            loose_ends: BTreeMap::new(),
            is_full: false,
        }
    }

    /// The next request. `None` means that there is none until another outcome is in.
    pub fn poll_request(&mut self) -> Option<Request> {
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
            return Some(Request { token, route, attribute, modifier });
        }
    }

    /// Takes the response to a request, whatever its status. A token not in flight is ignored.
    pub fn handle_response(&mut self, token: Token, response: &Mad) {
        let Some(job) = self.in_flight.remove(&token) else { return };
        let taken = match response.header.outcome() {
            Status::SUCCESS => self.take_answer(job, response),
            status => Err(Failure::Refused(status)),
        };
        if let Err(failure) = taken {
            self.fail(job, failure);
        }
    }

    /// Notes that a request has no response, after any retries. A token not in flight is ignored.
    pub fn handle_failure(&mut self, token: Token) {
        if let Some(job) = self.in_flight.remove(&token) {
            self.fail(job, Failure::NoReply);
        }
    }

    /// Whether nothing is left to ask or to wait for.
    pub fn is_finished(&self) -> bool {
        self.progress().pending == 0
    }

    /// The counts so far.
    pub fn progress(&self) -> Progress {
        Progress {
            nodes: self.visits.len(),
            requests: self.requests as usize,
            pending: self.queue.len() + self.in_flight.len(),
        }
    }

    /// What was found. Before [`Self::is_finished`], that includes [`Problem::Interrupted`].
    pub fn finish(mut self) -> Report {
        if !self.is_finished() {
            self.report.add(Problem::Interrupted);
        }
        self.settle_loose_ends();
        self.report_oddities();
        // A problem can be met before the description of the node that it names is in.
        let Report { topology, problems, .. } = &mut self.report;
        for place in problems.iter_mut().flat_map(Problem::places_mut) {
            if let Some(node) = topology.find(place.node_guid) {
                place.description = topology[node].description;
            }
        }
        self.report
    }

    fn ask(&mut self, question: Question, port: PortRef) {
        self.queue.push_back(Job::Ask(question, port));
    }

    /// `None` if the question is no longer worth asking.
    fn route_for(&self, question: Question, port: PortRef) -> Option<DirectedRoute> {
        if self.visits[port.node.index()].silences >= MAX_SILENCES {
            None
        } else if question == Question::Neighbor {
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
        let node = &self.report.topology[port.node];
        Place { node_guid: node.guid(), description: node.description, port: port.number }
    }

    fn fail(&mut self, job: Job, failure: Failure) {
        let problem = match job {
            Job::Start => Problem::Mute { route: DirectedRoute::LOCAL, neighbor: None, failure },
            Job::Ask(Question::Neighbor, port) => {
                let (route, neighbor) = (self.route_beyond(port), Some(self.place(port)));
                Problem::Mute { route, neighbor, failure }
            }
            // Firmware that lacks the attribute has no FDR10 either.
            Job::Ask(Question::Fdr10, _) if matches!(failure, Failure::Refused(_)) => return,
            Job::Ask(question, port) => {
                let is_switch = self.report.topology[port.node].is_switch();
                let visit = &mut self.visits[port.node.index()];
                if is_switch && failure == Failure::NoReply && question != Question::Fdr10 {
                    visit.silences = visit.silences.saturating_add(1);
                }
                if std::mem::replace(&mut visit.is_reported, true) {
                    return;
                }
                let (route, place) = (self.route_to(port), self.place(port));
                Problem::Incomplete { route, place, attribute: question.attribute().1, failure }
            }
        };
        self.report.add(problem);
    }
}
