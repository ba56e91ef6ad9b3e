//! An InfiniBand subnet: its nodes, their ports, and the cables between them.
//!
//! Each node is also a host, with the same index.

mod controls;
mod pma;
mod routing;
mod sa;
mod sm;
mod sma;

use std::collections::BTreeMap;

use mad_agent::{Capabilities, GidEntry, GidKind, Port};
use mad_topology::{NodeId, PortRef, Topology};
use mad_wire::smp::{
    self, Capabilities2, GidPrefix, LinkSpeed, LinkWidth, PhysicalState, PortInfo, PortState,
    Speeds, SwitchInfo, VirtualLanes,
};
use mad_wire::{AttributeId, Gid, Guid, Lid, Mtu, PKey, PortId, TimeoutExp};

use crate::machine::PortIndex;
use crate::umad::ProcessId;
use crate::world::World;

/// The entries in a port's P_Key table, and in its GUID table: one block of each.
const PKEYS: usize = 32;
const GUIDS: u8 = 8;
const SUBNET_TIMEOUT: TimeoutExp = TimeoutExp::saturating(18);

#[derive(Default)]
pub(crate) struct Subnet {
    /// As it was given: cables stay in it while they are unplugged.
    topology: Topology,
    nodes: Vec<Node>,
    manager: Option<sm::Manager>,
    sa: sa::Behaviour,
}

struct Node {
    /// By number. Only a switch uses the first.
    ports: Vec<NodePort>,
    switch: SwitchInfo,
    /// The port for each LID.
    forwarding: Vec<u8>,
    /// The blocks that were set of tables that the simulator does not act on, by port and modifier.
    blocks: BTreeMap<(AttributeId, u8, u32), [u8; 64]>,
}

#[derive(Default)]
struct NodePort {
    info: PortInfo,
    is_unplugged: bool,
    counters: BTreeMap<&'static str, u64>,
    /// The port as its host sees it. Only an end port has one, and P_Keys.
    local: Option<PortIndex>,
    pkeys: Vec<PKey>,
    /// The process that has marked it as a subnet manager's.
    marked_by: Option<ProcessId>,
}

impl Subnet {
    fn port(&self, at: PortRef) -> &NodePort {
        &self.nodes[at.node.index()].ports[usize::from(at.number)]
    }

    fn port_mut(&mut self, at: PortRef) -> &mut NodePort {
        &mut self.nodes[at.node.index()].ports[usize::from(at.number)]
    }

    fn is_switch(&self, node: NodeId) -> bool {
        self.topology[node].is_switch()
    }

    /// The port that holds the address of `at`.
    fn end_port(&self, at: PortRef) -> PortRef {
        if self.is_switch(at.node) { at.node.port(0) } else { at }
    }

    fn local(&self, at: PortRef) -> PortIndex {
        self.port(self.end_port(at)).local.expect("each end port is a port of its host")
    }

    fn lid(&self, at: PortRef) -> Lid {
        self.port(self.end_port(at)).info.lid()
    }

    fn has_lid(&self, at: PortRef, lid: Lid) -> bool {
        let info = &self.port(self.end_port(at)).info;
        lid.is_unicast() && info.lid().is_unicast() && (lid.0 ^ info.lid().0) >> info.lmc() == 0
    }

    /// A topology need not name the GUID of a port with no cable.
    fn guid(&self, at: PortRef) -> Guid {
        let end = self.end_port(at);
        match self.topology[end].guid {
            Guid(0) => Guid(self.topology[at.node].guid().0.wrapping_add(end.number.into())),
            guid => guid,
        }
    }

    fn gid(&self, at: PortRef) -> Gid {
        Gid::new(self.port(self.end_port(at)).info.gid_prefix().0, self.guid(at))
    }

    /// The far end of the link at `at`, if there is one and it is up.
    fn peer(&self, at: PortRef) -> Option<PortRef> {
        let peer = self.topology[at.node].port(at.number)?.peer()?;
        (self.port(at).info.state() != PortState::DOWN).then_some(peer)
    }

    fn links(&self, node: NodeId) -> impl Iterator<Item = (PortRef, PortRef)> {
        let ports = (1..=self.topology[node].port_count()).map(move |number| node.port(number));
        ports.filter_map(|near| Some((near, self.peer(near)?)))
    }

    fn speed(&self, at: PortRef) -> LinkSpeed {
        self.topology[at].speed.unwrap_or(LinkSpeed::Sdr)
    }

