//! What is found and opened on each kind of host.

use std::fs;
use std::os::unix::fs::symlink;

use mad_agent::{Capabilities, GidKind, Instant};
use mad_wire::{Class, Guid, Lid, PKey};

use super::{CM, Devices, SMI, Tree, get, open};
use crate::{Error, Transport};

#[test]
fn of_an_ethernet_and_an_infiniband_port_only_the_second_gets_qp0() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let roce = tree.roce("mlx4_0/1", 1, &["umad1"]);
    let infiniband = tree.infiniband("mlx4_0/2", 1, &["umad0", "issm0"]);
    let mut transport = open(&tree, &devices).unwrap();

    let [first, second] = &transport.ports()[..] else { panic!() };
    assert_eq!((first.id, first.capabilities), (roce, Capabilities::ROCE));
    assert_eq!((second.id, second.capabilities), (infiniband, Capabilities::INFINIBAND));
    assert_eq!((second.lid, second.lmc, second.sm_lid), (Lid(28), 2, Lid(1)));
    assert_eq!((second.gids.len(), &second.pkeys[..]), (1, &[PKey::DEFAULT][..]));
    assert_eq!(devices.at("umad1").qpns(), [1]);
    assert_eq!(devices.at("umad0").qpns(), [1, 0]);
    let refusal = transport.claim(roce, SMI).unwrap_err().to_string();
    assert!(refusal.starts_with("mlx4_0/1 has no SMI: RoCE"), "{refusal}");
}

#[test]
fn smi_and_gsi_on_two_devices_make_one_port() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    tree.set_port("mlx5_0/1", &[("cap_mask", "0xa751ec48")]);
    tree.infiniband("smi0/1", 1, &["umad1", "issm1"]);
    tree.infiniband("smi0/2", 1, &["umad2", "issm2"]);
    let mut transport = open(&tree, &devices).unwrap();

    let [only] = &transport.ports()[..] else { panic!() };
    assert_eq!((&*only.device, only.capabilities), ("mlx5_0", Capabilities::INFINIBAND));
    for (class, file, qpn) in
        [(Class::SUBNET_DIRECTED, "umad1", 0), (Class::PERFORMANCE, "umad0", 1)]
    {
        transport.send(Instant::ZERO, &get(port, class)).unwrap();
        let device = devices.at(file);
        assert_eq!((device.qpns(), device.written.len()), (vec![qpn], 1));
    }
}

#[test]
fn a_switch_has_port_0_and_a_missing_link_layer_means_infiniband() {
    let (tree, devices) = (Tree::new(), Devices::default());
    tree.infiniband("ibsim0/0", 1, &["umad0"]);
    tree.set("class/infiniband/ibsim0", &[("node_type", "2: switch")]);
    tree.remove("class/infiniband/ibsim0/ports/0/link_layer");
    let [port] = &open(&tree, &devices).unwrap().ports()[..] else { panic!() };
    assert_eq!((port.id.number, port.capabilities), (0, Capabilities::INFINIBAND));
}

#[test]
fn a_virtual_function_has_no_smi_whichever_way_it_says_so() {
    let (tree, devices) = (Tree::new(), Devices::default());
    tree.infiniband("no_issm/1", 1, &["umad0"]);
    tree.infiniband("attribute/1", 2, &["umad1", "issm1"]);
    tree.set_port("attribute/1", &[("has_smi", "0")]);
    tree.infiniband("refuses/1", 3, &["umad2", "issm2"]);
    devices.at("umad2").missing_qpn = Some(0);
    let mut transport = open(&tree, &devices).unwrap();

    assert_eq!(transport.ports().len(), 3);
    for port in transport.ports() {
        assert!(!port.has_smi() && port.has_sa(), "{port}");
        assert!(matches!(transport.claim(port.id, SMI), Err(Error::NoSmi { .. })));
        assert!(matches!(transport.set_is_sm(port.id, true), Err(Error::NoSmi { .. })));
        transport.claim(port.id, CM).unwrap();
    }
}

