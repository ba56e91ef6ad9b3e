//! The choice of port and GID, and the wait for a neighbour.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use mad_agent::{Address, Instant, Namespace, Path, Transmit};
use mad_wire::{Gid, Guid, Lid, Mad, MadHeader, Mtu, PKey, PortId};

use super::select::{self, Choice};
use super::waiting::Waiting;
use crate::umad::netlink::{Hop, Route, ipoib_gid};
use crate::umad::tests::tree::Tree;
use crate::{Destination, Error, Flow};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn to(text: &str) -> Destination {
    SocketAddr::new(ip(text), 0).into()
}

fn route(interface: u32, source: &str) -> Route {
    Route { interface, source: Some(ip(source)), ..Route::default() }
}

/// Two RoCE devices. The first has a VLAN with the same link-local address as its parent.
fn roce_host() -> Tree {
    let tree = Tree::new();
    tree.roce("a/1", 1, &["umad0"]);
    tree.roce("b/1", 2, &["umad1"]);
    tree.ethernet("eth0", 2, 1500);
    tree.ethernet("eth0.5", 3, 1119);
    tree.ethernet("eth1", 4, 4192);
    tree.roce_gid("a/1", 0, "fe80::a", 2, "eth0");
    tree.roce_gid("a/1", 1, "192.0.2.1", 1, "eth0");
    tree.roce_gid("a/1", 2, "192.0.2.1", 2, "eth0");
    tree.roce_gid("a/1", 3, "fe80::a", 2, "eth0.5");
    tree.roce_gid("b/1", 0, "2001:db8::1", 1, "eth1");
    tree
}

fn choose(tree: &Tree, destination: &str, route: Route) -> Option<Result<Choice, Error>> {
    select::by_route(&tree.scan().iter().collect::<Vec<_>>(), to(destination), &route)
}

fn explain(tree: &Tree, leaves_by: Option<u32>) -> Error {
    let (ports, namespaces) = (tree.scan(), tree.namespaces());
    let (ports, links) = (ports.iter().collect::<Vec<_>>(), namespaces.links(Namespace::OWN));
    select::explain(&ports, links, to("192.0.2.2"), leaves_by)
}

fn summary(Path { port, local_gid, mtu, hop_limit, .. }: Path) -> (u64, u8, Mtu, u8) {
    (port.guid.0, local_gid.index, mtu, hop_limit)
}

#[test]
fn the_source_gid_follows_address_interface_and_version() {
    let tree = roce_host();
    let chosen = |to, route| summary(choose(&tree, to, route).unwrap().unwrap().route.path);
    assert_eq!(chosen("192.0.2.2", route(2, "192.0.2.1")), (1, 2, Mtu::BYTES_1024, 64));
    assert_eq!(chosen("fe80::b", route(2, "fe80::a")), (1, 0, Mtu::BYTES_1024, 64));
    assert_eq!(chosen("fe80::b", route(3, "fe80::a")), (1, 3, Mtu::BYTES_512, 64));
    let one_hop = Route { hop_limit: Some(1), ..route(4, "2001:db8::1") };
    assert_eq!(chosen("2001:db8::2", one_hop), (2, 0, Mtu::BYTES_4096, 2));
    assert_eq!(choose(&tree, "192.0.2.2", route(9, "192.0.2.1")), None);
}

#[test]
fn a_source_needs_a_gid_and_a_router_needs_roce_v2() {
    let routed = Route { gateway: Some(ip("fe80::1")), ..route(4, "2001:db8::1") };
    for route in [routed, route(4, "2001:db8::99")] {
        let refusal = choose(&roce_host(), "2001:db8:1::2", route);
        assert!(matches!(refusal, Some(Err(Error::NoSourceGid { .. }))), "{refusal:?}");
    }
}

#[test]
fn of_two_ports_under_a_bond_the_active_one_is_taken() {
    let tree = roce_host();
    tree.roce_gid("b/1", 1, "192.0.2.1", 2, "eth0");
    tree.set_port("a/1", &[("state", "1: DOWN")]);
    let choice = choose(&tree, "192.0.2.2", route(2, "192.0.2.1")).unwrap().unwrap();
    assert_eq!(choice.route.path.port.guid, Guid(2));
}

#[test]
fn of_two_ports_that_would_do_the_one_that_the_kernel_does_not_serve_is_taken() {
    let tree = roce_host();
    tree.roce_gid("b/1", 1, "192.0.2.1", 2, "eth0");
    tree.set_port("a/1", &[("cm_tx_msgs/req", "0")]);
    let choice = choose(&tree, "192.0.2.2", route(2, "192.0.2.1")).unwrap().unwrap();
    let loopback = select::loopback(&tree.scan().iter().collect::<Vec<_>>(), to("127.0.0.1"));
    assert_eq!([choice, loopback.unwrap()].map(|it| it.route.path.port.guid), [Guid(2); 2]);
}

