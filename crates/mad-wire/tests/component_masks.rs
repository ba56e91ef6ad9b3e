//! The SA's component masks, whose expected bits are OpenSM's, and matching by them.

use mad_wire::sa::*;
use mad_wire::smp::NodeType;
use mad_wire::{Gid, Guid, Lid, Method, Mtu, PKey, Rate, ServiceId, Text};

macro_rules! assert_bits {
    ($record:ty: $($($field:ident).+ = $bit:literal),*) => {$(
        assert_eq!(component!($record, $($field).+).mask().0, 1 << $bit, stringify!($($field).+));
    )*};
}

#[test]
fn paths_and_groups() {
    assert_eq!(component!(PathRecord, service_id).mask().0, 0b11);
    assert_bits!(PathRecord: dgid = 2, sgid = 3, dlid = 4, slid = 5, raw_traffic = 6,
        flow_label = 8, hop_limit = 9, traffic_class = 10, reversible = 11, num_paths = 12,
        pkey = 13, qos_class = 14, sl = 15, mtu_selector = 16, mtu = 17, rate_selector = 18,
        rate = 19, packet_life_time_selector = 20, packet_life_time = 21, preference = 22);
    assert_bits!(McMemberRecord: mgid = 0, port_gid = 1, qkey = 2, mlid = 3, mtu_selector = 4,
        mtu = 5, traffic_class = 6, pkey = 7, rate_selector = 8, rate = 9,
        packet_life_time_selector = 10, packet_life_time = 11, sl = 12, flow_label = 13,
        hop_limit = 14, scope = 15, join_state = 16, proxy_join = 17);
}

#[test]
fn nodes_links_and_ports() {
    assert_bits!(LinkRecord: from_lid = 0, from_port = 1, to_port = 2, to_lid = 3);
    assert_bits!(NodeRecord: lid = 0, node_info.base_version = 2, node_info.node_type = 4,
        node_info.system_image_guid = 6, node_info.node_guid = 7, node_info.port_guid = 8,
        node_info.local_port_num = 12, node_info.vendor_id = 13, description = 14);
    assert_eq!(component!(NodeRecord, node_info).mask().0, 0x3ffc);
    assert_bits!(PortInfoRecord: end_port_lid = 0, port_num = 1, options = 2, port_info.m_key = 3,
        port_info.lid = 5, port_info.capability_mask = 7, port_info.state = 15,
        port_info.m_key_protect_bits = 18, port_info.lmc = 20, port_info.mtu_cap = 31,
        port_info.client_reregister = 43, port_info.subnet_timeout = 45,
        port_info.response_time = 47, port_info.max_credit_hint = 50,
        port_info.link_speed_ext2.active = 51, port_info.link_round_trip_latency = 52,
        port_info.capability_mask2 = 53, port_info.link_speed_ext_active = 54,
        port_info.link_speed_ext_supported = 55, port_info.link_speed_ext_enabled = 57);
}

#[test]
fn services_have_a_bit_for_each_entry_of_their_data() {
    assert_bits!(ServiceRecord: service_id = 0, gid = 1, pkey = 2, lease = 4, key = 5, name = 6);
    assert_eq!(component!(ServiceRecord, data8).mask().0, 0xffff << 7);
    assert_eq!(component!(ServiceRecord, data16).mask().0, 0xff << 23);
    assert_eq!(component!(ServiceRecord, data32).mask().0, 0xf << 31);
    assert_eq!(component!(ServiceRecord, data64).mask().0, 0x3 << 35);
    let query = Query::all().with(component!(ServiceRecord, data16).entry(2).unwrap(), 0xabcd);
    assert_eq!((query.mask().0, query.record().data16()[2]), (1 << 25, 0xabcd));
    assert!(component!(ServiceRecord, data16).entry(8).is_none());
}

#[test]
fn records_lie_in_tables_at_multiples_of_eight() {
    assert_eq!([NodeRecord::STRIDE, PortInfoRecord::STRIDE, LinkRecord::STRIDE], [112, 72, 8]);
    assert_eq!([PathRecord::STRIDE, McMemberRecord::STRIDE, ServiceRecord::STRIDE], [64, 56, 176]);
}

#[test]
fn a_query_reaches_the_wire_and_comes_back() {
    let query = query!(NodeRecord { node_info.node_guid: Guid(0xab) });
    let mad = query.to_mad(Method::GET_TABLE);
    assert_eq!(mad.as_bytes()[..4], [1, 3, 2, 0x12]);
    assert_eq!(mad.as_bytes()[48..56], [0, 0, 0, 0, 0, 0, 0, 0x80]);
    assert_eq!(mad.as_bytes()[56 + 23], 0xab);
    assert_eq!(Query::from_mad(&mad), Some(query));
    assert_eq!(Query::<PathRecord>::from_mad(&mad), None);
    assert_eq!(query.get(component!(NodeRecord, lid)), None);
}

#[test]
fn only_the_fields_in_the_mask_are_compared() {
    let (name, other) = (Text::truncating("leaf"), Text::truncating("leaf 2"));
    let node = *query!(NodeRecord {
        lid: Lid(4), node_info.node_type: NodeType::SWITCH, description: name
    })
    .record();
    assert!(Query::all().matches(&node));
    assert!(query!(NodeRecord { lid: Lid(4), description: name }).matches(&node));
    assert!(!query!(NodeRecord { lid: Lid(4), description: other }).matches(&node));
    assert!(!query!(NodeRecord { node_info.node_type: NodeType::CA }).matches(&node));
    assert!(Query::from_parts(node, ComponentMask(u64::MAX)).matches(&node));
}

#[test]
fn selectors_compare_speeds_and_not_their_codes() {
    let mut path = PathRecord::new();
    path.set_rate(Rate::GBPS_30).set_mtu(Mtu::BYTES_2048).set_pkey(PKey::DEFAULT);
    let by_rate = |by, rate| query!(PathRecord { rate_selector: by, rate: rate }).matches(&path);
    assert!(by_rate(Selector::GREATER_THAN, Rate::GBPS_5));
    assert!(!by_rate(Selector::GREATER_THAN, Rate::GBPS_30));
    assert!(by_rate(Selector::LESS_THAN, Rate::GBPS_40));
    assert!(by_rate(Selector::BEST, Rate::GBPS_400));
    assert!(!query!(PathRecord { mtu: Mtu::BYTES_4096 }).matches(&path));
    assert!(!query!(PathRecord { reversible: true }).matches(&path));
    assert!(!query!(PathRecord { dgid: Gid([1; 16]) }).matches(&path));
    let guided = query!(PathRecord { service_id: ServiceId(9), num_paths: 1, pkey: PKey(0x7fff) });
    assert!(guided.matches(&path));
}

#[test]
fn a_member_matches_any_part_of_its_join_state() {
    let both = JoinState::FULL_MEMBER | JoinState::NON_MEMBER;
    let member = *McMemberRecord::new().set_join_state(both);
    assert!(query!(McMemberRecord { join_state: JoinState::NON_MEMBER }).matches(&member));
    assert!(!query!(McMemberRecord { join_state: JoinState(0b101) }).matches(&member));
}
