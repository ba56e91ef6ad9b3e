//! Events, and subscriptions to them (IBTA volume 1, 13.4.8.2 and 13.4.8.3).

use zerocopy::FromBytes;

use crate::codes::codes;
use crate::smp::{Capabilities, Capabilities2};
use crate::{AttributeId, Gid, Layout, Lid, Qpn, SharedAttribute, TimeoutExp, layout};

layout! {
    /// An event, as an SMP carries it. The other classes carry a [`NoticeWithGid`].
    pub struct Notice[64] {
        /// Whether the specification defines the event, and not a vendor.
        is_generic: bool = 0[0; 1],
        /// How grave it is.
        notice_type: NoticeType = 0[1; 7],
        /// What raised it. In a vendor's notice, the vendor's ID.
        producer: Producer = 1[0; 24],
        /// What happened. In a vendor's notice, the device's ID.
        trap_number: TrapNumber = 4,
        /// The port that raised it.
        issuer_lid: Lid = 6,
        /// Alternates as a queue of notices is read. Zero in a trap.
        toggle: bool = 8[0; 1],
        /// How many notices are queued. Zero in a trap.
        count: u16 = 8[1; 15],
        /// Depends on the trap number: see [`Self::details_as`].
        details: [u8; 54] = 10,
    }

    /// An event, as every class on QP1 carries it.
    pub struct NoticeWithGid[80] {
        /// The event.
        notice: Notice = 0,
        /// The port that raised it.
        issuer_gid: Gid = 64,
    }

    /// The details of traps 64 to 67: a port or a multicast group has come or gone.
    pub struct GidTrap[54] {
        /// The port or the group.
        gid: Gid = 6,
    }

    /// The details of trap 128: a link of a switch has changed its state.
    pub struct LinkStateTrap[54] {
        /// The switch.
        lid: Lid = 0,
    }

    /// The details of trap 144: a port's capabilities or other settings have changed.
    pub struct CapabilityTrap[54] {
        /// The port.
        lid: Lid = 2,
        /// Whether `change_flags` says what changed.
        other_local_changes: bool = 5[7; 1],
        /// Its capabilities now.
        capability_mask: Capabilities = 6,
        /// From the lowest bit: the node's description, the widths enabled, the speeds enabled.
        change_flags: u16 = 10,
        /// Its further capabilities now.
        capability_mask2: Capabilities2 = 12,
    }

    /// A subscription to events, or its end.
    pub struct InformInfo[36] {
        /// The port whose events are wanted. Zero means that the range of LIDs counts instead.
        gid: Gid = 0,
        /// The first LID whose events are wanted, or 0xffff for all.
        lid_range_begin: Lid = 16,
        /// The last one, or zero for the first alone.
        lid_range_end: Lid = 18,
        /// Whether the specification's events are wanted, and not a vendor's.
        is_generic: bool = 22[7; 1],
        /// False to end the subscription.
        subscribe: bool = 23[7; 1],
        /// The type wanted.
        notice_type: NoticeType = 24,
        /// The event wanted, or a device's ID.
        trap_number: TrapNumber = 26,
        /// When a subscription ends, the queue pair that made it.
        qpn: Qpn = 28,
        /// The longest that the subscriber takes to answer a Report.
        response_time: TimeoutExp = 31[3; 5],
        /// The producer wanted, or a vendor's ID.
        producer: Producer = 33[0; 24],
    }
}