    /// A port as it is at power-on.
    fn initial_port_info(&self, at: PortRef) -> PortInfo {
        let port = &self.topology[at];
        let width = port.width.unwrap_or(LinkWidth::X4);
        let is_up = at.number == 0 || port.peer().is_some();
        let mut info = *PortInfo::new()
            .set_state(if is_up { PortState::INITIALIZE } else { PortState::DOWN })
            .set_physical_state(if is_up { PhysicalState::LINK_UP } else { PhysicalState::POLLING })
            .set_link_down_default_state(PhysicalState::POLLING)
            .set_link_width_active(width)
            .set_link_width_enabled(width.into())
            .set_link_width_supported(width.into())
            .set_link_speed(self.speed(at))
            .set_link_speed_supported(Speeds::SDR | Speeds::DDR | Speeds::QDR)
            .set_mtu_cap(Mtu::BYTES_4096)
            .set_neighbor_mtu(Mtu::BYTES_4096)
            .set_vl_cap(VirtualLanes::VL0_7)
            .set_operational_vls(VirtualLanes::VL0_7)
            .set_vl_arbitration_high_cap(8)
            .set_vl_arbitration_low_cap(8);
        let (Speeds(plain), extended) = (info.link_speed_active(), info.link_speed_ext_active());
        info.set_link_speed_enabled(Speeds(plain | (plain - 1)));
        info.set_link_speed_ext_supported(extended).set_link_speed_ext_enabled(extended);
        if at == self.end_port(at) {
            use smp::Capabilities as Has;
            let general = Has::TRAP | Has::SL_MAPPING | Has::SYSTEM_IMAGE_GUID;
            info.set_gid_prefix(GidPrefix(Gid::DEFAULT_PREFIX))
                .set_guid_cap(GUIDS)
                .set_capability_mask(general | Has::EXTENDED_SPEEDS | Has::CAPABILITY_MASK2)
                .set_capability_mask2(Capabilities2::WIDTH_2X | Capabilities2::EXTENDED_SPEEDS2);
        }
        info
    }
}

impl World {
    /// Makes a host of each node. The fabric has none yet.
    fn build_subnet(&mut self, topology: &Topology) {
        self.subnet.topology = topology.clone();
        for (id, node) in topology.nodes() {
            let description = String::from_utf8_lossy(node.description.as_bytes());
            let host = self.add_machine(description.into_owned());
            let ports = (0..=node.port_count()).map(|number| NodePort {
                info: self.subnet.initial_port_info(id.port(number)),
                ..NodePort::default()
            });
            self.subnet.nodes.push(Node {
                ports: ports.collect(),
                switch: *SwitchInfo::new()
                    .set_linear_fdb_cap(0xc000)
                    .set_multicast_fdb_cap(1024)
                    .set_enhanced_port0(node.enhanced_port0),
                forwarding: Vec::new(),
                blocks: BTreeMap::new(),
            });
            for number in if node.is_switch() { 0..=0 } else { 1..=node.port_count() } {
                let port = self.subnet.port_mut(id.port(number));
                (port.local, port.pkeys) = (Some(self.ports.len()), vec![PKey::DEFAULT]);
                let mut local = Port::default();
                local.id = PortId { guid: node.guid(), number };
                local.device = "sim0".into();
                local.capabilities = Capabilities::INFINIBAND;
                self.add_port(host, local, Some(id.port(number)));
                self.show_to_host(id.port(number));
            }
        }
    }

    /// Brings a host's view of one of its ports up to date.
    fn show_to_host(&mut self, at: PortRef) {
        let NodePort { info, local: Some(local), ref pkeys, .. } = *self.subnet.port(at) else {
            return;
        };
        let (pkeys, gid) = (pkeys.clone(), self.subnet.gid(at));
        self.change_port(local, |port| {
            port.state = match info.state() {
                PortState::ACTIVE => mad_agent::PortState::Active,
                PortState::ARMED => mad_agent::PortState::Armed,
                PortState::INITIALIZE => mad_agent::PortState::Init,
                _ => mad_agent::PortState::Down,
            };
            (port.lid, port.lmc) = (info.lid(), info.lmc());
            (port.sm_lid, port.sm_sl) = (info.master_sm_lid(), info.master_sm_sl());
            port.gids = vec![GidEntry::new(0, gid, GidKind::InfiniBand, 0)];
            port.pkeys = pkeys;
        });
    }

    fn set_plugged(&mut self, at: PortRef, is_plugged: bool) {
        for end in [Some(at), self.subnet.topology[at].peer()].into_iter().flatten() {
            self.subnet.port_mut(end).is_unplugged = !is_plugged;
        }
        self.train_link(at, false);
    }

    /// Brings the link at `at` up if it can be, and else down. `afresh`, it goes down first.
    fn train_link(&mut self, at: PortRef, afresh: bool) {
        let Some(peer) = self.subnet.topology[at].peer() else { return };
        let is_disabled = |port: &NodePort| port.info.physical_state() == PhysicalState::DISABLED;
        let ends = [at, peer].map(|end| self.subnet.port(end));
        let is_up = !ends.iter().any(|end| end.is_unplugged || is_disabled(end));
        let was_up = self.subnet.peer(at).is_some();
        if is_up == was_up && !(afresh && is_up) {
            return;
        }
        for end in [at, peer] {
            self.subnet.nodes[end.node.index()].switch.set_port_state_change(true);
            let port = self.subnet.port_mut(end);
            let downs = port.counters.entry("link_downed_counter").or_default();
            *downs = downs.saturating_add(was_up.into());
            port.info.set_state(if is_up { PortState::INITIALIZE } else { PortState::DOWN });
            if !is_disabled(port) {
                let state = if is_up { PhysicalState::LINK_UP } else { PhysicalState::POLLING };
                port.info.set_physical_state(state);
            }
            self.show_to_host(end);
        }
        self.sweep();
        self.report_link_change([at, peer]);
    }

    pub(crate) fn has_cable(&self, port: PortIndex) -> bool {
        self.ports[port].on_subnet.is_some_and(|at| self.subnet.topology[at].peer().is_some())
    }

    /// Plugs or unplugs all the cables of a host.
    pub(crate) fn set_all_plugged(&mut self, node: NodeId, is_plugged: bool) {
        for number in 1..=self.subnet.topology[node].port_count() {
            self.set_plugged(node.port(number), is_plugged);
        }
    }
}
