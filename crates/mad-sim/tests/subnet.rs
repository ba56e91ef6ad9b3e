//! Switches, the agents in each node, and the subnet manager.

mod common;

use common::client::{Client, fat_tree};
use common::{CM, fates, inputs, received, resolve};
use mad_agent::{Address, Instant, PortState, Registration, Transmit};
use mad_port::{Input, Transport};
use mad_sim::{Fabric, Fate};
use mad_topology::Topology;
use mad_wire::cm::{CmMessage, Req};
use mad_wire::pma::{ALL_PORTS, PortCounters, PortCountersExtended};
use mad_wire::smp::{
    self, GuidInfo, LinearForwardingTable, LinkSpeed, NodeDescription, NodeInfo, PKeyTable,
    PortInfo, SlToVlTable, SmInfo, SmState, Trap, VlArbitrationTable,
};
use mad_wire::{Array, Attribute, Class, Lid, MKey, Mad, Method, PKey, Status, TrapNumber};

const NEAR: &str = "host-0-0-0";
const FAR: &str = "host-3-1-1";

fn managed() -> (Fabric, Client, Client) {
    let fabric = fat_tree();
    let (near, far) = (Client::on(&fabric, NEAR), Client::on(&fabric, FAR));
    fabric.start_sm(&near.host);
    (fabric, near, far)
}

#[test]
fn directed_routes_work_before_any_sm() {
    let fabric = fat_tree();
    let mut client = Client::on(&fabric, NEAR);
    let port = &client.transport.ports()[0];
    assert_eq!((port.state, port.lid), (PortState::Init, Lid(0)));
    let name = |client: &mut Client, route| {
        client.get_along::<NodeDescription>(route, 0).map(|found| found.text().to_string())
    };
    assert_eq!(name(&mut client, "0").unwrap(), NEAR);
    assert_eq!(name(&mut client, "0,1,3,3,4,2,2").unwrap(), FAR);
    assert_eq!(name(&mut client, "0,1,2,1"), None);
    assert_eq!(name(&mut Client::on(&fabric, "leaf-0-0"), "0,2").unwrap(), "host-0-0-1");
    assert_eq!(client.get_along::<NodeInfo>("0,1,4", 0).unwrap().local_port_num(), 1);
    let [end, external] = [0, 3].map(|port| client.get_along::<PortInfo>("0,1", port).unwrap());
    assert_eq!(external.link_speed(&end), Some(LinkSpeed::Edr));

    fabric.host("leaf-0-0").unwrap().set_mute(true);
    assert_eq!(name(&mut client, "0,1"), None);
    assert_eq!(name(&mut client, "0,1,3").unwrap(), "spine-0-0");
    client.host.set_link_up(false);
    assert_eq!(name(&mut client, "0,1,3"), None);
    assert_eq!(client.get_along::<PortInfo>("0", 1).unwrap().state(), smp::PortState::DOWN);
}

#[test]
fn every_node_is_reached_by_each_of_its_lids() {
    let topology = Topology::fat_tree(4).unwrap();
    let fabric = Fabric::from_topology(0, &topology);
    let mut client = Client::on(&fabric, NEAR);
    fabric.start_sm_with_lmc(&fabric.host("core-0-0").unwrap(), 2);
    for (_, node) in topology.nodes() {
        let first = fabric.host_by_guid(node.guid()).unwrap().lid().0;
        for lid in first..first + if node.is_switch() { 1 } else { 4 } {
            assert_eq!(
                client.get::<NodeInfo>(Lid(lid), 0).unwrap().unwrap().node_guid(),
                node.guid()
            );
        }
    }
}

#[test]
fn the_lids_of_a_file_are_kept_even_back_to_back() {
    let mut topology =
        Topology::parse("Ca 2 \"a\"\n[2] \"b\"[1]\n\nCa 1 \"b\"\n[1] \"a\"[2]\n").unwrap();
    let b = topology.find_described("b").unwrap();
    topology[b.port(1)].lid = Lid(1);
    let fabric = Fabric::from_topology(0, &topology);
    let mut client = Client::on(&fabric, "a");
    fabric.start_sm(&client.host);
    assert_eq!((client.host.port().number, client.host.lid()), (2, Lid(2)));
    assert_eq!(client.get::<NodeDescription>(Lid(1), 0).unwrap().unwrap().text().as_bytes(), b"b");
}

