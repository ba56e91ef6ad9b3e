//! The counter sweep. This file has its queue, [`agent`] the questions for one LID, [`plan`] the
//! ports of a topology, and [`readings`] the results.

mod agent;
mod filter;
mod known_cables;
mod plan;
mod prometheus;
mod readings;
mod rises;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use mad_topology::{Link, PortRef, Topology};
use mad_wire::{Lid, Mad};

use crate::{Discovered, Failure, Problem, Problems, Progress, Request, Sweep, Token};
use agent::{Agent, Identity, PmaQuery};
pub use filter::{CounterFilter, FilterError};
pub use known_cables::KnownCables;
pub use readings::{Reading, Readings};
pub use rises::{Baseline, Rises};

/// After this many requests without a reply, an agent is asked nothing more.
const MAX_SILENCES: u8 = 4;

/// A [`Sweep`] that reads port counters by LID. It sends only Gets, so it resets nothing.
///
/// Each LID is asked for its ClassPortInfo first, so a mute node costs one request however many
/// ports it has. Then the LIDs take turns, each with at most four requests in flight.
#[derive(Debug)]
pub struct CounterSweep {
    agents: Vec<Agent>,
    problems: Problems,
    /// The agents that may send a request, each as often as it may.
    turns: VecDeque<usize>,
    in_flight: HashMap<Token, (usize, PmaQuery)>,
    requests: u32,
    agents_done: usize,
    /// Failed checks of a saved LID since the last good one, if any has failed at all.
    unchecked: Option<u8>,
    wants_only_errors: bool,
    filter: Arc<CounterFilter>,
    is_limited_member: bool,
}

impl CounterSweep {
    /// Reads `port` of the node at `lid`. Without a number it reads every port of a switch, and
    /// the port of an adapter that has the LID.
    ///
    /// Two SMPs ask who the node is. If they fail, a port with a number is still read.
    pub fn of_lid(lid: Lid, port: Option<u8>) -> Self {
        let ports = port.map(|port| Reading::new(lid, port)).into_iter().collect();
        Self::new(vec![Agent::new(lid, Identity::Unknown, ports)], Problems::default())
    }

    /// Reads every port of each switch, with a cable or not, and each port of an adapter or a
    /// router that has a cable. The discovery's problems become the sweep's.
    pub fn of_fabric(fabric: &Discovered) -> Self {
        let mut problems = fabric.problems.clone();
        Self::new(
            plan::agents(&fabric.topology, Identity::Known, |_| true, &mut problems),
            problems,
        )
    }

    /// Reads the same ports of a topology that may be out of date. One SMP to each LID checks
    /// that it has not moved, so that no port is shown with the counters of another.
    pub fn of_saved(topology: &Topology) -> Self {
        let mut problems = Problems::default();
        Self::new(plan::agents(topology, Identity::Saved, |_| true, &mut problems), problems)
    }

    /// Reads some ports of a fabric that has just been discovered.
    pub(crate) fn of_ports(topology: &Topology, ports: &[PortRef]) -> Self {
        let (mut problems, is_wanted) = (Problems::default(), |port| ports.contains(&port));
        Self::new(plan::agents(topology, Identity::Known, is_wanted, &mut problems), problems)
    }

    /// Also reads each port's present [link](Reading::link), which takes one more SMP for each.
    #[must_use]
    pub fn with_links(mut self) -> Self {
        for agent in &mut self.agents {
            agent.reads_links = true;
            agent.ports.iter_mut().for_each(|port| port.link = Link::default());
        }
        self
    }

    /// Shows only some counters, or gives them thresholds.
    #[must_use]
    pub fn with_filter(self, filter: CounterFilter) -> Self {
        Self { filter: Arc::new(filter), ..self }
    }

    /// Reports only the ports that have [errors](Reading::errors) or were not read in full.
    ///
    /// A switch that can sum its ports is asked for that, and for each port only if the sum has an
    /// error. That takes far fewer requests on a healthy fabric.
    #[must_use]
    pub fn only_errors(self) -> Self {
        Self { wants_only_errors: true, ..self }
    }

