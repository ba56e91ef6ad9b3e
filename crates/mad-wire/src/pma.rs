//! Performance management: a port's counters (IBTA volume 1, 16.1).
//!
//! A counter stops at its maximum. A Set clears the counters that its select fields name. Data is
//! counted in units of 4 bytes.

use crate::attribute::attributes;
use crate::masks::masks;
use crate::{Class, Field, InClass, Layout, ManagementClass, layout};

/// The performance management class.
#[derive(Clone, Copy, Debug)]
pub enum Performance {}

impl ManagementClass for Performance {
    const CLASS: Class = Class::PERFORMANCE;
    const VERSION: u8 = 1;
}

/// What a performance agent can do.
pub type ClassPortInfo = InClass<Performance, crate::ClassPortInfo>;

attributes! { Performance, shared [ClassPortInfo]:
    PortCounters = 0x0012,
    PortCountersExtended = 0x001d,
}

/// The `port_select` that sums over all ports, given [`Capabilities::ALL_PORT_SELECT`].
pub const ALL_PORTS: u8 = 0xff;

masks! {
    /// Both capability masks of a [`ClassPortInfo`], the second from bit 16 on.
    pub struct Capabilities(u64) {
        ALL_PORT_SELECT = 8 => "all ports at once",
        EXTENDED_WIDTH = 9 => "extended counters",
        EXTENDED_WIDTH_NO_IETF = 10 => "extended counters without unicast and multicast",
        SAMPLES_ONLY = 11 => "samples only",
        XMIT_WAIT = 12 => "PortXmitWait",
        QP1_DROPPED = 15 => "QP1Dropped",
        PM_KEY = 16 => "PM_Key",
        EXTENDED_ERRORS = 17 => "extended error counters",
    }
}

impl Capabilities {
    /// Whether the agent has [`PortCountersExtended`] at all.
    pub const fn has_extended_counters(self) -> bool {
        self.contains(Self::EXTENDED_WIDTH) || self.contains(Self::EXTENDED_WIDTH_NO_IETF)
    }
}

impl ClassPortInfo {
    /// The agent's capabilities.
    pub fn capabilities(&self) -> Capabilities {
        Capabilities(u64::from(self.capability_mask2()) << 16 | u64::from(self.capability_mask()))
    }

    /// Sets both capability masks.
    pub fn set_capabilities(&mut self, capabilities: Capabilities) -> &mut Self {
        self.set_capability_mask(capabilities.0 as u16);
        self.set_capability_mask2((capabilities.0 >> 16) as u32);
        self
    }
}

layout! {
    /// The counters that every port has, of 4 to 32 bits.
    pub struct PortCounters[44] {
        /// The port's number.
        port_select: u8 = 1,
        /// In a Set, a bit for each counter up to `port_rcv_pkts` that is to be cleared.
        counter_select: u16 = 2,
        /// Minor errors on the lanes.
        symbol_error_counter: u16 = 4,
        /// Times that the link retrained and recovered.
        link_error_recovery_counter: u8 = 6,
        /// Times that it failed to, and went down.
        link_downed_counter: u8 = 7,
        /// Packets received with an error.
        port_rcv_errors: u16 = 8,
        /// Packets received that an earlier hop had marked as bad.
        port_rcv_remote_physical_errors: u16 = 10,
        /// Packets received that the switch could not forward.
        port_rcv_switch_relay_errors: u16 = 12,
        /// Packets not sent because the port was down or congested.
        port_xmit_discards: u16 = 14,
        /// Packets not sent because of their partition, or because they were raw.
        port_xmit_constraint_errors: u8 = 16,
        /// Packets received and dropped for the same reasons.
        port_rcv_constraint_errors: u8 = 17,
        /// In a Set, bit 0 clears `port_xmit_wait` and bit 1 `qp1_dropped`.
        counter_select2: u8 = 18,
        /// Times that physical errors passed their threshold.
        local_link_integrity_errors: u8 = 19[0; 4],
        /// Times that buffer overruns passed theirs.
        excessive_buffer_overrun_errors: u8 = 19[4; 4],
        /// MADs for QP1 dropped for lack of room.
        qp1_dropped: u16 = 20,
        /// SMPs dropped for lack of room.
        vl15_dropped: u16 = 22,
        /// Data sent.
        port_xmit_data: u32 = 24,
        /// Data received.
        port_rcv_data: u32 = 28,
        /// Packets sent.
        port_xmit_pkts: u32 = 32,
        /// Packets received.
        port_rcv_pkts: u32 = 36,
        /// Ticks in which the port had data and could send none.
        port_xmit_wait: u32 = 40,
    }

    /// Counters of 64 bits. Each counts what its namesake in [`PortCounters`] does.
    pub struct PortCountersExtended[184] {
        /// The port's number.
        port_select: u8 = 1,
        /// In a Set, a bit for each of the first eight counters that is to be cleared.
        counter_select: u16 = 2,
        /// The same for the others.
        counter_select2: u32 = 4,
        /// Data sent.
        port_xmit_data: u64 = 8,
        /// Data received.
        port_rcv_data: u64 = 16,
        /// Packets sent.
        port_xmit_pkts: u64 = 24,
        /// Packets received.
        port_rcv_pkts: u64 = 32,
        /// Unicast packets sent.
        port_unicast_xmit_pkts: u64 = 40,
        /// Unicast packets received.
        port_unicast_rcv_pkts: u64 = 48,
        /// Multicast packets sent.
        port_multicast_xmit_pkts: u64 = 56,
        /// Multicast packets received.
        port_multicast_rcv_pkts: u64 = 64,
        /// Minor errors on the lanes. This and the rest need [`Capabilities::EXTENDED_ERRORS`].
        symbol_error_counter: u64 = 72,
        /// Recoveries of the link.
        link_error_recovery_counter: u64 = 80,
        /// Failures of the link.
        link_downed_counter: u64 = 88,
        /// Bad packets received.
        port_rcv_errors: u64 = 96,
        /// Packets received marked as bad.
        port_rcv_remote_physical_errors: u64 = 104,
        /// Packets not forwarded.
        port_rcv_switch_relay_errors: u64 = 112,
        /// Packets discarded before sending.
        port_xmit_discards: u64 = 120,
        /// Packets not allowed out.
        port_xmit_constraint_errors: u64 = 128,
        /// Packets not allowed in.
        port_rcv_constraint_errors: u64 = 136,
        /// Bursts of physical errors.
        local_link_integrity_errors: u64 = 144,
        /// Bursts of buffer overruns.
        excessive_buffer_overrun_errors: u64 = 152,
        /// SMPs dropped.
        vl15_dropped: u64 = 160,
        /// Ticks spent waiting to send.
        port_xmit_wait: u64 = 168,
        /// MADs for QP1 dropped.
        qp1_dropped: u64 = 176,
    }
}

