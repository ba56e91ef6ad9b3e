//! How far a search goes, and the moves that a host has within that.

use std::time::Duration;

use mad_cm::{QpType, Timing};

use crate::node::{Ask, Call, Input, Mishap, Node, Numbering, QueuePair, Spent};

/// The limits of a search between hosts A and B. Losses and delays have none, and
/// duplicates only that of [`Self::echoes`].
#[derive(Clone, Debug, Default)]
pub struct Bound {
    /// How many connections A and B may each ask the other for.
    pub connections: [u16; 2],
    /// How many lookups A may make.
    pub lookups: u16,
    /// How many alternate paths may be proposed.
    pub paths: u16,
    /// How many requests may reach each listener. One counts again if it arrives once more, after
    /// a restart or beyond the listener's memory.
    pub arrivals: u16,
    /// How often each listener may repeat a REP for a duplicate REQ, and how often it may remember
    /// the cancel of a request that it does not hold. Each of these makes a new state.
    pub echoes: u16,
    /// How many cold restarts, handovers and port removals there may be, at both hosts together.
    pub mishaps: u16,
    /// How often a message is repeated, apart from early repeats.
    pub retries: u8,
    /// Whether a request or a disconnect may also have a deadline that comes before its last try.
    pub has_deadlines: bool,
    /// The most steps in a run. The search ends sooner if it finds no new state.
    pub steps: usize,
}

impl Bound {
    /// All that a host might do by itself. Each call is tried in each state.
    pub(super) fn moves(&self, node: &Node) -> Vec<Input> {
        let Timing { timeout, .. } = Timing::default();
        let deadlines: &[Option<Duration>] =
            if self.has_deadlines { &[None, Some(timeout / 2)] } else { &[None] };
        // Four different depths, of which the REP must lower one.
        let queue_pair = |depths| QueuePair { number: Numbering::LowestFree, depths };
        let mut moves = vec![Input::Timer];
        let mut calls = vec![Call::Reject, Call::Abandon];
        for &deadline in deadlines {
            let ask = Ask {
                to: 1 - node.host,
                way: 0,
                has_alternate: false,
                is_served: true,
                transport: QpType::Rc,
                queue_pair: queue_pair((2, 5)),
                timeout,
                retries: self.retries,
                deadline,
            };
            if node.spent.connections < self.connections[node.host] {
                moves.push(Input::Connect(ask));
            }
            if node.host == 0 && node.spent.lookups < self.lookups {
                moves.push(Input::Lookup(ask));
            }
            calls.push(Call::Disconnect(deadline));
        }
        calls.extend([Call::Accept(queue_pair((3, 4))), Call::Establish, Call::NotifyEstablished]);
        if self.lookups > 0 {
            calls.extend([Call::AnswerLookup, Call::RefuseLookup]);
        }
        if self.paths > 0 {
            calls.extend([Call::AcceptPath, Call::RefusePath, Call::NotifyMigrated]);
        }
        if node.spent.paths < self.paths {
            calls.push(Call::LoadPath { way: 3, sl: node.spent.paths as u8 });
        }
        moves
            .extend(node.ids().flat_map(|id| calls.iter().map(move |&call| Input::Call(id, call))));
        if node.spent.mishaps < self.mishaps {
            let mishaps = [Mishap::ColdRestart, Mishap::Handover, Mishap::PortLoss(0)];
            moves.extend(mishaps.map(Input::Mishap));
        }
        moves
    }

    pub(super) const fn admits(&self, one: &Spent, other: &Spent) -> bool {
        one.arrivals <= self.arrivals
            && one.echoes <= self.echoes
            && one.cancels <= self.echoes
            && one.mishaps + other.mishaps <= self.mishaps
            && one.paths + other.paths <= self.paths
    }
}