    fn new(agents: Vec<Agent>, problems: Problems) -> Self {
        let turns: VecDeque<_> = (0..agents.len()).filter(|&n| !agents[n].is_done()).collect();
        let agents_done = agents.len() - turns.len();
        let in_flight = HashMap::default();
        Self {
            agents,
            problems,
            turns,
            in_flight,
            requests: 0,
            agents_done,
            unchecked: None,
            wants_only_errors: false,
            filter: Arc::default(),
            is_limited_member: false,
        }
    }

    fn take_outcome(&mut self, token: Token, response: Option<&Mad>) {
        let Some((index, question)) = self.in_flight.remove(&token) else { return };
        // An agent that has answered its first question is a full member.
        let silence = match self.is_limited_member && question == PmaQuery::Class {
            true => Failure::LimitedMember,
            false => Failure::NoReply,
        };
        let answer = response.ok_or(silence).and_then(|mad| question.check(mad));
        let agent = &mut self.agents[index];
        if question == PmaQuery::Node && agent.identity == Identity::Saved {
            self.unchecked = match (answer, self.unchecked) {
                (Ok(_), count) => count.map(|_| 0),
                (Err(_), Some(count)) => Some(count.saturating_add(1)),
                (Err(_), None) => {
                    self.problems.add(Problem::UncheckedLid { lid: agent.lid });
                    Some(1)
                }
            };
        }
        if question == PmaQuery::Class {
            agent.tries_sum = self.wants_only_errors && self.filter.counts_only_faults();
        }
        let turns = agent.take(question, answer, &mut self.problems);
        self.turns.extend(std::iter::repeat_n(index, turns));
        self.agents_done += usize::from(agent.is_done());
    }
}

impl Sweep for CounterSweep {
    type Report = Readings;

    fn poll_request(&mut self) -> Option<Request> {
        loop {
            let index = self.turns.pop_front()?;
            let agent = &mut self.agents[index];
            // Where M_Keys guard every node, each check would wait out its timeout.
            if agent.identity == Identity::Saved && self.unchecked >= Some(MAX_SILENCES) {
                (agent.identity, agent.reads_links) = (Identity::Known, false);
            }
            let Some(question) = agent.ask() else { continue };
            let token = Token(self.requests);
            self.requests += 1;
            self.in_flight.insert(token, (index, question));
            return Some(Request { token, lid: agent.lid, mad: agent.to_mad(question) });
        }
    }

    fn handle_response(&mut self, token: Token, response: &Mad) {
        self.take_outcome(token, Some(response));
    }

    fn handle_failure(&mut self, token: Token) {
        self.take_outcome(token, None);
    }

    fn set_limited_member(&mut self) {
        self.is_limited_member = true;
    }

    fn progress(&self) -> Progress {
        Progress {
            done: self.agents_done,
            total: Some(self.agents.len()),
            requests: self.requests as usize,
            pending: self.turns.len() + self.in_flight.len(),
        }
    }

    fn finish(mut self) -> Readings {
        if self.agents_done < self.agents.len() {
            self.problems.add(Problem::Interrupted);
        }
        let all: usize = self.agents.iter().map(|agent| agent.ports.len()).sum();
        let unclean = self.agents.into_iter().filter(|agent| !agent.is_clean);
        let mut ports: Vec<_> = unclean.flat_map(|agent| agent.ports).collect();
        ports.iter_mut().for_each(|port| port.filter = Arc::clone(&self.filter));
        join_links(&mut ports);
        if self.wants_only_errors {
            ports.retain(|port| !port.is_complete() || port.errors().next().is_some());
        }
        let clean_ports = self.wants_only_errors.then_some(all - ports.len());
        Readings { ports, clean_ports, problems: self.problems, time: None, filter: self.filter }
    }
}

/// Works out each link from the PortInfo that its two ends gave.
fn join_links(ports: &mut [Reading]) {
    let infos = ports.iter().filter_map(|it| Some(((it.node_guid?, it.port), it.info.clone()?)));
    let infos: HashMap<_, _> = infos.collect();
    for port in ports {
        let far = port.peer.as_ref().and_then(|peer| infos.get(&(peer.node_guid, peer.port)));
        let is_lost = match &port.info {
            Some(near) => {
                port.link = Link::between(near, far);
                port.link.is_down()
            }
            // An adapter without a link cannot be asked, but its switch can.
            None => far.is_some_and(|far| Link::between(far, None).is_down()),
        };
        if is_lost {
            port.former_peer = port.peer.take();
        }
    }
}
