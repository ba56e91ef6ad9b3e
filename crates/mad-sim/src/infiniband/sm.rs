//! The subnet manager, and the traps that are sent to one.
//!
//! It sends no SMPs: a sweep configures all that it can reach, and takes no time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mad_agent::{Address, Instant};
use mad_port::Error;
use mad_topology::{NodeId, PortRef};
use mad_wire::smp::{Capabilities, LinearForwardingTable, PortState, SmInfo, SmState, Trap};
use mad_wire::{
    Attribute, CapabilityTrap, Class, Gid, GidTrap, Lid, LinkStateTrap, Method, Notice, NoticeType,
    NoticeWithGid, PortId, Producer, TrapNumber,
};

use super::{SUBNET_TIMEOUT, Subnet};
use crate::umad::ProcessId;
use crate::world::World;

const UNICAST_LIDS: usize = 0xc000;

pub(super) struct Manager {
    pub(super) at: PortRef,
    /// The process of its SA. The manager runs for as long as that does.
    pub(super) process: ProcessId,
    /// The first LID and the LMC of each end port that has a cable.
    plan: BTreeMap<PortRef, (Lid, u8)>,
    /// The end ports that the last sweep configured.
    pub(super) found: BTreeSet<PortRef>,
    /// What the SA has yet to report.
    pub(super) notices: VecDeque<NoticeWithGid>,
}

fn notice(number: TrapNumber, kind: NoticeType, producer: Producer, details: &[u8; 54]) -> Notice {
    *Notice::new()
        .set_is_generic(true)
        .set_trap_number(number)
        .set_notice_type(kind)
        .set_producer(producer)
        .set_details(*details)
}

impl Subnet {
    /// Gives each port the LIDs that the topology has for it if it can, and else the next free.
    fn plan_lids(&self, adapter_lmc: Option<u8>) -> BTreeMap<PortRef, (Lid, u8)> {
        let switches = self.topology.nodes().filter(|(_, node)| node.is_switch());
        let cabled = self.topology.links().flat_map(|(near, far)| [near, far]);
        let ports: BTreeSet<_> =
            switches.map(|(id, _)| id.port(0)).chain(cabled.map(|at| self.end_port(at))).collect();
        let lmc_of = |at: PortRef| {
            adapter_lmc.filter(|_| at.number > 0).unwrap_or(self.topology[at].lmc).min(7)
        };
        let (mut plan, mut is_free) = (BTreeMap::new(), vec![true; UNICAST_LIDS]);
        let mut take = |at: PortRef, first: usize| {
            let count = 1 << lmc_of(at);
            let block = is_free.get_mut(first..first + count).filter(|block| {
                first > 0 && first.is_multiple_of(count) && !block.contains(&false)
            });
            let Some(block) = block else { return false };
            block.fill(false);
            plan.insert(at, (Lid(first as u16), lmc_of(at)));
            true
        };
        let rest: Vec<_> =
            ports.into_iter().filter(|&at| !take(at, self.topology[at].lid.0.into())).collect();
        let mut candidates = 1..UNICAST_LIDS;
        for at in rest {
            candidates.find(|&first| take(at, first));
        }
        plan
    }

    /// The switches that packets can reach from `start`, each with its port that leads back.
    fn tree(&self, start: NodeId, neighbours: &[Vec<PortRef>]) -> Vec<PortRef> {
        let (mut tree, mut is_seen) = (vec![start.port(0)], vec![false; self.nodes.len()]);
        is_seen[start.index()] = true;
        let mut next = 0;
        while let Some(&at) = tree.get(next) {
            next += 1;
            for &far in &neighbours[at.node.index()] {
                if !std::mem::replace(&mut is_seen[far.node.index()], true) {
                    tree.push(far);
                }
            }
        }
        tree
    }

