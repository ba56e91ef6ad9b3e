//! What each answer adds to the topology, and what it makes us ask next.

use mad_topology::{BuildError, NodeKind, PortRef};
use mad_wire::smp::{LinkSpeed, NodeDescription, NodeInfo, PhysicalState, PortInfo, SwitchInfo};
use mad_wire::{DirectedRoute, Mad};

use super::cables::LooseEnd;
use super::question::{SmpQuery, tells_fdr10};
use super::{Discovery, Job, Visit};
use crate::{Failure, Problem};

impl Discovery {
    pub(super) fn take_answer(&mut self, job: Job, mad: &Mad) -> Result<(), Failure> {
        let (question, port) = match job {
            Job::Start => (SmpQuery::Neighbor, None),
            Job::Ask(question, port) => (question, Some(port)),
        };
        if mad.header.attribute_id() != question.attribute().0 {
            return Err(Failure::Malformed);
        }
        let Some(port) = port else { return self.take_node(None, mad.attribute()) };
        self.visits[port.node.index()].silences = 0;
        let topology = &mut self.report.topology;
        match question {
            SmpQuery::Neighbor => self.take_node(Some(port), mad.attribute())?,
            SmpQuery::Description => {
                topology[port.node].description = mad.attribute::<NodeDescription>().text();
            }
            SmpQuery::Switch => {
                topology[port.node].enhanced_port0 = mad.attribute::<SwitchInfo>().enhanced_port0();
            }
            SmpQuery::Port => self.take_port(port, mad.attribute()),
            SmpQuery::Fdr10 => topology[port].take_mlnx_info(mad.attribute()),
        }
        Ok(())
    }

    /// Takes the NodeInfo of the node behind `via`, or of the local node.
    fn take_node(&mut self, via: Option<PortRef>, info: &NodeInfo) -> Result<(), Failure> {
        let kind = NodeKind::from_type(info.node_type()).ok_or(Failure::Malformed)?;
        let is_local_switch = via.is_none() && kind == NodeKind::Switch;
        let number = if is_local_switch { 0 } else { info.local_port_num() };
        if !is_local_switch && !(1..=info.num_ports()).contains(&number) {
            return Err(Failure::Malformed);
        }
        match (self.report.topology.add_node(kind, info.node_guid(), info.num_ports()), via) {
            (Ok(node), _) => self.meet(via, node.port(number), info),
            (Err(BuildError::DuplicateGuid(node)), Some(via)) => {
                self.meet_again(via, node.port(number), info);
            }
            (Err(_), _) if self.is_full => {}
            (Err(_), _) => {
                self.is_full = true;
                self.report.problems.add(Problem::TooLarge);
            }
        }
        Ok(())
    }

    /// Fills in a new node, which was entered by `entry`.
    fn meet(&mut self, via: Option<PortRef>, entry: PortRef, info: &NodeInfo) {
        self.visits.push(Visit { via, ..Visit::default() });
        let topology = &mut self.report.topology;
        match via {
            Some(via) => topology.connect(via, entry).expect("a port is followed once, when free"),
            None => topology.set_origin(entry),
        }
        let node = &mut topology[entry.node];
        node.system_image_guid = info.system_image_guid();
        node.vendor_id = info.vendor_id();
        node.device_id = info.device_id();
        let is_switch = node.is_switch();
        let end_port = if is_switch { entry.node.port(0) } else { entry };
        topology[end_port].guid = info.port_guid();

        self.ask(SmpQuery::Description, end_port);
        if is_switch {
            self.ask(SmpQuery::Switch, end_port);
        }
        self.ask(SmpQuery::Port, end_port);
    }

    fn take_port(&mut self, at: PortRef, info: &PortInfo) {
        let topology = &mut self.report.topology;
        let (node, visit) = (&topology[at.node], &mut self.visits[at.node.index()]);
        let (is_switch, port_count) = (node.is_switch(), node.port_count());
        let may_be_fdr10 = tells_fdr10(node.vendor_id.get(), node.device_id);
        if !is_switch || at.number == 0 {
            (topology[at].lid, topology[at].lmc) = (info.lid(), info.lmc());
            visit.capabilities = (info.capability_mask(), info.capability_mask2());
        }
        if at.number == 0 {
            return (1..=port_count).for_each(|n| self.ask(SmpQuery::Port, at.node.port(n)));
        }

        let mut end_port = PortInfo::new();
        end_port
            .set_capability_mask(visit.capabilities.0)
            .set_capability_mask2(visit.capabilities.1);
        topology[at].take_info(info, &end_port);
        let is_up = info.physical_state() == PhysicalState::LINK_UP;
        // An adapter passes nothing on, so only the local one has a port to leave by.
        let leads_on =
            topology[at].peer().is_none() && (is_switch || topology.origin() == Some(at));
        if is_up && may_be_fdr10 && topology[at].speed == Some(LinkSpeed::Qdr) {
            self.ask(SmpQuery::Fdr10, at);
        }
        if leads_on {
            self.follow(at, is_up);
        }
    }

    fn follow(&mut self, port: PortRef, is_up: bool) {
        if !is_up && self.report.topology.origin() == Some(port) {
            self.report.problems.add(Problem::LocalLinkDown { place: self.place(port) });
        } else if !is_up {
            self.loose_ends.insert(port, LooseEnd::Down);
        } else if self.route_to(port).hops().len() == DirectedRoute::MAX_HOPS {
            self.loose_ends.insert(port, LooseEnd::TooFar);
        } else {
            self.ask(SmpQuery::Neighbor, port);
        }
    }
}
