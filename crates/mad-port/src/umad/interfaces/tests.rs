//! Whose each GID and each IPoIB interface is.

use std::os::unix::fs::symlink;

use mad_agent::Namespace;
use mad_wire::PKey;

use crate::umad::netlink::{Link, Lower};
use crate::umad::tests::tree::{Tree, ipoib_link, link};

const OWN: Namespace = Namespace::OWN;
const RED: Namespace = Namespace(7);
const GREEN: Namespace = Namespace(8);

/// A RoCE port on eth0, and another interface that is no port's.
fn host() -> Tree {
    let tree = Tree::new();
    tree.roce("rxe0/1", 1, &["umad0"]);
    tree.ethernet("eth0", 2, 1500);
    tree.ethernet("wlan0", 3, 1500);
    tree.roce_gid("rxe0/1", 0, "192.0.2.1", 2, "eth0");
    tree
}

/// An interface that is called eth0, as those of containers are.
fn eth0(ip: &str, lower: Option<Lower>) -> Link {
    Link { addresses: vec![(ip.parse().unwrap(), 24)], lower, ..link("eth0", 2) }
}

fn holders(tree: &Tree) -> Vec<(u8, Namespace)> {
    tree.scan()[0].port.gids.iter().map(|entry| (entry.index, entry.namespace)).collect()
}

#[test]
fn a_containers_gid_is_not_the_hosts_although_their_interfaces_have_one_name() {
    let tree = host();
    tree.foreign_gid("rxe0/1", 1, "10.0.0.1", 2, "eth0");
    assert_eq!(holders(&tree), [(0, OWN)]);
    tree.add_link(RED, eth0("10.0.0.1", Some(Lower::Own(2))));
    assert_eq!(holders(&tree), [(0, OWN), (1, RED)]);
    let port = tree.scan().remove(0).port.seen_from(RED);
    assert_eq!((port.gids.len(), port.interfaces.len()), (1, 1));
}

#[test]
fn an_interface_that_does_not_rest_on_the_port_gets_no_gid() {
    for lower in [None, Some(Lower::Own(3)), Some(Lower::Other(1, 2)), Some(Lower::Same(2))] {
        let tree = host();
        tree.foreign_gid("rxe0/1", 1, "10.0.0.1", 2, "eth0");
        tree.add_link(RED, eth0("10.0.0.1", lower));
        tree.add_link(RED, Link { lower: Some(Lower::Own(3)), ..link("genuine", 9) });
        tree.add_link(GREEN, eth0("192.0.2.1", Some(Lower::Own(2))));
        assert_eq!(holders(&tree), [(0, OWN)], "{lower:?}");
    }
}

#[test]
fn a_virtual_function_in_a_container_is_known_by_its_place_on_the_bus() {
    let tree = Tree::new();
    tree.roce("vf/1", 1, &["umad0"]);
    symlink("0000:03:00.2", tree.path("class/infiniband/vf/device")).unwrap();
    tree.foreign_gid("vf/1", 0, "10.0.0.1", 2, "eth0");
    for (namespace, place) in [(RED, "0000:03:00.3"), (GREEN, "0000:03:00.2")] {
        tree.add_link(
            namespace,
            Link { parent_device: Some(place.into()), ..eth0("10.0.0.1", None) },
        );
    }
    assert_eq!(holders(&tree), [(0, GREEN)]);
}

#[test]
fn entries_that_cannot_be_told_apart_go_to_nobody_unless_one_came_first() {
    let tree = host();
    tree.foreign_gid("rxe0/1", 2, "10.0.0.1", 2, "eth0");
    tree.add_link(GREEN, eth0("10.0.0.1", Some(Lower::Own(2))));
    let earlier = tree.scan().remove(0).port;

    tree.foreign_gid("rxe0/1", 1, "10.0.0.1", 2, "eth0");
    tree.add_link(RED, eth0("10.0.0.1", Some(Lower::Own(2))));
    assert_eq!(holders(&tree), [(0, OWN)]);
    let mut all = tree.sysfs().scan(&tree.sysfs().names(), &[]);
    super::assign(&mut all, &tree.namespaces(), &[&earlier]);
    let holders: Vec<_> = all[0].port.gids.iter().map(|entry| entry.namespace).collect();
    assert_eq!(holders, [OWN, RED, GREEN]);
}

#[test]
fn a_container_cannot_choose_the_port_or_the_partition_of_its_ipoib_interface() {
    let tree = Tree::new();
    tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    tree.set("module/ib_ipoib", &[("initstate", "live")]);
    let genuine = ipoib_link("ib0", 2, 1, 0x8005);
    let broadcast_address = ipoib_link("", 0, 1, 0xffff).broadcast_address;
    tree.add_link(RED, Link { broadcast_address, ..genuine.clone() });
    let permanent_address = Some(ipoib_link("", 0, 9, 0xffff).hardware_address);
    tree.add_link(GREEN, Link { permanent_address, ..genuine.clone() });
    tree.add_link(GREEN, Link { index: 3, pkey: None, ..genuine });

    let port = tree.scan().remove(0).port;
    let found: Vec<_> = port.interfaces.iter().map(|it| (it.namespace, it.pkey)).collect();
    assert_eq!((&found[..], port.uses_ipoib), (&[(RED, Some(PKey(0x8005)))][..], true));
}

#[test]
fn ipoib_is_in_use_unless_the_ports_interface_is_here_and_switched_off() {
    let tree = Tree::new();
    tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    let uses_ipoib = || tree.scan()[0].port.uses_ipoib;
    assert!(!uses_ipoib());
    tree.set("module/ib_ipoib", &[("initstate", "live")]);
    assert!(uses_ipoib());
    tree.ipoib("ib0", 2, 1, 0xffff);
    assert!(uses_ipoib());
    tree.change_link("ib0", |link| link.flags = 0);
    assert!(!uses_ipoib());
}