codes! {
    /// How grave an event is.
    pub struct NoticeType(u16) {
        FATAL = 0 => "fatal",
        URGENT = 1 => "urgent",
        SECURITY = 2 => "security",
        SUBNET_MANAGEMENT = 3 => "subnet management",
        INFORMATIONAL = 4 => "informational",
        EMPTY = 0x7f => "empty",
        ANY = 0xffff => "any",
    }

    /// What raised an event.
    pub struct Producer(u32) {
        CA = 1 => "channel adapter",
        SWITCH = 2 => "switch",
        ROUTER = 3 => "router",
        CLASS_MANAGER = 4 => "class manager",
        ANY = 0xff_ffff => "any",
    }

    /// An event of subnet management.
    pub struct TrapNumber(u16) {
        GID_IN_SERVICE = 64 => "GID in service",
        GID_OUT_OF_SERVICE = 65 => "GID out of service",
        GROUP_CREATED = 66 => "multicast group created",
        GROUP_DELETED = 67 => "multicast group deleted",
        LINK_STATE_CHANGED = 128 => "link state changed",
        LINK_INTEGRITY = 129 => "link integrity threshold reached",
        BUFFER_OVERRUN = 130 => "buffer overrun threshold reached",
        FLOW_CONTROL_WATCHDOG = 131 => "flow control watchdog expired",
        CAPABILITIES_CHANGED = 144 => "capabilities changed",
        SYSTEM_IMAGE_GUID_CHANGED = 145 => "system image GUID changed",
        BAD_M_KEY = 256 => "bad M_Key",
        BAD_P_KEY = 257 => "bad P_Key",
        BAD_Q_KEY = 258 => "bad Q_Key",
        BAD_SWITCH_P_KEY = 259 => "bad P_Key at a switch",
        ANY = 0xffff => "any",
    }
}

/// A layout of [`Notice::details`].
pub trait TrapDetails: Layout {
    /// The traps that have it.
    const TRAPS: &'static [TrapNumber];
}

impl TrapDetails for GidTrap {
    const TRAPS: &'static [TrapNumber] = &[
        TrapNumber::GID_IN_SERVICE,
        TrapNumber::GID_OUT_OF_SERVICE,
        TrapNumber::GROUP_CREATED,
        TrapNumber::GROUP_DELETED,
    ];
}

impl TrapDetails for LinkStateTrap {
    const TRAPS: &'static [TrapNumber] = &[TrapNumber::LINK_STATE_CHANGED];
}

impl TrapDetails for CapabilityTrap {
    const TRAPS: &'static [TrapNumber] = &[TrapNumber::CAPABILITIES_CHANGED];
}

impl Notice {
    /// Views the details as a `T`, if this is one of `T`'s traps.
    pub fn details_as<T: TrapDetails>(&self) -> Option<&T> {
        let (details, _) = FromBytes::ref_from_prefix(&self.as_bytes()[10..]).ok()?;
        (self.is_generic() && T::TRAPS.contains(&self.trap_number())).then_some(details)
    }
}

impl InformInfo {
    /// A subscription to `trap` from every port.
    pub fn subscription(trap: TrapNumber) -> Self {
        *Self::new()
            .set_lid_range_begin(Lid::PERMISSIVE)
            .set_is_generic(true)
            .set_subscribe(true)
            .set_notice_type(NoticeType::ANY)
            .set_trap_number(trap)
            .set_producer(Producer::ANY)
    }

    /// Whether this subscription asks for `event`. Its GID may be that of the port that raised the
    /// event, or of what the event is about.
    pub fn covers(&self, event: &NoticeWithGid) -> bool {
        let notice = event.notice();
        let (first, last) = (self.lid_range_begin(), self.lid_range_end());
        let is_of_port = if self.gid() == Gid::default() {
            first == Lid::PERMISSIVE || (first..=last.max(first)).contains(&notice.issuer_lid())
        } else {
            [Some(event.issuer_gid()), notice.details_as().map(GidTrap::gid)]
                .contains(&Some(self.gid()))
        };
        is_of_port
            && self.is_generic() == notice.is_generic()
            && [TrapNumber::ANY, notice.trap_number()].contains(&self.trap_number())
            && [NoticeType::ANY, notice.notice_type()].contains(&self.notice_type())
            && [Producer::ANY, notice.producer()].contains(&self.producer())
    }
}

impl SharedAttribute for Notice {
    const ID: AttributeId = AttributeId(0x0002);
}

impl SharedAttribute for NoticeWithGid {
    const ID: AttributeId = Notice::ID;
}

impl SharedAttribute for InformInfo {
    const ID: AttributeId = AttributeId(0x0003);
}
