//! The states of single hosts, and the steps between them.
//!
//! What a host does depends only on its own state and its input. So the CM runs once for each such
//! pair, however many states of the other host and of the network it meets that pair in.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Index;
use std::rc::Rc;

use foldhash::HashMap;
use mad_cm::EventKind;

use super::Bound;
use crate::fabric::Fabric;
use crate::invariants::Verdict;
use crate::node::{Input, Node, Spent};
use crate::{Setup, describe};

pub(super) type NodeId = u32;
/// A host's number, and an input for it.
pub(super) type MoveId = u32;
/// A sorted list of moves: the deliveries that a network offers, or that a step adds to it.
pub(super) type SetId = u32;

/// Gives equal values the same number.
pub(super) struct Numbered<T> {
    values: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn new() -> Self {
        Self { values: Vec::new(), numbers: HashMap::default() }
    }

    fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl<T> Index<u32> for Numbered<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

pub(super) struct Graph<'a> {
    bound: &'a Bound,
    fabric: Rc<Fabric>,
    /// Each with the moves that it has by itself.
    pub(super) nodes: Vec<(Node, SetId)>,
    by_fingerprint: HashMap<u64, NodeId>,
    pub(super) moves: Numbered<(usize, Input)>,
    pub(super) sets: Numbered<Rc<[MoveId]>>,
    unions: HashMap<(SetId, SetId), SetId>,
    /// The next state and what it sends, or `None` beyond the bound.
    pub(super) steps: HashMap<(NodeId, MoveId), Option<(NodeId, SetId)>>,
    pub(super) endings: BTreeSet<String>,
}

impl<'a> Graph<'a> {
    pub(super) const EMPTY: SetId = 0;

    /// Hosts A and B start as nodes 0 and 1.
    pub(super) fn new(setup: Setup, bound: &'a Bound) -> Self {
        let (nodes, by_fingerprint, unions, steps, endings) = Default::default();
        let fabric = Rc::new(Fabric::new(setup.ports));
        let (moves, sets) = (Numbered::new(), Numbered::new());
        let mut graph =
            Self { bound, fabric, nodes, by_fingerprint, moves, sets, unions, steps, endings };
        graph.set_of(Vec::new());
        let setup = Rc::new(setup);
        for host in 0..2 {
            graph.add(Node::new(&setup, &graph.fabric, host)).expect("an idle CM keeps every rule");
        }
        graph
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize].0
    }

    fn set_of(&mut self, mut moves: Vec<MoveId>) -> SetId {
        moves.sort_unstable();
        moves.dedup();
        self.sets.number(moves.into())
    }

    pub(super) fn union(&mut self, one: SetId, other: SetId) -> SetId {
        if other == Self::EMPTY {
            return one;
        }
        if let Some(&known) = self.unions.get(&(one, other)) {
            return known;
        }
        let union = self.set_of([&*self.sets[one], &*self.sets[other]].concat());
        self.unions.insert((one, other), union);
        union
    }

    fn add(&mut self, node: Node) -> Verdict<NodeId> {
        let fingerprint = node.fingerprint();
        if let Some(&known) = self.by_fingerprint.get(&fingerprint) {
            let outline =
                |node: &Node| (node.cm.tables(), node.next_timer().map(|at| at - node.now));
            assert_eq!(outline(&node), outline(self.node(known)), "the hash leaves something out");
            return Ok(known);
        }
        node.clone().check_silence()?;
        let moves = self.bound.moves(&node).into_iter();
        let moves = moves.map(|input| self.moves.number((node.host, input))).collect();
        let (id, moves) = (self.nodes.len() as NodeId, self.set_of(moves));
        self.nodes.push((node, moves));
        self.by_fingerprint.insert(fingerprint, id);
        Ok(id)
    }

    pub(super) fn step(&mut self, from: NodeId, by: MoveId) -> Verdict<Option<(NodeId, SetId)>> {
        if let Some(&known) = self.steps.get(&(from, by)) {
            return Ok(known);
        }
        let mut node = self.node(from).clone();
        let output = node.step(&self.moves[by].1)?;
        let mut next = None;
        if self.bound.admits(&node.spent, &Spent::default()) {
            let endings = output.events.iter().map(|event| &event.kind).filter(|kind| {
                matches!(
                    kind,
                    EventKind::Closed(_) | EventKind::Found(_) | EventKind::PathLoaded(_)
                )
            });
            self.endings.extend(endings.map(describe));
            let deliveries = output.sent.iter().filter_map(|sent| {
                let (to, sender) = self.fabric.route(node.host, &sent.to)?;
                Some(self.moves.number((to, Input::Mad(sender, Box::new(sent.mad)))))
            });
            let deliveries = deliveries.collect();
            next = Some((self.add(node)?, self.set_of(deliveries)));
        }
        self.steps.insert((from, by), next);
        Ok(next)
    }
}
