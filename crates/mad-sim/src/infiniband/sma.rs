//! The subnet management agent of each node (IBTA volume 1, chapter 14).

use mad_agent::Registration;
use mad_topology::PortRef;
use mad_wire::smp::{
    GuidInfo, LinearForwardingTable, LinkSpeed, MlnxExtendedPortInfo, MlnxSpeeds,
    MulticastForwardingTable, NodeDescription, NodeInfo, PKeyTable, PhysicalState, PortInfo,
    PortState, SlToVlTable, SmInfo, SwitchInfo, VlArbitrationTable, VlWeight,
};
use mad_wire::{Array, Attribute, Class, Guid, MKey, Mad, MadHeader, Method, Qpn, Status};

use super::{PKEYS, Subnet};
use crate::wire::Flight;
use crate::world::World;

/// Where an SMP arrived, and what it asks.
#[derive(Clone, Copy)]
struct Request {
    entry: PortRef,
    modifier: u32,
    is_set: bool,
}

fn require(holds: bool, otherwise: Status) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl World {
    /// Lets the node's SMA or PMA take a MAD that is for it, and says whether one did.
    pub(crate) fn serve_in_node(&mut self, flight: &Flight) -> bool {
        let (header, mut mad) = (flight.mad.header, flight.mad);
        let is_smp = header.class().qpn() == Qpn::SMI;
        let is_for_node = (is_smp || header.class() == Class::PERFORMANCE)
            && header.base_version() == MadHeader::BASE_VERSION
            && matches!(header.method(), Method::GET | Method::SET);
        let Some(entry) = flight.entry.filter(|_| is_for_node) else { return false };
        let is_set = header.method() == Method::SET;
        let outcome = if header.class_version() != 1 {
            Err(Status::BAD_VERSION)
        } else if !is_smp {
            self.subnet.serve_pma(entry, &mut mad)
        } else if mad.carries::<SmInfo>() {
            let is_claimed = self.owners(flight.to, Registration::of(&mad)).next().is_some();
            let Some(info) = self.sm_info(entry).filter(|_| !is_claimed) else { return false };
            *mad.attribute_mut() = info;
            Ok(())
        } else if self.subnet.check_m_key(entry, &mad) {
            let modifier = header.attribute_modifier();
            self.serve_smp(Request { entry, modifier, is_set }, &mut mad)
        } else {
            return true;
        };
        self.answer(flight.to, &flight.from, mad, outcome.err().unwrap_or(Status::SUCCESS));
        true
    }

    fn serve_smp(&mut self, request: Request, mad: &mut Mad) -> Result<(), Status> {
        let Request { entry, modifier, is_set } = request;
        let subnet = &mut self.subnet;
        let node = &subnet.topology[entry.node];
        let is_switch = node.is_switch();
        match mad.header.attribute_id() {
            NodeDescription::ID if !is_set => {
                mad.attribute_mut::<NodeDescription>().set_text(node.description);
            }
            NodeInfo::ID if !is_set => *mad.attribute_mut() = subnet.node_info(entry),
            SwitchInfo::ID if is_switch => subnet.switch_info(request, mad.attribute_mut())?,
            PortInfo::ID => {
                // The top bit only says that the SM knows of extended speeds.
                let at = subnet.named_port(entry, modifier & 0x7fff_ffff)?;
                let outcome = if is_set { self.set_port_info(at, mad.attribute()) } else { Ok(()) };
                let mut info = self.subnet.port(at).info;
                if info.m_key_protect_bits() > 0
                    && info.m_key() != mad.smp_header().m_key()
                    && !is_set
                {
                    info.set_m_key(MKey(0));
                }
                *mad.attribute_mut() = *info.set_local_port_num(entry.number);
                return outcome;
            }
            MlnxExtendedPortInfo::ID if !is_set => {
                let is_fdr10 =
                    subnet.speed(subnet.named_port(entry, modifier)?) == LinkSpeed::Fdr10;
                let speeds = if is_fdr10 { MlnxSpeeds::FDR10 } else { MlnxSpeeds::default() };
                *mad.attribute_mut() = *MlnxExtendedPortInfo::new()
                    .set_link_speed_supported(speeds)
                    .set_link_speed_enabled(speeds)
                    .set_link_speed_active(speeds);
            }
            PKeyTable::ID => self.pkey_table(request, mad.attribute_mut())?,
            LinearForwardingTable::ID if is_switch => {
                subnet.forwarding_block(request, mad.attribute_mut())?;
            }
            _ => subnet.stored_block(request, mad)?,
        }
        Ok(())
    }

    fn set_port_info(&mut self, at: PortRef, wanted: &PortInfo) -> Result<(), Status> {
        let is_end_port = at == self.subnet.end_port(at);
        let info = &mut self.subnet.port_mut(at).info;
        let state = match (info.state(), wanted.state()) {
            (now, PortState::NO_CHANGE | PortState::DOWN) => now,
            (PortState::INITIALIZE, next @ PortState::ARMED) => next,
            (PortState::ARMED, next @ PortState::ACTIVE) => next,
            _ => return Err(Status::BAD_VALUE),
        };
        let physical = match (info.physical_state(), wanted.physical_state()) {
            (_, next @ PhysicalState::DISABLED) => next,
            (PhysicalState::DISABLED, next @ PhysicalState::POLLING) => next,
            (now, PhysicalState::NO_CHANGE | PhysicalState::POLLING) => now,
            _ => return Err(Status::BAD_VALUE),
        };
        if is_end_port {
            require(wanted.lid().0 == 0 || wanted.lid().is_unicast(), Status::BAD_VALUE)?;
            info.set_m_key(wanted.m_key())
                .set_m_key_protect_bits(wanted.m_key_protect_bits())
                .set_m_key_lease_period(wanted.m_key_lease_period())
                .set_m_key_violations(wanted.m_key_violations())
                .set_p_key_violations(wanted.p_key_violations())
                .set_gid_prefix(wanted.gid_prefix())
                .set_lid(wanted.lid())
                .set_lmc(wanted.lmc())
                .set_master_sm_lid(wanted.master_sm_lid())
                .set_master_sm_sl(wanted.master_sm_sl())
                .set_subnet_timeout(wanted.subnet_timeout());
        }
        info.set_state(state).set_physical_state(physical).set_hoq_life(wanted.hoq_life());
        self.show_to_host(at);
        let is_reset =
            wanted.state() == PortState::DOWN || wanted.physical_state() == PhysicalState::POLLING;
        self.train_link(at, is_reset);
        Ok(())
    }

    /// The external ports of a switch enforce no partitions, so they have no table.
    fn pkey_table(&mut self, request: Request, table: &mut PKeyTable) -> Result<(), Status> {
        let is_switch = self.subnet.is_switch(request.entry.node);
        let block = if is_switch { request.modifier } else { request.modifier & 0xffff };
        require(block == 0, Status::BAD_VALUE)?;
        let at = self.subnet.end_port(request.entry);
        let pkeys = &mut self.subnet.port_mut(at).pkeys;
        if request.is_set {
            *pkeys = table.pkeys().to_vec();
        }
        table.set_pkeys(Array::<_, PKEYS>(std::array::from_fn(|index| {
            pkeys.get(index).copied().unwrap_or_default()
        })));
        self.show_to_host(at);
        Ok(())
    }
}

