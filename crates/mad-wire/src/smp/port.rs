//! The attributes of a port.

use super::{ExtendedSpeeds, ExtendedSpeeds2, LinkWidth, LinkWidths, MlnxSpeeds, Speeds};
use crate::codes::codes;
use crate::ids::hex_ids;
use crate::masks::masks;
use crate::{Lid, MKey, Mtu, TimeoutExp, layout};

layout! {
    /// A port's state and settings (IBTA volume 1, 14.2.5.6). The modifier is the port's number.
    ///
    /// A switch has keys, LIDs and capabilities on port 0 alone. In a Set, zero leaves the states
    /// and the enabled widths and speeds as they are.
    pub struct PortInfo[64] {
        /// The key that SMPs must show. Zero turns the check off.
        m_key: MKey = 0,
        /// The subnet's prefix.
        gid_prefix: GidPrefix = 8,
        /// The port's first LID.
        lid: Lid = 16,
        /// The master subnet manager's LID.
        master_sm_lid: Lid = 18,
        /// What the port can do.
        capability_mask: Capabilities = 20,
        /// The outcome of its self-test. Zero is good.
        diag_code: u16 = 24,
        /// Seconds after a wrong M_Key until protection lapses, unless the SM is heard from.
        m_key_lease_period: u16 = 26,
        /// The port by which the request arrived.
        local_port_num: u8 = 28,
        /// The widths that the link may train to.
        link_width_enabled: LinkWidths = 29,
        /// The widths that the port has.
        link_width_supported: LinkWidths = 30,
        /// The link's width.
        link_width_active: LinkWidth = 31,
        /// The plain speeds that the port has.
        link_speed_supported: Speeds = 32[0; 4],
        /// The logical state.
        state: PortState = 32[4; 4],
        /// The physical state.
        physical_state: PhysicalState = 33[0; 4],
        /// The physical state that follows a loss of the link.
        link_down_default_state: PhysicalState = 33[4; 4],
        /// What a Get with a wrong M_Key sees: 0 all, 1 all but the key, 2 and 3 nothing.
        m_key_protect_bits: u8 = 34[0; 2],
        /// The port has 2 to this power LIDs.
        lmc: u8 = 34[5; 3],
        /// The link's plain speed. [`Self::link_speed`] gives the true one.
        link_speed_active: Speeds = 35[0; 4],
        /// The plain speeds that the link may train to.
        link_speed_enabled: Speeds = 35[4; 4],
        /// The MTU in use on the link.
        neighbor_mtu: Mtu = 36[0; 4],
        /// The service level that reaches the master subnet manager.
        master_sm_sl: u8 = 36[4; 4],
        /// The data lanes that the port has.
        vl_cap: VirtualLanes = 37[0; 4],
        /// What the port asks the subnet manager to preserve at initialization.
        init_type: u8 = 37[4; 4],
        /// How much of high priority is sent before low priority gets a turn, in 4 KiB.
        vl_high_limit: u8 = 38,
        /// The length of the arbitration table of high priority.
        vl_arbitration_high_cap: u8 = 39,
        /// The length of that of low priority.
        vl_arbitration_low_cap: u8 = 40,
        /// What the subnet manager did preserve.
        init_type_reply: u8 = 41[0; 4],
        /// The largest MTU that the port has.
        mtu_cap: Mtu = 41[4; 4],
        /// How many packets in a row must expire for a lane to count as stalled.
        vl_stall_count: u8 = 42[0; 3],
        /// How long a packet may wait at the head of a queue. Above 19 it is unlimited.
        hoq_life: TimeoutExp = 42[3; 5],
        /// The data lanes in use.
        operational_vls: VirtualLanes = 43[0; 4],
        /// Whether the partitions of arriving packets are checked.
        partition_enforcement_inbound: bool = 43[4; 1],
        /// Whether those of leaving packets are.
        partition_enforcement_outbound: bool = 43[5; 1],
        /// Whether arriving raw packets are dropped.
        filter_raw_inbound: bool = 43[6; 1],
        /// Whether leaving raw packets are.
        filter_raw_outbound: bool = 43[7; 1],
        /// SMPs with a wrong M_Key.
        m_key_violations: u16 = 44,
        /// Packets with a wrong P_Key.
        p_key_violations: u16 = 46,
        /// Packets with a wrong Q_Key.
        q_key_violations: u16 = 48,
        /// How many GUIDs the port can have.
        guid_cap: u8 = 50,
        /// In a Set, asks the port's users to register with the SA again.
        client_reregister: bool = 51[0; 1],
        /// Whether multicast packets with a wrong P_Key raise no trap.
        multicast_pkey_trap_suppression: u8 = 51[1; 2],
        /// The longest that a packet takes to any other port.
        subnet_timeout: TimeoutExp = 51[3; 5],
        /// The longest that the port takes to answer an SMP.
        response_time: TimeoutExp = 52[3; 5],
        /// The threshold of physical errors.
        local_phy_errors: u8 = 53[0; 4],
        /// The threshold of buffer overruns.
        overrun_errors: u8 = 53[4; 4],
        /// The most flow control credits that the port can give.
        max_credit_hint: u16 = 54,
        /// The speeds beyond the extended ones.
        link_speed_ext2: SecondExtendedSpeed = 56,
        /// The link's round trip, in units of 4 ns.
        link_round_trip_latency: u32 = 57[0; 24],
        /// What else the port can do, given [`Capabilities::CAPABILITY_MASK2`].
        capability_mask2: Capabilities2 = 60,
        /// The link's extended speed, if it has one.
        link_speed_ext_active: ExtendedSpeeds = 62[0; 4],
        /// The extended speeds that the port has.
        link_speed_ext_supported: ExtendedSpeeds = 62[4; 4],
        /// Those that the link may train to. In a Set, 30 disables all and 31 enables all.
        link_speed_ext_enabled: ExtendedSpeeds = 63[3; 5],
    }

    /// The byte of [`PortInfo`] that XDR added, valid given [`Capabilities2::EXTENDED_SPEEDS2`].
    pub struct SecondExtendedSpeed[1] {
        /// The link's speed, if it is one of these.
        active: ExtendedSpeeds2 = 0[1; 2],
        /// The speeds that the port has.
        supported: ExtendedSpeeds2 = 0[3; 2],
        /// Those that the link may train to.
        enabled: ExtendedSpeeds2 = 0[5; 3],
    }

    /// Mellanox's addition to [`PortInfo`], for FDR10. The modifier is the port's number.
    ///
    /// Another vendor may give this attribute's ID another meaning.
    pub struct MlnxExtendedPortInfo[64] {
        /// Which changes of state a Set may cause.
        state_change_enable: u8 = 3,
        /// The speeds that the port has.
        link_speed_supported: MlnxSpeeds = 7,
        /// Those that the link may train to.
        link_speed_enabled: MlnxSpeeds = 11,
        /// The link's speed, if it is one of these.
        link_speed_active: MlnxSpeeds = 15,
    }
}

