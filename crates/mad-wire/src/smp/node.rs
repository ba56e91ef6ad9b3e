//! The attributes of a whole node, and of a subnet manager.

use crate::codes::codes;
use crate::{Guid, Lid, Oui, SmKey, Text, TimeoutExp, layout};

layout! {
    /// What a node calls itself (IBTA volume 1, 14.2.5.2).
    pub struct NodeDescription[64] {
        /// The description. The node's owner can make it anything.
        text: Text<64> = 0,
    }

    /// What a node is (IBTA volume 1, 14.2.5.3).
    pub struct NodeInfo[40] {
        /// The highest base version that it speaks.
        base_version: u8 = 0,
        /// The highest version of subnet management that it speaks.
        class_version: u8 = 1,
        /// Its kind.
        node_type: NodeType = 2,
        /// How many physical ports it has. A switch's port 0 does not count.
        num_ports: u8 = 3,
        /// Shared by the nodes of one chassis or host.
        system_image_guid: Guid = 4,
        /// The node's GUID.
        node_guid: Guid = 12,
        /// The GUID of the port that was asked. All ports of a switch have the same.
        port_guid: Guid = 20,
        /// The length of that port's P_Key table.
        partition_cap: u16 = 28,
        /// The vendor's number for the device.
        device_id: u16 = 30,
        /// The device's revision.
        revision: u32 = 32,
        /// The port by which the request arrived.
        local_port_num: u8 = 36,
        /// The vendor.
        vendor_id: Oui = 37,
    }

    /// What a switch can do, and how it is set (IBTA volume 1, 14.2.5.4).
    pub struct SwitchInfo[20] {
        /// The room in the linear forwarding table.
        linear_fdb_cap: u16 = 0,
        /// The room in the random forwarding table.
        random_fdb_cap: u16 = 2,
        /// The room in the multicast forwarding table.
        multicast_fdb_cap: u16 = 4,
        /// The highest LID in use in the linear table.
        linear_fdb_top: Lid = 6,
        /// The port for LIDs that the random table lacks.
        default_port: u8 = 8,
        /// The port for multicast LIDs that the table lacks.
        default_multicast_primary_port: u8 = 9,
        /// The port for those that arrive by that one.
        default_multicast_not_primary_port: u8 = 10,
        /// How long a packet may stay in the switch. Above 19 it is unlimited.
        life_time: TimeoutExp = 11[0; 5],
        /// Whether a port's state has changed. Setting it clears it.
        port_state_change: bool = 11[5; 1],
        /// Whether one Set can program the SL-to-VL tables of many ports.
        optimized_sl_to_vl: u8 = 11[6; 2],
        /// How many LIDs each port can have in the random table.
        lids_per_port: u16 = 12,
        /// The length of each external port's P_Key table.
        partition_enforcement_cap: u16 = 14,
        /// Whether it can check the partitions of arriving packets.
        inbound_enforcement_cap: bool = 16[0; 1],
        /// Whether it can check those of leaving packets.
        outbound_enforcement_cap: bool = 16[1; 1],
        /// Whether it can drop arriving raw packets.
        filter_raw_inbound_cap: bool = 16[2; 1],
        /// Whether it can drop leaving raw packets.
        filter_raw_outbound_cap: bool = 16[3; 1],
        /// Whether port 0 can do all that an adapter's port can.
        enhanced_port0: bool = 16[4; 1],
        /// The highest LID in use in the multicast table.
        multicast_fdb_top: Lid = 18,
    }

    /// A subnet manager (IBTA volume 1, 14.2.5.13). In a Set, the modifier asks for a new state.
    pub struct SmInfo[21] {
        /// Its port.
        guid: Guid = 0,
        /// Its key, or zero for a requester that did not show the key.
        sm_key: SmKey = 8,
        /// Grows while it works.
        activity_count: u32 = 16,
        /// The highest priority becomes master.
        priority: u8 = 20[0; 4],
        /// Its role.
        state: SmState = 20[4; 4],
    }
}

codes! {
    /// The kind of a node.
    pub struct NodeType(u8) {
        CA = 1 => "channel adapter",
        SWITCH = 2 => "switch",
        ROUTER = 3 => "router",
    }

    /// The role of a subnet manager.
    pub struct SmState(u8) {
        NOT_ACTIVE = 0 => "not active",
        DISCOVERING = 1 => "discovering",
        STANDBY = 2 => "standby",
        MASTER = 3 => "master",
    }
}