#[test]
fn roce_gids_keep_their_version_and_interface_across_gaps() {
    let tree = Tree::new();
    tree.roce("rxe0/1", 1, &["umad0"]);
    (0..300).for_each(|index| tree.set_port("rxe0/1", &[(&format!("gids/{index}"), "::")]));
    tree.ethernet("eth0", 2, 1500);
    tree.ethernet("eth0.5", 3, 1400);
    tree.roce_gid("rxe0/1", 0, "192.0.2.1", 1, "eth0");
    tree.roce_gid("rxe0/1", 1, "192.0.2.7", 2, "in_a_container");
    tree.roce_gid("rxe0/1", 255, "2001:db8::1", 2, "eth0.5");
    let port = &tree.scan()[0].port;
    let gids: Vec<_> = port.gids.iter().map(|gid| (gid.index, gid.kind, gid.interface)).collect();
    assert_eq!(gids, [(0, GidKind::RoceV1, 2), (255, GidKind::RoceV2, 3)]);
    assert_eq!(port.interface(3).map(|vlan| (&*vlan.name, vlan.mtu)), Some(("eth0.5", 1400)));
}

#[test]
fn opening_fails_only_while_no_port_is_usable_and_says_why() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let cause = || open(&tree, &devices).unwrap_err();
    assert_eq!(cause(), Error::NoDevice);

    let iwarp = tree.roce("cxgb4_0/1", 1, &[]);
    tree.set("class/infiniband/cxgb4_0", &[("node_type", "4: RNIC")]);
    assert_eq!(tree.scan()[0].port.capabilities, Capabilities::default());
    assert!(matches!(cause(), Error::NoMads { .. }));

    let forbidden = tree.infiniband("mlx5_0/1", 2, &[]);
    assert_eq!(tree.scan()[1].port.capabilities, Capabilities::INFINIBAND);
    assert_eq!(cause(), Error::UmadNotLoaded);

    tree.files("mlx5_0/1", &["umad0", "issm0"]);
    devices.at("umad0").is_forbidden = true;
    let no_permission = cause();
    assert!(matches!(&no_permission, Error::Permission { path } if path.ends_with("/umad0")));

    tree.roce("rxe0/1", 3, &["umad1"]);
    let mut transport = open(&tree, &devices).unwrap();
    assert_eq!(transport.ports().len(), 3);
    assert!(matches!(transport.claim(iwarp, CM), Err(Error::NoMads { .. })));
    assert_eq!(transport.send(Instant::ZERO, &get(forbidden, Class::CM)), Err(no_permission));

    tree.set("class/infiniband_mad", &[("abi_version", "6")]);
    assert!(cause().to_string().contains("ABI version is 6"));
}

#[test]
fn a_node_guid_must_be_unique() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let twin = tree.roce("rxe0/1", 1, &["umad0"]);
    tree.roce("rxe1/1", 1, &["umad1"]);
    tree.roce("good/1", 2, &["umad3"]);
    let mut transport = open(&tree, &devices).unwrap();
    let refusal = transport.claim(twin, CM).unwrap_err().to_string();
    assert!(refusal.starts_with("rxe0/1 and rxe1/1 have the same node GUID"), "{refusal}");
}

#[test]
fn virtual_functions_with_no_node_guid_get_one_that_outlasts_a_rename() {
    let (tree, devices) = (Tree::new(), Devices::default());
    for (name, umad, place) in [("vf0", "umad0", "0000:03:00.2"), ("vf1", "umad1", "0000:03:00.3")]
    {
        tree.roce(&format!("{name}/1"), 0, &[umad]);
        tree.set(&format!("class/infiniband/{name}"), &[("sys_image_guid", "0002:c903:0000:0001")]);
        symlink(place, tree.path(&format!("class/infiniband/{name}/device"))).unwrap();
    }
    let mut transport = open(&tree, &devices).unwrap();
    let ids: Vec<_> = transport.ports().iter().map(|port| port.id).collect();
    ids.iter().for_each(|&id| transport.claim(id, CM).unwrap());
    // Journals hold it, so it must never change.
    assert_eq!((ids.len(), ids[0].guid), (2, Guid(0x0284_2afd_8df1_e0ee)));

    fs::rename(tree.path("class/infiniband/vf0"), tree.path("class/infiniband/a")).unwrap();
    assert_eq!(tree.scan()[0].port.id, ids[0]);
    tree.set("class/infiniband/a", &[("sys_image_guid", "0002:c903:0000:0002")]);
    assert_ne!(tree.scan()[0].port.id, ids[0], "another host's");
}