impl Subnet {
    /// Whether the SMP may go on. One that may not is counted, and gets no answer.
    fn check_m_key(&mut self, entry: PortRef, mad: &Mad) -> bool {
        let info = &mut self.port_mut(self.end_port(entry)).info;
        let passes = [MKey(0), mad.smp_header().m_key()].contains(&info.m_key())
            || mad.header.method() == Method::GET && info.m_key_protect_bits() < 2;
        info.set_m_key_violations(info.m_key_violations().saturating_add((!passes).into()));
        passes
    }

    /// On an adapter, port 0 means the one by which the request came.
    pub(super) fn named_port(&self, entry: PortRef, number: u32) -> Result<PortRef, Status> {
        match u8::try_from(number) {
            Ok(0) => Ok(self.end_port(entry)),
            Ok(n) if n <= self.topology[entry.node].port_count() => Ok(entry.node.port(n)),
            _ => Err(Status::BAD_VALUE),
        }
    }

    pub(super) fn node_info(&self, entry: PortRef) -> NodeInfo {
        let node = &self.topology[entry.node];
        *NodeInfo::new()
            .set_base_version(MadHeader::BASE_VERSION)
            .set_class_version(1)
            .set_node_type(node.kind().into())
            .set_num_ports(node.port_count())
            .set_system_image_guid(node.system_image_guid)
            .set_node_guid(node.guid())
            .set_port_guid(self.guid(entry))
            .set_partition_cap(PKEYS as u16)
            .set_device_id(node.device_id)
            .set_local_port_num(entry.number)
            .set_vendor_id(node.vendor_id)
    }