#[test]
fn the_hosts_own_and_loopback_addresses_need_no_neighbour() {
    let tree = roce_host();
    let own = choose(&tree, "192.0.2.1", Route { is_local: true, ..route(2, "192.0.2.9") });
    let own = own.unwrap().unwrap();
    assert_eq!((own.route.source, own.flow), (ip("192.0.2.1"), None));

    let loopback = |ip| select::loopback(&tree.scan().iter().collect::<Vec<_>>(), to(ip)).unwrap();
    assert_eq!(loopback("127.0.0.1"), own);
    assert_eq!(loopback("::1").route.source, ip("2001:db8::1"));
    tree.set_port("a/1", &[("state", "1: DOWN")]);
    assert_eq!(loopback("127.0.0.1").route.source, ip("2001:db8::1"));
}

#[test]
fn ipoib_gives_the_port_and_the_partition() {
    let tree = Tree::new();
    tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    let port = tree.infiniband("mlx5_1/1", 2, &["umad1"]);
    assert_eq!(explain(&tree, Some(2)), Error::NoIpoib(to("192.0.2.2")));

    tree.ipoib("ib1.8005", 7, 2, 0x8005);
    let direct = route(7, "192.0.2.1");
    let path = choose(&tree, "192.0.2.2", direct).unwrap().unwrap().route.path;
    assert_eq!((path.port, path.pkey, path.hop_limit), (port, PKey(0x8005), 0));
    assert_eq!(path.local_gid.gid, Gid::new(Gid::DEFAULT_PREFIX, Guid(2)));
    assert!(matches!(explain(&tree, Some(2)), Error::NotRdma { .. }));

    let routed = Route { gateway: Some(ip("192.0.2.254")), ..direct };
    assert!(matches!(choose(&tree, "198.51.100.1", routed), Some(Err(Error::BeyondIpoib(_)))));
    assert_eq!(ipoib_gid(&[[1; 4].as_slice(), &[7; 16]].concat()), Some(Gid([7; 16])));
    assert_eq!(ipoib_gid(&[7; 6]), None);
}

#[test]
fn what_is_down_is_named_even_where_a_default_route_takes_over() {
    let tree = roce_host();
    assert_eq!(explain(&tree, None), Error::NoRoute(to("192.0.2.2")));

    tree.change_link("eth0", |link| link.flags = 0);
    let down = Error::InterfaceDown { destination: to("192.0.2.2"), interface: "eth0".into() };
    assert_eq!(explain(&tree, Some(9)), down);
    assert_eq!(choose(&tree, "192.0.2.2", route(2, "192.0.2.1")), Some(Err(down)));

    tree.change_link("eth0", |link| link.addresses.clear());
    ["a/1", "b/1"].into_iter().for_each(|port| tree.set_port(port, &[("state", "1: DOWN")]));
    assert!(matches!(explain(&tree, None), Error::PortDown { .. }));
}

fn start_waiting(waiting: &mut Waiting, interface: u32) -> Result<Hop, Error> {
    let flow =
        Flow { namespace: Namespace::OWN, from: ip("192.0.2.1"), to: ip("192.0.2.2"), interface };
    let hop = Hop { namespace: flow.namespace, interface, ip: flow.to };
    waiting.start(Instant::ZERO, hop, flow).map(|()| hop)
}

#[test]
fn a_mute_neighbour_is_probed_twice_a_second_and_given_up_after_five() {
    let (mut waiting, mut probes) = (Waiting::default(), 0);
    let hop = start_waiting(&mut waiting, 1).unwrap();
    (0..3).for_each(|_| waiting.add_destination(hop, to("192.0.2.2")).unwrap());
    let gave_up = loop {
        let now = waiting.poll_timeout().unwrap();
        let (_, Some(_)) = waiting.pop_due(now).unwrap() else { break now };
        assert_eq!(waiting.pop_due(now), None);
        probes += 1;
    };
    assert_eq!((probes, gave_up - Instant::ZERO), (10, Duration::from_secs(5)));
    assert_eq!(waiting.end(hop).unwrap().destinations.len(), 1);
    assert_eq!(waiting.poll_timeout(), None);
}

#[test]
fn mute_neighbours_cannot_take_all_the_room() {
    let mut waiting = Waiting::default();
    let mad = Transmit::new(Address::new(PortId::default(), Lid(0)), Mad::new(MadHeader::new()));
    let mut fill = |interface| {
        let hop = start_waiting(&mut waiting, interface).ok()?;
        Some((0..5000).take_while(|_| waiting.park(hop, &mad).is_ok()).count())
    };
    let parked: Vec<_> = (0..5000).map_while(&mut fill).collect();
    assert_eq!((parked.len(), parked[7], parked[8], parked[4095]), (4096, 4096, 8, 8));
}