#[test]
fn a_representor_has_no_cm_and_a_device_that_cannot_be_read_is_named() {
    let (tree, devices) = (Tree::new(), Devices::default());
    tree.roce("good/1", 1, &["umad0"]);
    tree.roce("switchdev/1", 2, &[]);
    for (name, guid, part) in [("x", 3, "node_guid"), ("y", 4, "ports/1/state"), ("z", 5, "ports")]
    {
        tree.roce(&format!("{name}/1"), guid, &[&format!("umad{guid}")]);
        tree.remove(&format!("class/infiniband/{name}/{part}"));
    }
    let mut transport = open(&tree, &devices).unwrap();
    let [_, representor, unreadable @ ..] = &transport.ports()[..] else { panic!() };
    assert_eq!((representor.capabilities, unreadable.len()), (Capabilities::default(), 3));
    for port in unreadable {
        let cause = transport.claim(port.id, CM).unwrap_err().to_string();
        assert!(
            port.has_cm() && cause.starts_with(&format!("cannot use {port}: its attr")),
            "{cause}"
        );
    }
}

#[test]
fn the_kernels_hold_and_its_defaults_are_facts_of_each_port() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let [ours, kernels] =
        [1, 2].map(|n| tree.roce(&format!("rxe{n}/1"), n, &[&format!("umad{n}")]));
    tree.set("module/ib_cm/holders", &[("rdma_cm", "")]);
    let mut transport = open(&tree, &devices).unwrap();
    tree.set_port("rxe2/1", &[("cm_tx_msgs/req", "0")]);
    let defaults = [("default_roce_tos", "106"), ("default_roce_mode", "IB/RoCE v1")];
    tree.set("kernel/config/rdma_cm/rxe1/ports/1", &defaults);
    transport.refresh(Instant::ZERO);

    let facts =
        |port: &mad_agent::Port| (port.has_kernel_cm, port.default_tos, port.roce_version());
    let facts: Vec<_> = transport.ports().iter().map(facts).collect();
    assert_eq!(facts, [(false, 106, GidKind::RoceV1), (true, 0, GidKind::RoceV2)]);
    assert_eq!(transport.claim(ours, CM), Ok(()));
    assert!(matches!(transport.claim(kernels, CM), Err(Error::KernelHoldsCm { .. })));
}

#[test]
fn a_taken_cm_class_names_the_kernel_modules_in_the_order_of_unloading() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    devices.at("umad0").taken_class = Some(7);
    let mut transport = open(&tree, &devices).unwrap();
    assert!(matches!(transport.claim(port, CM), Err(Error::Taken { .. })));

    let mut users = || match transport.claim(port, CM) {
        Err(Error::KernelHoldsCm { users, .. }) => users,
        other => panic!("{other:?}"),
    };
    tree.set_port("mlx5_0/1", &[("cm_tx_msgs/req", "0")]);
    assert!(users().contains("built in"));

    tree.set("module/ib_cm/holders", &[("rdma_cm", ""), ("ib_srp", "")]);
    tree.set("module/rdma_cm/holders", &[("ib_srp", ""), ("rdma_ucm", ""), ("acme", "")]);
    assert_eq!(
        users(),
        "rdma_cm and so every librdmacm program, acme, SRP \
         (`modprobe -r ib_srp acme rdma_ucm rdma_cm ib_cm`)"
    );
}
