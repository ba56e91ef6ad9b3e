//! The records that say how to send: to a port, or to a multicast group.

use super::{ComponentMask, Query, Record, component};
use crate::codes::codes;
use crate::masks::masks;
use crate::{Gid, Lid, Mtu, PKey, QKey, Rate, ServiceId, TimeoutExp, layout};

layout! {
    /// A way from one port to another (IBTA volume 1, 15.2.5.16).
    pub struct PathRecord[64] {
        /// The service that the path is for, which can decide its quality of service.
        service_id: ServiceId = 0,
        /// The destination.
        dgid: Gid = 8,
        /// The source.
        sgid: Gid = 24,
        /// The LID to send to.
        dlid: Lid = 40,
        /// The LID to send from.
        slid: Lid = 42,
        /// Whether the path is for raw packets.
        raw_traffic: bool = 44[0; 1],
        /// The GRH's flow label.
        flow_label: u32 = 44[4; 20],
        /// The GRH's hop limit. Above 1, the path leaves the subnet.
        hop_limit: u8 = 47,
        /// The GRH's traffic class.
        traffic_class: u8 = 48,
        /// Whether the path also works backwards. In a request, false accepts either.
        reversible: bool = 49[0; 1],
        /// In a request, the most paths wanted for each pair of ports.
        num_paths: u8 = 49[1; 7],
        /// The partition.
        pkey: PKey = 50,
        /// In a request, the class of quality of service wanted.
        qos_class: u16 = 52[0; 12],
        /// The service level.
        sl: u8 = 53[4; 4],
        /// How a request's `mtu` is meant.
        mtu_selector: Selector = 54[0; 2],
        /// The smallest MTU on the way.
        mtu: Mtu = 54[2; 6],
        /// How a request's `rate` is meant.
        rate_selector: Selector = 55[0; 2],
        /// The lowest rate on the way.
        rate: Rate = 55[2; 6],
        /// How a request's `packet_life_time` is meant.
        packet_life_time_selector: Selector = 56[0; 2],
        /// The longest that a packet takes. The wire's exponents above 31 read as 31.
        packet_life_time: TimeoutExp = 56[2; 6],
        /// The path's rank among those of one answer. Zero is the best.
        preference: u8 = 57,
    }

    /// A port's membership of a multicast group (IBTA volume 1, 15.2.5.17).
    pub struct McMemberRecord[52] {
        /// The group. A join with zero asks the SA to make one up.
        mgid: Gid = 0,
        /// The member.
        port_gid: Gid = 16,
        /// The key of the group's datagrams.
        qkey: QKey = 32,
        /// The LID to send to.
        mlid: Lid = 36,
        /// How a request's `mtu` is meant.
        mtu_selector: Selector = 38[0; 2],
        /// The group's MTU.
        mtu: Mtu = 38[2; 6],
        /// The GRH's traffic class.
        traffic_class: u8 = 39,
        /// The partition.
        pkey: PKey = 40,
        /// How a request's `rate` is meant.
        rate_selector: Selector = 42[0; 2],
        /// The group's rate.
        rate: Rate = 42[2; 6],
        /// How a request's `packet_life_time` is meant.
        packet_life_time_selector: Selector = 43[0; 2],
        /// The longest that a packet takes to any member.
        packet_life_time: TimeoutExp = 43[2; 6],
        /// The service level.
        sl: u8 = 44[0; 4],
        /// The GRH's flow label.
        flow_label: u32 = 44[4; 20],
        /// The GRH's hop limit.
        hop_limit: u8 = 47,
        /// How far the group reaches, as in its GID. 2 is the subnet.
        scope: u8 = 48[0; 4],
        /// The kinds of membership.
        join_state: JoinState = 48[4; 4],
        /// Whether another port joined on the member's behalf.
        proxy_join: bool = 49[0; 1],
    }
}

codes! {
    /// How a record's value must compare with the request's.
    pub struct Selector(u8) {
        GREATER_THAN = 0 => "greater than",
        LESS_THAN = 1 => "less than",
        EXACTLY = 2 => "exactly",
        BEST = 3 => "best available",
    }
}

masks! {
    /// The kinds of membership of a multicast group.
    pub struct JoinState(u8) {
        FULL_MEMBER = 0 => "full member",
        NON_MEMBER = 1 => "non-member",
        SEND_ONLY_NON_MEMBER = 2 => "send-only non-member",
        SEND_ONLY_FULL_MEMBER = 3 => "send-only full member",
    }
}

/// Whether `actual` is as wanted. A value without a selector is meant exactly.
fn selects<T: Ord>(selector: Option<Selector>, wanted: Option<T>, actual: T) -> bool {
    wanted.is_none_or(|wanted| match selector.unwrap_or(Selector::EXACTLY) {
        Selector::GREATER_THAN => actual > wanted,
        Selector::LESS_THAN => actual < wanted,
        Selector::EXACTLY => actual == wanted,
        _ => true,
    })
}

/// Compares what both records have: selected values and a partition. Then all other fields must
/// be equal, except those listed.
macro_rules! satisfies {
    ($type:ty, $record:ident, $query:ident, except $($ignored:ident),*) => {{
        let mut rest = *$query;
        let mut take = |mask: ComponentMask| rest = rest.without(mask);
        $(take(component!($type, $ignored).mask());)*
        take(component!($type, pkey).mask());
        let partition = $query.get(component!($type, pkey)).map(PKey::partition);
        selects(None, partition, $record.pkey().partition())
            && satisfies!(@ $type, $record, $query, take, mtu_selector, mtu, |mtu: Mtu| mtu)
            && satisfies!(@ $type, $record, $query, take, rate_selector, rate, Rate::mbps)
            && satisfies!(
                @ $type, $record, $query, take,
                packet_life_time_selector, packet_life_time, TimeoutExp::get
            )
            && rest.is_equal_to($record)
    }};
    (@ $type:ty, $record:ident, $query:ident, $take:ident, $selector:ident, $field:ident, $key:expr) => {{
        let (selector, field) = (component!($type, $selector), component!($type, $field));
        $take(selector.mask() | field.mask());
        selects($query.get(selector), $query.get(field).map($key), $key($record.$field()))
    }};
}

impl Record for PathRecord {
    // The ID took the place of two reserved components.
    const COMPONENT_COUNTS: &'static [(&'static str, usize)] = &[("service_id", 2)];

    /// Selectors apply, and a P_Key's membership bit is ignored. The service, the class of
    /// quality and the number of paths guide the SA, and are not compared.
    fn satisfies(&self, query: &Query<Self>) -> bool {
        (self.reversible() || query.get(component!(PathRecord, reversible)) != Some(true))
            && satisfies!(PathRecord, self, query, except service_id, qos_class, num_paths, reversible)
    }
}

impl Record for McMemberRecord {
    /// Selectors apply, and a P_Key's membership bit is ignored. The member must have at least
    /// the kinds of membership asked for.
    fn satisfies(&self, query: &Query<Self>) -> bool {
        let wanted = query.get(component!(McMemberRecord, join_state)).unwrap_or_default();
        self.join_state().contains(wanted)
            && satisfies!(McMemberRecord, self, query, except join_state)
    }
}
