//! The records of nodes, ports, links and services.

use super::Record;
use crate::smp::{NodeInfo, PortInfo};
use crate::{Array, Gid, Lid, PKey, ServiceId, Text, layout};

layout! {
    /// A node, as seen from one of its ports that has a LID (IBTA volume 1, 15.2.5.2).
    pub struct NodeRecord[108] {
        /// That port's first LID.
        lid: Lid = 0,
        /// What the node is.
        node_info: NodeInfo = 4,
        /// What it calls itself.
        description: Text<64> = 44,
    }

    /// A port (IBTA volume 1, 15.2.5.3).
    pub struct PortInfoRecord[68] {
        /// The port's first LID, or that of its switch.
        end_port_lid: Lid = 0,
        /// The port's number.
        port_num: u8 = 2,
        /// In a request, the top bit says that the client understands extended speeds.
        options: u8 = 3,
        /// The port's state and settings. The M_Key is zero for a client that is not trusted.
        port_info: PortInfo = 4,
    }

    /// One direction of a link (IBTA volume 1, 15.2.5.10).
    pub struct LinkRecord[8] {
        /// The LID at the near end.
        from_lid: Lid = 0,
        /// The port's number there.
        from_port: u8 = 2,
        /// The port's number at the far end.
        to_port: u8 = 3,
        /// The LID there.
        to_lid: Lid = 4,
    }

    /// A service that a port advertises (IBTA volume 1, 15.2.5.14).
    pub struct ServiceRecord[176] {
        /// What to ask the port's CM for.
        service_id: ServiceId = 0,
        /// The port.
        gid: Gid = 8,
        /// The partition in which the record can be seen.
        pkey: PKey = 24,
        /// The seconds until the record expires, or [`Self::FOR_EVER`].
        lease: u32 = 28,
        /// The secret that changing the record takes, if the SA has one for the name.
        key: [u8; 16] = 32,
        /// The service's name.
        name: Text<64> = 48,
        /// Left to the service. Each entry of the four tables is a component of its own.
        data8: Array<u8, 16> = 112,
        /// Left to the service.
        data16: Array<u16, 8> = 128,
        /// Left to the service.
        data32: Array<u32, 4> = 144,
        /// Left to the service.
        data64: Array<ServiceData, 2> = 160,
    }
}

crate::ids::hex_ids! {
    /// 64 bits that mean something to a service alone.
    ServiceData(pub u64; 64);
}

impl ServiceRecord {
    /// The lease that never expires.
    pub const FOR_EVER: u32 = u32::MAX;
}

impl Record for NodeRecord {}

impl Record for LinkRecord {}

impl Record for PortInfoRecord {
    // The byte was one reserved component when the later bits were given out.
    const COMPONENT_COUNTS: &'static [(&'static str, usize)] = &[("link_speed_ext2", 1)];

    /// `options` is about the client, so it is not compared.
    fn satisfies(&self, query: &super::Query<Self>) -> bool {
        query.without(super::component!(PortInfoRecord, options).mask()).is_equal_to(self)
    }
}

impl Record for ServiceRecord {
    const COMPONENT_COUNTS: &'static [(&'static str, usize)] =
        &[("data8", 16), ("data16", 8), ("data32", 4), ("data64", 2)];
}
