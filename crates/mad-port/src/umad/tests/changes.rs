//! Ports that change while they are open.

use std::fs;

use mad_agent::Instant;
use mad_wire::{Class, Lid, PKey};

use super::{CM, Devices, Tree, get, open, turn};
use crate::{Error, Input, Transport};

#[test]
fn a_rename_and_the_subnet_managers_work_are_changes_of_one_port() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let id = tree.infiniband("mlx5_0/1", 1, &["umad0", "issm0"]);
    let mut transport = open(&tree, &devices).unwrap();
    assert!(turn(&mut transport, 1).is_empty());

    // In the middle of a rename the port is nowhere to be found.
    fs::rename(tree.path("class/infiniband/mlx5_0"), tree.path("aside")).unwrap();
    assert!(turn(&mut transport, 2).is_empty());
    fs::rename(tree.path("aside"), tree.path("class/infiniband/ibp3s0")).unwrap();
    tree.files("ibp3s0/1", &["umad0", "issm0"]);
    let [Input::PortChanged(port)] = &turn(&mut transport, 3)[..] else { panic!() };
    assert_eq!((port.id, &*port.device), (id, "ibp3s0"));

    tree.set_port("ibp3s0/1", &[("sm_lid", "0x9")]);
    let [Input::PortChanged(port)] = &turn(&mut transport, 14)[..] else { panic!() };
    assert_eq!((port.id, port.sm_lid), (id, Lid(9)));
}

#[test]
fn what_costs_the_firmware_is_read_seldom_until_a_mad_is_sent() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let id = tree.infiniband("mlx5_0/1", 1, &["umad0", "issm0"]);
    let mut transport = open(&tree, &devices).unwrap();
    let at = |second| Instant::ZERO + std::time::Duration::from_secs(second);

    tree.set_port("mlx5_0/1", &[("lid", "0x9")]);
    assert!((1..10).all(|second| turn(&mut transport, second).is_empty()));
    assert!(matches!(&turn(&mut transport, 10)[..], [Input::PortChanged(it)] if it.lid == Lid(9)));

    tree.set_port("mlx5_0/1", &[("pkeys/1", "0x8001")]);
    assert!((11..105).all(|second| turn(&mut transport, second).is_empty()));
    transport.send(at(105), &get(id, Class::CM)).unwrap();
    assert!(!transport.need_status(at(105)), "the sender did not wait for the read");
    let [Input::PortChanged(port)] = &turn(&mut transport, 105)[..] else { panic!() };
    assert_eq!(port.pkeys, [PKey::DEFAULT, PKey(0x8001)]);
    assert!(transport.need_status(at(105)));

    tree.set_port("mlx5_0/1", &[("pkeys/1", "0x8002")]);
    transport.recheck(at(105), id);
    assert_eq!(transport.ports()[0].pkeys[1], PKey(0x8002));
}

#[test]
fn a_port_that_is_not_active_carries_only_smps_until_it_is() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0", "issm0"]);
    tree.set_port("mlx5_0/1", &[("state", "2: INIT")]);
    let mut transport = open(&tree, &devices).unwrap();
    transport.send(Instant::ZERO, &get(port, Class::SUBNET_DIRECTED)).unwrap();
    let refusal = transport.send(Instant::ZERO, &get(port, Class::CM));
    assert!(matches!(refusal, Err(Error::PortDown { .. })));

    tree.set_port("mlx5_0/1", &[("state", "4: ACTIVE")]);
    let before_next_check = Instant::ZERO + std::time::Duration::from_millis(500);
    transport.send(before_next_check, &get(port, Class::CM)).unwrap();
}

#[test]
fn a_device_that_goes_and_returns_under_the_same_names_is_a_new_port() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.roce("rxe0/1", 1, &["umad0"]);
    let mut transport = open(&tree, &devices).unwrap();
    transport.claim(port, CM).unwrap();

    devices.at("umad0").is_gone = true;
    devices.at("umad0").signal();
    assert!(matches!(turn(&mut transport, 0)[..], [Input::PortRemoved(id)] if id == port));
    assert_eq!(transport.claim(port, CM), Err(Error::PortGone(port)));

    // udev has yet to set the permissions.
    devices.at("umad0").is_gone = false;
    devices.at("umad0").is_forbidden = true;
    assert!(matches!(turn(&mut transport, 1)[..], [Input::PortAdded(_)]));
    assert!((2..6).all(|second| turn(&mut transport, second).is_empty()));
    devices.at("umad0").is_forbidden = false;
    assert!(matches!(turn(&mut transport, 6)[..], [Input::PortRemoved(_), Input::PortAdded(_)]));
    assert_eq!(devices.at("umad0").agents.len(), 1);
    transport.claim(port, CM).unwrap();
}

#[test]
fn a_device_for_smi_comes_and_goes_without_disturbing_the_cm() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    tree.set_port("mlx5_0/1", &[("cap_mask", "0x00000400")]);
    let mut transport = open(&tree, &devices).unwrap();
    transport.claim(port, CM).unwrap();

    tree.infiniband("smi0/1", 1, &["umad1", "issm1"]);
    assert!(matches!(&turn(&mut transport, 1)[..], [Input::PortChanged(port)] if port.has_smi()));
    transport.send(Instant::ZERO, &get(port, Class::SUBNET_DIRECTED)).unwrap();

    tree.remove("class/infiniband/smi0");
    devices.at("umad1").is_gone = true;
    devices.at("umad1").signal();
    assert!(matches!(&turn(&mut transport, 1)[..], [Input::PortChanged(port)] if !port.has_smi()));
    assert!(turn(&mut transport, 2).is_empty());
    assert_eq!(devices.at("umad0").agents.len(), 2);
}

#[test]
fn a_newcomer_with_an_open_ports_guid_does_not_displace_it() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.roce("rxe1/1", 1, &["umad0"]);
    let mut transport = open(&tree, &devices).unwrap();
    tree.roce("rxe0/1", 1, &["umad1"]);
    assert!(turn(&mut transport, 1).is_empty());
    transport.claim(port, CM).unwrap();
}
