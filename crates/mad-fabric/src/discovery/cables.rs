//! Tells a second cable to a known node from a second node with the same GUID.
//!
//! Both give the same NodeInfo. So a cable between two known switches counts once each end has
//! named the other, which takes a request from each. Trusting the first would save that request,
//! but a twin could then claim a port that really has a host, and hide both the host and itself.

use std::collections::HashMap;

use mad_topology::{NodeKind, PortRef};
use mad_wire::Guid;
use mad_wire::smp::NodeInfo;

use super::Discovery;
use super::question::SmpQuery;
use crate::Problem;

/// What is known of a switch's port that has no cable in the topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LooseEnd {
    Down,
    /// Its link is up, but one more hop would be too many.
    TooFar,
    /// The node behind it said that it is this port, which has not confirmed that.
    Claims(PortRef),
}

impl Discovery {
    /// Takes the word of the node behind `via` that it is the known node of `entry`.
    pub(super) fn meet_again(&mut self, via: PortRef, entry: PortRef, info: &NodeInfo) {
        let topology = &mut self.report.topology;
        let node = &topology[entry.node];
        let is_switch = node.is_switch();
        let is_alike = NodeKind::from_type(info.node_type()) == Some(node.kind())
            && info.num_ports() == node.port_count()
            && info.device_id() == node.device_id;
        if !is_alike {
            return self.report_twin(via, entry);
        }
        if is_switch && via != entry {
            if self.loose_ends.get(&entry) != Some(&LooseEnd::Claims(via)) {
                self.loose_ends.insert(via, LooseEnd::Claims(entry));
                return;
            }
            self.loose_ends.remove(&entry);
        }
        if topology.connect(via, entry).is_err() {
            self.report_twin(via, entry);
        } else if !is_switch && via != entry {
            topology[entry].guid = info.port_guid();
            self.ask(SmpQuery::Port, entry);
        }
    }

    /// Believes each claim that nothing contradicts: its other end could not be asked.
    pub(super) fn settle_loose_ends(&mut self) {
        let loose_ends = std::mem::take(&mut self.loose_ends);
        for (&port, &end) in &loose_ends {
            let LooseEnd::Claims(far) = end else { continue };
            let is_open = matches!(loose_ends.get(&far), None | Some(LooseEnd::TooFar));
            if !is_open || self.report.topology.connect(port, far).is_err() {
                self.report_twin(port, far);
            }
        }
        for (port, end) in loose_ends {
            if end == LooseEnd::TooFar && self.report.topology[port].peer().is_none() {
                self.report.problems.add(Problem::HopLimit { neighbor: self.place(port) });
            }
        }
    }

    fn report_twin(&mut self, via: PortRef, claimed: PortRef) {
        let first_via = self.visits[claimed.node.index()].via;
        self.report.problems.add(Problem::DuplicateNodeGuid {
            guid: self.report.topology[claimed.node].guid(),
            route: self.route_beyond(via),
            neighbor: self.place(via),
            first_route: first_via.map(|via| self.route_beyond(via)).unwrap_or_default(),
        });
    }

    /// Lists what is odd in the finished topology: loopback cables, and port GUIDs used twice.
    pub(super) fn report_oddities(&mut self) {
        let topology = &self.report.topology;
        let loopbacks: Vec<_> = topology.links().filter(|(a, b)| a.node == b.node).collect();
        let (mut owners, mut twins) = (HashMap::new(), Vec::new());
        for (id, node) in topology.nodes() {
            // Only the ports that have an address of their own were given a GUID.
            for port in (0..=node.port_count()).map(|number| id.port(number)) {
                let guid = topology[port].guid;
                if guid != Guid(0) && *owners.entry(guid).or_insert(port) != port {
                    twins.push((guid, [owners[&guid], port]));
                }
            }
        }
        for (guid, ports) in twins {
            let ports = ports.map(|port| self.place(port));
            self.report.problems.add(Problem::DuplicatePortGuid { guid, ports });
        }
        for (near, far) in loopbacks {
            self.report
                .problems
                .add(Problem::Loopback { place: self.place(near), far_port: far.number });
        }
    }
}