hex_ids! {
    /// The upper half of the GIDs in a subnet.
    GidPrefix(pub u64; 64);
}

codes! {
    /// The logical state of a port.
    pub struct PortState(u8) {
        NO_CHANGE = 0 => "no change",
        DOWN = 1 => "Down",
        INITIALIZE = 2 => "Initialize",
        ARMED = 3 => "Armed",
        ACTIVE = 4 => "Active",
    }

    /// The physical state of a port.
    pub struct PhysicalState(u8) {
        NO_CHANGE = 0 => "no change",
        SLEEP = 1 => "Sleep",
        POLLING = 2 => "Polling",
        DISABLED = 3 => "Disabled",
        TRAINING = 4 => "PortConfigurationTraining",
        LINK_UP = 5 => "LinkUp",
        ERROR_RECOVERY = 6 => "LinkErrorRecovery",
        PHY_TEST = 7 => "PhyTest",
    }

    /// A number of data lanes.
    pub struct VirtualLanes(u8) {
        NO_CHANGE = 0 => "no change",
        VL0 = 1 => "VL0",
        VL0_1 = 2 => "VL0-1",
        VL0_3 = 3 => "VL0-3",
        VL0_7 = 4 => "VL0-7",
        VL0_14 = 5 => "VL0-14",
    }
}

masks! {
    /// What a port can do.
    pub struct Capabilities(u32) {
        IS_SM = 1 => "is an SM",
        NOTICE = 2 => "notices",
        TRAP = 3 => "traps",
        OPTIONAL_IPD = 4 => "optional inter-packet delays",
        AUTOMATIC_MIGRATION = 5 => "automatic migration",
        SL_MAPPING = 6 => "SL mapping",
        M_KEY_NVRAM = 7 => "M_Key in NVRAM",
        P_KEY_NVRAM = 8 => "P_Keys in NVRAM",
        LED_INFO = 9 => "LED info",
        SM_DISABLED = 10 => "SM disabled",
        SYSTEM_IMAGE_GUID = 11 => "system image GUID",
        SWITCH_P_KEY_TRAP = 12 => "P_Key traps of switch ports",
        CABLE_INFO = 13 => "cable info",
        EXTENDED_SPEEDS = 14 => "extended speeds",
        CAPABILITY_MASK2 = 15 => "second capability mask",
        CM = 16 => "communication management",
        SNMP = 17 => "SNMP tunnelling",
        REINIT = 18 => "reinitialization",
        DEVICE_MANAGEMENT = 19 => "device management",
        VENDOR_CLASS = 20 => "vendor classes",
        DR_NOTICE = 21 => "directed-route notices",
        CAPABILITY_MASK_NOTICE = 22 => "capability notices",
        BOOT_MANAGEMENT = 23 => "boot management",
        ROUND_TRIP_LATENCY = 24 => "round-trip latency",
        CLIENT_REREGISTRATION = 25 => "client reregistration",
        LOCAL_CHANGES_NOTICE = 26 => "notices of other local changes",
        SPEED_WIDTH_PAIRS = 27 => "speed and width pairs",
        VENDOR_MADS_TABLE = 28 => "table of vendor MADs",
        MULTICAST_P_KEY_TRAP_SUPPRESSION = 29 => "multicast P_Key trap suppression",
        MULTICAST_FDB_TOP = 30 => "multicast table top",
        HIERARCHY_INFO = 31 => "hierarchy info",
    }

    /// What else a port can do.
    pub struct Capabilities2(u16) {
        SET_NODE_DESCRIPTION = 0 => "settable description",
        PORT_INFO_EXTENDED = 1 => "PortInfoExtended",
        VIRTUALIZATION = 2 => "virtualization",
        SWITCH_PORT_STATE_TABLE = 3 => "table of port states",
        WIDTH_2X = 4 => "2x",
        SPEED_HDR = 5 => "HDR",
        SPEED_NDR = 10 => "NDR",
        EXTENDED_SPEEDS2 = 11 => "second extended speeds",
        SPEED_XDR = 12 => "XDR",
    }
}
