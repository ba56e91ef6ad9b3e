//! The records that describe nodes, ports and links.

use mad_topology::PortRef;
use mad_wire::sa::{LinkRecord, NodeRecord, PortInfoRecord};
use mad_wire::{Gid, Lid, MKey};

use super::View;

impl View<'_> {
    pub(super) fn with_lid(self, lid: Lid) -> Option<PortRef> {
        self.end_ports.iter().copied().find(|&at| self.subnet.has_lid(at, lid))
    }

    pub(super) fn with_gid(self, gid: Gid) -> Option<PortRef> {
        self.end_ports.iter().copied().find(|&at| self.subnet.gid(at) == gid)
    }

    /// The end ports, and the external ports of the switches among them.
    fn ports(self) -> impl Iterator<Item = PortRef> {
        self.end_ports.iter().flat_map(|&at| {
            let last =
                if at.number == 0 { self.subnet.topology[at.node].port_count() } else { at.number };
            (at.number..=last).map(move |number| at.node.port(number))
        })
    }

    pub(super) fn node_records(self) -> impl Iterator<Item = NodeRecord> {
        self.end_ports.iter().map(|&at| {
            *NodeRecord::new()
                .set_lid(self.subnet.lid(at))
                .set_node_info(self.subnet.node_info(at))
                .set_description(self.subnet.topology[at.node].description)
        })
    }

    pub(super) fn port_info_records(self) -> impl Iterator<Item = PortInfoRecord> {
        self.ports().map(|at| {
            let mut info = self.subnet.port(at).info;
            *PortInfoRecord::new()
                .set_end_port_lid(self.subnet.lid(at))
                .set_port_num(at.number)
                .set_port_info(*info.set_m_key(MKey(0)).set_local_port_num(at.number))
        })
    }

    pub(super) fn link_records(self) -> impl Iterator<Item = LinkRecord> {
        self.ports().filter_map(|near| {
            let far = self.subnet.peer(near)?;
            let mut record = LinkRecord::new();
            record.set_from_lid(self.subnet.lid(near)).set_from_port(near.number);
            Some(*record.set_to_lid(self.subnet.lid(far)).set_to_port(far.number))
        })
    }
}