#[test]
fn the_sm_moves_and_routes_around_a_cable() {
    let (fabric, mut near, mut far) = managed();
    inputs(&mut near.transport);
    fabric.start_sm(&far.host);
    let news = inputs(&mut near.transport);
    assert!(matches!(&news[..], [Input::PortChanged(port)] if port.sm_lid == far.host.lid()));
    assert_eq!(far.get::<SmInfo>(near.host.lid(), 0), Some(Err(Status::BAD_ATTRIBUTE)));

    let leaf = fabric.host("leaf-0-0").unwrap();
    for uplink in [3, 4] {
        leaf.set_plugged(uplink, false);
        assert_eq!(
            near.get::<SmInfo>(far.host.lid(), 0).unwrap().unwrap().state(),
            SmState::MASTER
        );
        leaf.set_plugged(uplink, true);
    }
}

#[test]
fn a_program_that_is_an_sm_gets_traps_and_sm_info() {
    let (fabric, mut near, mut far) = managed();
    fabric.stop_sm();
    fabric.settle();
    near.serve(Registration::new(Class::SUBNET_LID_ROUTED, 1).method(Method::TRAP));
    far.transport.set_is_sm(far.host.port(), true).unwrap();
    assert!(far.host.transport().set_is_sm(far.host.port(), true).is_err());
    fabric.host("host-1-0-0").unwrap().set_link_up(false);
    let number = |mad: &Mad| mad.attribute::<Trap>().trap_number();
    let traps: Vec<_> = near.requests().iter().map(number).collect();
    assert_eq!(traps, [TrapNumber::CAPABILITIES_CHANGED, TrapNumber::LINK_STATE_CHANGED]);

    far.serve(Registration::new(Class::SUBNET_LID_ROUTED, 1).method(Method::GET));
    fabric.inject(&near.host, &far.host, SmInfo::new().to_mad(Method::GET, 0));
    assert!(far.requests()[0].carries::<SmInfo>());
}

#[test]
fn tables_can_be_read_and_set() {
    let (fabric, mut near, far) = managed();
    let (leaf, target) = (fabric.host("leaf-0-0").unwrap().lid(), far.host.lid());
    assert_eq!(near.get::<GuidInfo>(target, 0).unwrap().unwrap().guids()[0], far.host.gid().guid());
    assert_eq!(
        near.get::<PKeyTable>(target, 0).unwrap().unwrap().pkeys()[..2],
        [PKey::DEFAULT, PKey(0)]
    );
    assert_eq!(near.get::<VlArbitrationTable>(leaf, 1), Some(Err(Status::BAD_VALUE)));
    assert_eq!(near.get::<PortInfo>(leaf, 5), Some(Err(Status::BAD_VALUE)));
    assert_eq!(near.get::<LinearForwardingTable>(target, 0), Some(Err(Status::BAD_ATTRIBUTE)));

    let lanes = *SlToVlTable::new().set_lanes(Array([3; 16]));
    near.ask(leaf, lanes.to_mad(Method::SET, 0x0102));
    assert_eq!(near.get(leaf, 0x0102), Some(Ok(lanes)));
    assert_ne!(near.get(leaf, 0x0201), Some(Ok(lanes)));

    let mut table: LinearForwardingTable = near.get(leaf, 0).unwrap().unwrap();
    let mut ports = table.ports();
    ports[usize::from(target.0)] = LinearForwardingTable::NO_PORT;
    near.ask(leaf, table.set_ports(ports).to_mad(Method::SET, 0));
    assert_eq!(near.get::<NodeInfo>(target, 0), None);
}

#[test]
fn a_port_can_be_brought_up_and_disabled_by_smps() {
    let fabric = fat_tree();
    let mut client = Client::on(&fabric, NEAR);
    let mut set = |info: &PortInfo| {
        let mut request = info.to_mad(Method::SET, 1);
        let outcome =
            client.call::<PortInfo>(Lid::PERMISSIVE, *request.set_route(&Default::default()));
        outcome.unwrap().map(|_| client.transport.ports()[0].state)
    };
    let mut info = *PortInfo::new().set_lid(Lid(9));
    assert_eq!(set(info.set_state(smp::PortState::ACTIVE)), Err(Status::BAD_VALUE));
    assert_eq!(set(info.set_state(smp::PortState::ARMED)), Ok(PortState::Armed));
    assert_eq!(set(info.set_state(smp::PortState::ACTIVE)), Ok(PortState::Active));
    info.set_state(smp::PortState::NO_CHANGE);
    assert_eq!(set(info.set_physical_state(smp::PhysicalState::DISABLED)), Ok(PortState::Down));
    assert_eq!(set(info.set_physical_state(smp::PhysicalState::POLLING)), Ok(PortState::Init));
    assert_eq!(client.host.lid(), Lid(9));
}