/// One counter's reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counter {
    /// The name of its field.
    pub name: &'static str,
    /// The count.
    pub value: u64,
    /// The most that its field holds.
    pub maximum: u64,
    /// Whether the agent's capabilities say that it keeps this counter.
    pub supported: bool,
}

impl Counter {
    /// Whether it has stopped counting, so that the true count may be higher.
    pub const fn is_saturated(&self) -> bool {
        self.value == self.maximum
    }
}

fn counter_fields<T: Layout>() -> impl Iterator<Item = &'static Field> {
    T::FIELDS.iter().filter(|field| !field.name().contains("_select"))
}

fn read<T: Layout>(counters: &T, field: &Field, supported: bool) -> Counter {
    let (value, maximum) = (field.span().read(counters.as_bytes()), field.span().mask());
    Counter { name: field.name(), value, maximum, supported }
}

fn fill<T: Layout>(counters: &mut T, mut count: impl FnMut(&'static str) -> u64) {
    for field in counter_fields::<T>() {
        field.span().write(counters.as_mut_bytes(), count(field.name()).min(field.span().mask()));
    }
}

impl PortCounters {
    /// Every counter, in wire order, as read from an agent with `capabilities`.
    pub fn counters(&self, capabilities: Capabilities) -> impl Iterator<Item = Counter> {
        counter_fields::<Self>().map(move |field| {
            let supported = match field.name() {
                "port_xmit_wait" => capabilities.contains(Capabilities::XMIT_WAIT),
                "qp1_dropped" => capabilities.contains(Capabilities::QP1_DROPPED),
                _ => true,
            };
            read(self, field, supported)
        })
    }

    /// Sets each counter to what `count` gives for its name, or to its maximum if that is less.
    pub fn set_counters(&mut self, count: impl FnMut(&'static str) -> u64) -> &mut Self {
        fill(self, count);
        self
    }
}

impl PortCountersExtended {
    /// Every counter, in wire order, as read from an agent with `capabilities`.
    pub fn counters(&self, capabilities: Capabilities) -> impl Iterator<Item = Counter> {
        counter_fields::<Self>().enumerate().map(move |(index, field)| {
            let supported = match index {
                0..4 => capabilities.has_extended_counters(),
                4..8 => capabilities.contains(Capabilities::EXTENDED_WIDTH),
                _ => capabilities.contains(Capabilities::EXTENDED_ERRORS),
            };
            read(self, field, supported)
        })
    }

    /// Sets each counter to what `count` gives for its name.
    pub fn set_counters(&mut self, count: impl FnMut(&'static str) -> u64) -> &mut Self {
        fill(self, count);
        self
    }
}