    /// Fills the forwarding tables with shortest paths, and returns every port that is reached.
    fn route(&mut self, from: PortRef, plan: &BTreeMap<PortRef, (Lid, u8)>) -> Vec<PortRef> {
        let first = if self.is_switch(from.node) { Some(from) } else { self.peer(from) };
        let Some(first) = first else { return Vec::new() };
        if !self.is_switch(first.node) {
            return vec![from, first];
        }
        let to_switches =
            |id| self.links(id).map(|(_, far)| far).filter(|far| self.is_switch(far.node));
        let neighbours: Vec<Vec<_>> =
            self.topology.nodes().map(|(id, _)| to_switches(id).collect()).collect();
        let lids = |at: PortRef| {
            plan.get(&at)
                .map_or(0..0, |&(lid, lmc)| usize::from(lid.0)..usize::from(lid.0) + (1 << lmc))
        };
        let size = plan.keys().map(|&at| lids(at).end).max().unwrap_or(1);
        let switches = self.tree(first.node, &neighbours);
        for switch in &switches {
            let node = &mut self.nodes[switch.node.index()];
            node.forwarding = vec![LinearForwardingTable::NO_PORT; size];
            node.switch.set_linear_fdb_top(Lid(size as u16 - 1)).set_port_state_change(false);
        }
        let mut reached = Vec::new();
        for own in switches.iter().map(|switch| switch.node.port(0)) {
            let links: Vec<_> = self.links(own.node).chain([(own, own)]).collect();
            let ends = links.iter().filter(|(_, far)| *far == self.end_port(*far));
            let ends: Vec<_> = ends.map(|&(near, far)| (near.number, lids(far))).collect();
            for back in self.tree(own.node, &neighbours) {
                let table = &mut self.nodes[back.node.index()].forwarding;
                for (last_exit, lids) in &ends {
                    table[lids.clone()].fill(if back == own { *last_exit } else { back.number });
                }
            }
            reached.extend(links.into_iter().map(|(_, far)| far));
            reached.extend(self.links(own.node).map(|(near, _)| near));
        }
        reached
    }
}

impl World {
    fn manager(&self) -> Option<&Manager> {
        self.subnet.manager.as_ref().filter(|manager| !self.ports_of(manager.process).is_empty())
    }

    pub(super) fn start_sm(&mut self, at: PortRef, process: ProcessId, lmc: Option<u8>) {
        let plan = self.subnet.plan_lids(lmc);
        let (found, notices) = (BTreeSet::new(), VecDeque::new());
        self.subnet.manager = Some(Manager { at, process, plan, found, notices });
        self.update_sm_mark(at);
        self.sweep();
    }

    pub(super) fn stop_sm(&mut self) {
        if let Some(Manager { at, process, .. }) = self.subnet.manager.take() {
            self.close(process);
            self.plan_turn(process, Instant::ZERO);
            self.update_sm_mark(at);
        }
    }

    pub(super) fn sweep(&mut self) {
        let Some(manager) = self.manager() else { return };
        let (from, plan, known) = (manager.at, manager.plan.clone(), manager.found.clone());
        let sm_lid = plan.get(&from).map_or(Lid(0), |&(lid, _)| lid);
        let mut found = BTreeSet::new();
        for at in self.subnet.route(from, &plan) {
            let is_end_port = at == self.subnet.end_port(at);
            let info = &mut self.subnet.port_mut(at).info;
            if is_end_port {
                // With no LID left for it, a port stays in Init.
                let Some(&(lid, lmc)) = plan.get(&at) else { continue };
                info.set_lid(lid).set_lmc(lmc).set_master_sm_lid(sm_lid);
                info.set_subnet_timeout(SUBNET_TIMEOUT);
                found.insert(at);
            }
            info.set_state(PortState::ACTIVE);
            self.show_to_host(at);
        }
        for &at in known.symmetric_difference(&found) {
            let is_new = found.contains(&at);
            let trap =
                if is_new { TrapNumber::GID_IN_SERVICE } else { TrapNumber::GID_OUT_OF_SERVICE };
            self.report_gid(trap, self.subnet.gid(at));
        }
        if let Some(manager) = &mut self.subnet.manager {
            manager.found = found;
        }
    }

    pub(super) fn sm_info(&self, entry: PortRef) -> Option<SmInfo> {
        let at = self.manager().map(|sm| sm.at).filter(|&at| at == self.subnet.end_port(entry))?;
        let seconds = (self.clock.now - Instant::ZERO).as_secs() as u32;
        let mut info = SmInfo::new();
        Some(
            *info
                .set_guid(self.subnet.gid(at).guid())
                .set_activity_count(seconds)
                .set_state(SmState::MASTER),
        )
    }