#[test]
fn an_m_key_guards_a_port() {
    let (_fabric, mut near, far) = managed();
    let (key, lid) = (MKey(0x5ec2e7), far.host.lid());
    far.host.set_m_key(key, 1);
    assert_eq!(near.get::<PortInfo>(lid, 1).unwrap().unwrap().m_key(), MKey(0));
    assert_eq!(near.ask(lid, PKeyTable::new().to_mad(Method::SET, 0)), None);
    far.host.set_m_key(key, 2);
    assert_eq!(near.get::<PortInfo>(lid, 1), None);

    let mut request = PortInfo::new().to_mad(Method::GET, 1);
    request.smp_header_mut().set_m_key(key);
    let info: PortInfo = near.call(lid, request).unwrap().unwrap();
    // Each of the two requests was sent four times.
    assert_eq!((info.m_key(), info.m_key_violations()), (key, 8));
}

#[test]
fn counters_saturate_add_up_and_clear() {
    let (fabric, mut near, _) = managed();
    let switch = fabric.host("spine-1-0").unwrap();
    switch.set_counter(1, "symbol_error_counter", 70_000);
    switch.set_counter(2, "symbol_error_counter", 5);
    switch.set_counter(1, "port_xmit_wait", 3);
    let all = PortCountersExtended::new().set_port_select(ALL_PORTS).to_mad(Method::GET, 0);
    let sum: PortCountersExtended = near.call(switch.lid(), all).unwrap().unwrap();
    assert_eq!(sum.symbol_error_counter(), 70_005);

    let clear =
        PortCounters::new().set_port_select(1).set_counter_select2(1).to_mad(Method::SET, 0);
    let left: PortCounters = near.call(switch.lid(), clear).unwrap().unwrap();
    assert_eq!((left.symbol_error_counter(), left.port_xmit_wait()), (u16::MAX, 0));
}

#[test]
fn partitions_keep_ports_apart() {
    let (fabric, mut near, mut far) = managed();
    near.host.set_pkeys(&[0x7fff, 0x8001, 0x8002].map(PKey));
    far.host.set_pkeys(&[0x0001, 0x7fff].map(PKey));
    far.transport.claim(far.host.port(), CM).unwrap();
    fabric.record();
    for pkey_index in 0..3 {
        let mut to = Address::new(near.host.port(), far.host.lid());
        to.pkey_index = pkey_index;
        near.transport.send(Instant::ZERO, &Transmit::new(to, Req::new().to_mad())).unwrap();
    }
    assert_eq!(fates(&fabric), [Fate::Unreachable, Fate::Delivered, Fate::Unreachable]);
    assert_eq!(received(&mut far.transport)[0].0, Address::new(far.host.port(), near.host.lid()));
}

#[test]
fn ip_addresses_need_ipoib() {
    let (fabric, mut near, far) = managed();
    let error = resolve(&fabric, &mut near.transport, far.host.ipv4()).unwrap_err();
    assert!(error.to_string().contains("no IPoIB interface"), "{error}");
    near.host.add_ipoib();
    far.host.add_ipoib();
    inputs(&mut near.transport);
    let route = resolve(&fabric, &mut near.transport, far.host.ipv4()).unwrap();
    assert_eq!((route.path.remote_gid, route.source), (far.host.gid(), near.host.ipv4().into()));
}

#[test]
fn a_host_can_have_both_kinds_of_port() {
    let fabric = fat_tree();
    let (both, ethernet) = (fabric.host(NEAR).unwrap(), fabric.add_host("ethernet"));
    both.add_roce_port();
    let mut transport = both.transport();
    let ports = transport.ports();
    assert_eq!(ports.iter().map(|port| port.has_smi()).collect::<Vec<_>>(), [false, true]);
    assert_eq!(resolve(&fabric, &mut transport, ethernet.ipv6()).unwrap().path.port, ports[0].id);
}
