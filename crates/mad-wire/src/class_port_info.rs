//! The attribute that every general service has.

use crate::{AttributeId, Gid, Lid, PKey, QKey, Qpn, SharedAttribute, TimeoutExp, layout};

layout! {
    /// What a port's agent for a class can do, and where to send to it (IBTA volume 1, 13.4.8.1).
    pub struct ClassPortInfo[72] {
        /// The highest base version that the agent speaks.
        base_version: u8 = 0,
        /// The highest class version that the agent speaks.
        class_version: u8 = 1,
        /// Optional features. The top byte is left to the class.
        capability_mask: u16 = 2,
        /// More features, all left to the class.
        capability_mask2: u32 = 4[0; 27],
        /// The longest that the agent takes to respond.
        response_time: TimeoutExp = 7[3; 5],
        /// Where redirected requests go. Zero means that they need no GRH.
        redirect_gid: Gid = 8,
        /// Their traffic class.
        redirect_traffic_class: u8 = 24,
        /// Their service level.
        redirect_sl: u8 = 25[0; 4],
        /// Their flow label.
        redirect_flow_label: u32 = 25[4; 20],
        /// Their LID. Zero means that the SA must be asked for a path to the GID.
        redirect_lid: Lid = 28,
        /// Their partition.
        redirect_pkey: PKey = 30,
        /// Their queue pair.
        redirect_qpn: Qpn = 33,
        /// That queue pair's key.
        redirect_qkey: QKey = 36,
        /// Where the agent sends traps.
        trap_gid: Gid = 40,
        /// Their traffic class.
        trap_traffic_class: u8 = 56,
        /// Their service level.
        trap_sl: u8 = 57[0; 4],
        /// Their flow label.
        trap_flow_label: u32 = 57[4; 20],
        /// Their LID. Zero turns traps off.
        trap_lid: Lid = 60,
        /// Their partition.
        trap_pkey: PKey = 62,
        /// Their hop limit.
        trap_hop_limit: u8 = 64,
        /// Their queue pair.
        trap_qpn: Qpn = 65,
        /// That queue pair's key.
        trap_qkey: QKey = 68,
    }
}

impl SharedAttribute for ClassPortInfo {
    const ID: AttributeId = Self::ID;
}

impl ClassPortInfo {
    /// The attribute's ID, in every class.
    pub const ID: AttributeId = AttributeId(0x0001);
}