    pub(crate) fn set_is_sm(
        &mut self,
        process: ProcessId,
        id: PortId,
        is_sm: bool,
    ) -> Result<(), Error> {
        let port = self.port_for(process, id, Class::SUBNET_LID_ROUTED)?;
        let Some(at) = self.ports[port].on_subnet else { return Ok(()) };
        let holder = &mut self.subnet.port_mut(at).marked_by;
        if holder.is_none_or(|holder| holder == process) {
            *holder = is_sm.then_some(process);
            self.update_sm_mark(at);
        } else if is_sm {
            let action = format!("mark {} as a subnet manager's port", self.ports[port].info);
            return Err(Error::System { action, cause: "another program has done so".into() });
        }
        Ok(())
    }

    /// Ends what a process did as a subnet manager.
    pub(crate) fn resign(&mut self, process: ProcessId) {
        if self.subnet.manager.as_ref().is_some_and(|manager| manager.process == process) {
            self.stop_sm();
        }
        for port in self.hosts[self.processes[process].host].ports.clone() {
            if let Some(at) = self.ports[port].on_subnet
                && self.subnet.port_mut(at).marked_by.take_if(|by| *by == process).is_some()
            {
                self.update_sm_mark(at);
            }
        }
    }

    fn update_sm_mark(&mut self, at: PortRef) {
        let is_manager = self.subnet.manager.as_ref().is_some_and(|manager| manager.at == at);
        let port = self.subnet.port_mut(at);
        let mask = port.info.capability_mask();
        if mask.contains(Capabilities::IS_SM) != (is_manager || port.marked_by.is_some()) {
            let mask = Capabilities(mask.0 ^ Capabilities::IS_SM.0);
            let lid = port.info.set_capability_mask(mask).lid();
            let details = *CapabilityTrap::new().set_lid(lid).set_capability_mask(mask);
            let number = TrapNumber::CAPABILITIES_CHANGED;
            self.send_trap(at, number, NoticeType::INFORMATIONAL, details.as_bytes());
        }
    }

    pub(super) fn report_link_change(&mut self, ends: [PortRef; 2]) {
        for at in ends.map(|end| self.subnet.end_port(end)).into_iter().filter(|at| at.number == 0)
        {
            let details = *LinkStateTrap::new().set_lid(self.subnet.lid(at));
            self.send_trap(
                at,
                TrapNumber::LINK_STATE_CHANGED,
                NoticeType::URGENT,
                details.as_bytes(),
            );
        }
    }

    /// Sends a trap, once, to the subnet manager that the port knows. Ours passes it to the SA.
    fn send_trap(&mut self, at: PortRef, number: TrapNumber, kind: NoticeType, details: &[u8; 54]) {
        let (info, port) = (self.subnet.port(at).info, self.subnet.local(at));
        if !info.master_sm_lid().is_unicast() || self.host_of(port).is_mute {
            return;
        }
        let producer = Producer(self.subnet.node_info(at).node_type().0.into());
        let notice = *notice(number, kind, producer, details).set_issuer_lid(info.lid());
        let mut mad = Trap::from(notice).to_mad(Method::TRAP, 0);
        mad.header.set_tid_low(self.rng.u32(..));
        self.launch(port, &Address::new(self.ports[port].info.id, info.master_sm_lid()), &mad);
        if self.manager().is_some_and(|manager| manager.found.contains(&at)) {
            self.report(notice, at);
        }
    }

    /// Has the SA report an event of its own.
    pub(super) fn report_gid(&mut self, number: TrapNumber, gid: Gid) {
        let Some(at) = self.manager().map(|manager| manager.at) else { return };
        let (kind, details) = (NoticeType::SUBNET_MANAGEMENT, *GidTrap::new().set_gid(gid));
        let mut notice = notice(number, kind, Producer::CLASS_MANAGER, details.as_bytes());
        self.report(*notice.set_issuer_lid(self.subnet.lid(at)), at);
    }

    fn report(&mut self, notice: Notice, issuer: PortRef) {
        let notice =
            *NoticeWithGid::new().set_notice(notice).set_issuer_gid(self.subnet.gid(issuer));
        let Some(manager) = &mut self.subnet.manager else { return };
        manager.notices.push_back(notice);
        let process = manager.process;
        self.plan_turn(process, Instant::ZERO);
    }
}
