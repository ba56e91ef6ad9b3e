//! Each failure says what was asked, of whom, the cause and the remedy.

use std::net::SocketAddr;

use madstack::stats::DropReason;
use madstack::wire::cm::{CmMessage, Rtu};
use madstack::{Connect, Error, PortChoice, RejReason, Stack};

use crate::pair::{Pair, SECOND, offer};

#[track_caller]
fn assert_says(error: &Error, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn no_listener() {
    let pair = Pair::new();
    let address = SocketAddr::new(pair.address.ip(), 9);
    let error = pair.client.connect(address, offer(1)).wait().unwrap_err();
    assert_says(&error, &[&format!("connect to {address}"), "invalid service ID", "no listener"]);
}

#[test]
fn a_silent_peer() {
    let pair = Pair::new();
    pair.fabric.lose_if(|_| true);
    let error = pair.client.connect(pair.address, offer(1)).wait().unwrap_err();
    assert_says(&error, &["no answer to the REQ after 24 tries", "check that a CM runs"]);
    pair.assert_drains();
}

#[test]
fn a_mute_neighbour_delays_nobody_else_and_keeps_the_deadline() {
    let pair = Pair::new();
    let mute = pair.fabric.add_host("mute");
    mute.set_mute(true);
    let (address, start) = (SocketAddr::from((mute.ipv4(), 1)), pair.client.now());
    let mut hurried = Connect::new(offer(1));
    hurried.timing.deadline = Some(SECOND / 2);
    let (hurried, patient) =
        (pair.client.connect(address, hurried), pair.client.connect(address, offer(2)));
    let _others = pair.connect();
    assert!(pair.client.now() - start < SECOND / 10);
    assert_says(&hurried.wait().unwrap_err(), &["before the deadline"]);
    assert_eq!(pair.client.now() - start, SECOND / 2);
    assert_says(&patient.wait().unwrap_err(), &["does not answer ARP"]);
}

#[test]
fn no_route_and_a_port_that_is_down() {
    let pair = Pair::new();
    let far: SocketAddr = "203.0.113.1:1".parse().unwrap();
    assert_says(
        &pair.client.connect(far, offer(1)).wait().unwrap_err(),
        &["no route to 203.0.113.1"],
    );
    assert_says(&pair.client.listen(far).unwrap_err(), &["no RDMA port has the address"]);
    pair.here.set_link_up(false);
    pair.fabric.run_for(SECOND);
    assert_says(&pair.client.connect(pair.address, offer(1)).wait().unwrap_err(), &["is down"]);
}

#[test]
fn the_kernel_holds_the_class() {
    let pair = Pair::new();
    let host = pair.fabric.add_host("kernel");
    host.load_kernel_cm();
    let stack = Stack::open_on(host.transport()).unwrap();
    let listening = stack.listen(SocketAddr::from(([0; 4], 1))).unwrap_err();
    for error in [listening, stack.connect(pair.address, offer(1)).wait().unwrap_err()] {
        assert_says(&error, &["ib_cm", "--beside-kernel"]);
    }
}

#[test]
fn a_port_in_use() {
    let pair = Pair::new();
    assert_says(
        &pair.server.listen(pair.address).unwrap_err(),
        &[":7471", "already has a listener"],
    );
}

#[test]
fn roce_has_no_smi() {
    assert_says(&Pair::new().client.smi(&PortChoice::ANY).unwrap_err(), &["RoCE has no SMI"]);
}

#[test]
fn too_much_private_data_states_the_limit_and_loses_nothing() {
    let pair = Pair::new();
    let error =
        pair.client.connect(pair.address, offer(1).private_data([1; 57])).wait().unwrap_err();
    assert_says(&error, &["57 bytes", "limit is 56"]);

    let reply = pair.client.connect(pair.address, offer(1).private_data([1; 56]));
    let incoming = pair.listener.next().wait().unwrap();
    let returned = incoming.accept(offer(2).private_data([2; 197])).unwrap_err();
    assert_says(&returned.error, &["accept the request from", "limit is 196"]);
    let returned = returned.handle.reject(RejReason::CONSUMER, &[2; 149]).unwrap_err();
    assert_says(&returned.error, &["limit is 148"]);
    let accepting = returned.handle.accept(offer(2).private_data([2; 196])).unwrap();

    let returned = reply.wait().unwrap().establish(&[3; 225]).unwrap_err();
    assert_says(&returned.error, &["limit is 224"]);
    let active = returned.handle.establish(&[3; 224]).unwrap();
    let _passive = accepting.wait().unwrap();
    assert_says(&active.disconnect_with(&[4; 221], None).unwrap_err(), &["limit is 220"]);
    // The server's application ignores it, so it is repeated until the grace time is over.
    assert!(active.disconnect_with(&[4; 220], None).unwrap().wait().is_clean());
    assert_eq!(pair.messages(), ">REQ <REP >RTU >DREQ >DREQ >DREQ >DREQ >DREQ <DREP");
}

#[test]
fn a_malformed_mad_is_counted_and_changes_no_connection() {
    let pair = Pair::new();
    let (active, passive) = pair.connect();
    let mut unknown = Rtu::new().to_mad();
    unknown.header.set_attribute_id(madstack::wire::AttributeId(0x7777));
    pair.fabric.inject(&pair.here, &pair.there, unknown);
    assert!(passive.closed().wait_timeout(SECOND).is_err());
    assert_eq!(pair.server.stats().total().drops[DropReason::Malformed], 1);
    assert!(active.disconnect().wait().is_clean());
}
