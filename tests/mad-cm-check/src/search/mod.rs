//! Every order of events between two real CMs, breadth first.
//!
//! The network is the set of all messages that were ever sent. Any of them can arrive at any step,
//! any number of times or never, which covers all loss, duplication, delay and reordering. Each
//! host has a clock of its own, which moves from one deadline of its CM to the next, so a timer
//! can fire between any two other steps.

mod bound;
mod graph;

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

pub use bound::Bound;
use foldhash::HashSet;

use self::graph::{Graph, MoveId, NodeId, SetId};
use crate::invariants::{Verdict, Violation};
use crate::story::tell;
use crate::{Failure, Setup};

/// What a search has covered.
#[derive(Clone, Debug)]
pub struct Report {
    /// States of both hosts and the network together.
    pub states: usize,
    /// States of single hosts.
    pub host_states: usize,
    /// Different steps that the CM has run.
    pub host_steps: usize,
    /// The most steps that it takes to reach a state.
    pub depth: usize,
    /// Whether longer runs would reach no other state.
    pub is_closed: bool,
    /// Each way in which a handle, or the loading of a path, has ended.
    pub endings: BTreeSet<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { states, host_states, host_steps, depth, .. } = self;
        let extent = if self.is_closed { "all there are, within" } else { "cut off after" };
        write!(f, "{states} states ({extent} {depth} steps), ")?;
        write!(f, "from {host_steps} steps between {host_states} states of one host")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    nodes: [NodeId; 2],
    network: SetId,
}

/// A state, and the last step of the shortest way to it.
struct Visit {
    state: State,
    parent: u32,
    by: MoveId,
}

struct Search<'a> {
    bound: &'a Bound,
    graph: Graph<'a>,
    visits: Vec<Visit>,
    seen: HashSet<State>,
}

/// Checks every state within `bound`. A failure has a shortest trace.
pub fn explore(setup: Setup, bound: &Bound) -> Result<Report, Failure> {
    let state = State { nodes: [0, 1], network: Graph::EMPTY };
    let mut search = Search {
        bound,
        graph: Graph::new(setup, bound),
        visits: vec![Visit { state, parent: 0, by: 0 }],
        seen: [state].into_iter().collect(),
    };
    let (mut level, mut depth) = (0..1, 0);
    while depth < bound.steps {
        level.clone().try_for_each(|visit| search.expand(visit))?;
        level = level.end..search.visits.len();
        if level.is_empty() {
            break;
        }
        depth += 1;
    }
    Ok(Report {
        states: search.visits.len(),
        host_states: search.graph.nodes.len(),
        host_steps: search.graph.steps.len(),
        depth,
        is_closed: level.is_empty(),
        endings: search.graph.endings,
    })
}

impl Search<'_> {
    fn expand(&mut self, visit: usize) -> Result<(), Failure> {
        let State { nodes, network } = self.visits[visit].state;
        let [of_a, of_b] = nodes.map(|node| self.graph.nodes[node as usize].1);
        for set in [of_a, of_b, network] {
            for &by in Rc::clone(&self.graph.sets[set]).iter() {
                self.follow(visit, by).map_err(|violation| self.fail(visit, by, violation))?;
            }
        }
        Ok(())
    }

    fn follow(&mut self, visit: usize, by: MoveId) -> Verdict {
        let (before, host) = (self.visits[visit].state, self.graph.moves[by].0);
        let Some((node, sent)) = self.graph.step(before.nodes[host], by)? else { return Ok(()) };
        let mut state = State { network: self.graph.union(before.network, sent), ..before };
        state.nodes[host] = node;
        if state == before {
            return Ok(());
        }
        let [moved, other] = [host, 1 - host].map(|host| self.graph.node(state.nodes[host]));
        if self.bound.admits(&moved.spent, &other.spent) && self.seen.insert(state) {
            self.visits.push(Visit { state, parent: visit as u32, by });
            moved.check_agreement(other)?;
        }
        Ok(())
    }

    /// Runs the way to a violation again from the start, to tell what happens on it.
    fn fail(&self, mut visit: usize, last: MoveId, violation: Violation) -> Failure {
        let mut way = vec![last];
        while visit != 0 {
            way.push(self.visits[visit].by);
            visit = self.visits[visit].parent as usize;
        }
        let mut nodes = [0, 1].map(|node| self.graph.node(node).clone());
        let trace = way.iter().rev().map(|&by| {
            let (host, input) = &self.graph.moves[by];
            tell(*host, input, nodes[*host].step(input).ok().as_ref())
        });
        Failure { violation, trace: trace.collect() }
    }
}