    fn switch_info(&mut self, request: Request, data: &mut SwitchInfo) -> Result<(), Status> {
        let info = &mut self.nodes[request.entry.node.index()].switch;
        if request.is_set {
            require(data.linear_fdb_top().0 < info.linear_fdb_cap(), Status::BAD_VALUE)?;
            // Writing a one clears the flag.
            info.set_port_state_change(info.port_state_change() && !data.port_state_change())
                .set_linear_fdb_top(data.linear_fdb_top())
                .set_multicast_fdb_top(data.multicast_fdb_top())
                .set_life_time(data.life_time());
        }
        *data = *info;
        Ok(())
    }

    fn forwarding_block(
        &mut self,
        request: Request,
        data: &mut LinearForwardingTable,
    ) -> Result<(), Status> {
        let node = &mut self.nodes[request.entry.node.index()];
        require(
            request.modifier < u32::from(node.switch.linear_fdb_cap() / 64),
            Status::BAD_VALUE,
        )?;
        let (table, first) = (&mut node.forwarding, request.modifier as usize * 64);
        if request.is_set {
            table.resize(table.len().max(first + 64), LinearForwardingTable::NO_PORT);
            table[first..first + 64].copy_from_slice(&*data.ports());
        }
        let entry =
            |index| table.get(first + index).copied().unwrap_or(LinearForwardingTable::NO_PORT);
        data.set_ports(Array(std::array::from_fn(entry)));
        Ok(())
    }

    /// The tables that a node keeps, but that do not change where packets go.
    fn stored_block(&mut self, request: Request, mad: &mut Mad) -> Result<(), Status> {
        let Request { entry, modifier, is_set } = request;
        let (id, is_switch) = (mad.header.attribute_id(), self.is_switch(entry.node));
        let port_in = |bits: u32| self.named_port(entry, if is_switch { bits } else { 0 });
        let mut initial = Mad::new(mad.header);
        let (port, block) = match id {
            GuidInfo::ID => {
                require(modifier == 0, Status::BAD_VALUE)?;
                let guid = |index| if index == 0 { self.guid(entry) } else { Guid(0) };
                initial.attribute_mut::<GuidInfo>().set_guids(Array(std::array::from_fn(guid)));
                (self.end_port(entry), 0)
            }
            SlToVlTable::ID => {
                let lanes = Array(std::array::from_fn(|level| level as u8 % 8));
                initial.attribute_mut::<SlToVlTable>().set_lanes(lanes);
                (port_in(modifier & 0xff)?, port_in(modifier >> 8)?.number.into())
            }
            VlArbitrationTable::ID => {
                require(matches!(modifier >> 16, 1 | 3), Status::BAD_VALUE)?;
                let turn = |lane| match lane {
                    ..8 => *VlWeight::new().set_vl(lane as u8).set_weight(4),
                    _ => VlWeight::new(),
                };
                let turns = Array(std::array::from_fn(turn));
                initial.attribute_mut::<VlArbitrationTable>().set_entries(turns);
                (port_in(modifier & 0xffff)?, modifier >> 16)
            }
            MulticastForwardingTable::ID if is_switch => {
                let blocks = self.nodes[entry.node.index()].switch.multicast_fdb_cap() / 32;
                require(modifier & 0x0fff_ffff < u32::from(blocks), Status::BAD_VALUE)?;
                (entry.node.port(0), modifier)
            }
            _ => return Err(Status::BAD_ATTRIBUTE),
        };
        let (blocks, key) = (&mut self.nodes[entry.node.index()].blocks, (id, port.number, block));
        if is_set {
            let block = blocks.entry(key).or_insert([0; 64]);
            block.copy_from_slice(mad.payload());
            if id == GuidInfo::ID {
                block[..size_of::<Guid>()].copy_from_slice(&initial.payload()[..size_of::<Guid>()]);
            }
        }
        mad.payload_mut().copy_from_slice(blocks.get(&key).map_or(initial.payload(), |set| set));
        Ok(())
    }
}
