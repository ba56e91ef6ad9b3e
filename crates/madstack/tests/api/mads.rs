//! A client and a server of a vendor's class.

use std::net::SocketAddr;
use std::time::Duration;

use mad_sim::Faults;
use madstack::stats::DropReason;
use madstack::wire::{Attribute, AttributeId, Class, ManagementClass, Method, Oui, Status, layout};
use madstack::{Cause, Client, Lid, PortChoice, Registration, Server};

use crate::pair::{Pair, SECOND};

enum Acme {}

impl ManagementClass for Acme {
    const CLASS: Class = Class(0x32);
    const VERSION: u8 = 1;
    const OUI: Option<Oui> = Some(Oui::from_low_bits(0x00_1405));
}

layout! {
    /// A made-up attribute.
    struct Fan[4] {
        /// Its speed.
        rpm: u32 = 0,
    }
}

impl Attribute for Fan {
    type Class = Acme;
    const ID: AttributeId = AttributeId(0x10);
}

fn open(pair: &Pair) -> (Client, Server, SocketAddr) {
    let methods = [Method::GET, Method::SET, Method::SEND].into_iter();
    let registration = methods.fold(Registration::of_class::<Acme>(), Registration::method);
    let server = pair.server.gsi(&PortChoice::ANY).unwrap().serve(registration).unwrap();
    (pair.client.gsi(&PortChoice::ANY).unwrap(), server, (pair.there.ipv6(), 0).into())
}

#[test]
fn the_attributes_type_drives_the_request_and_busy_is_waited_out() {
    let pair = Pair::new();
    let (client, server, peer) = open(&pair);
    let serving = pair.fabric.spawn(move || {
        server.next().wait().unwrap().echo(Status::BUSY).unwrap();
        let request = server.next().wait().unwrap();
        let rpm =
            request.attribute::<Fan>().unwrap().rpm() + request.mad.header.attribute_modifier();
        request.answer(Fan::new().set_rpm(rpm)).unwrap();
        server.next().wait().unwrap().echo(Status::BAD_VALUE).unwrap();
    });
    assert_eq!(client.set(peer, Fan::new().set_rpm(1000), 2).wait().unwrap().rpm(), 1002);
    let error = client.get::<Fan>(peer, 9).wait().unwrap_err();
    assert_eq!(error.kind(), &Cause::Status(Status::BAD_VALUE));
    assert!(error.to_string().starts_with(&format!("cannot Get Fan at {}", peer.ip())), "{error}");
    serving.join();
}

#[test]
fn a_megabyte_passes_each_way_under_loss() {
    let pair = Pair::new();
    pair.fabric.set_faults(Faults::default().loss(0.02));
    let (client, server, peer) = open(&pair);
    let body: Vec<u8> = (0..1 << 20).map(|at: u32| (at % 251) as u8).collect();
    let serving = pair.fabric.spawn(move || {
        let request = server.next().wait().unwrap();
        let reversed = request.data().unwrap().iter().rev().copied().collect();
        request.respond_with_body(request.mad, reversed).wait()
    });
    let head = Fan::new().to_mad(Method::SET, 0);
    let response = client.request_with_body(peer, head, body.clone()).wait().unwrap();
    assert!(response.data().unwrap().iter().eq(body.iter().rev()));
    serving.join().unwrap();
}

#[test]
fn a_send_with_a_body_ends_when_the_peer_has_it_all() {
    let pair = Pair::new();
    let (client, server, peer) = open(&pair);
    let (head, body) = (Fan::new().to_mad(Method::SEND, 0), vec![7; 10_000]);
    client.send_with_body(peer, head, body.clone()).wait().unwrap();
    let message = server.next().wait_timeout(Duration::ZERO).unwrap().unwrap();
    assert_eq!(message.data(), Some(&body[..]));
}

#[test]
fn a_server_that_does_not_read_holds_a_bounded_queue() {
    let pair = Pair::new();
    let (client, server, peer) = open(&pair);
    for rpm in 0..5000 {
        client.send(peer, Fan::new().set_rpm(rpm).to_mad(Method::SEND, 0)).wait().unwrap();
        pair.fabric.run_for(SECOND / 1000);
    }
    assert_eq!(pair.server.stats().total().drops[DropReason::Overload], 5000 - 4096);
    assert_eq!(server.next().wait().unwrap().attribute::<Fan>().unwrap().rpm(), 0);
}

#[test]
fn silence_and_a_lid_on_roce_are_named() {
    let pair = Pair::new();
    let (client, _server, peer) = open(&pair);
    let error = client.get::<Fan>(peer, 0).wait().unwrap_err().to_string();
    assert!(error.ends_with("no response after 4 tries"), "{error}");
    let error = client.get::<Fan>(Lid(1), 0).wait().unwrap_err().to_string();
    assert!(error.contains("RoCE has no LIDs"), "{error}");
}

#[test]
fn a_server_resumes_on_a_returned_device_though_the_kernel_has_taken_the_cm_there() {
    let pair = Pair::new();
    let (client, server, peer) = open(&pair);
    pair.there.remove_device();
    pair.there.load_kernel_cm();
    pair.there.restore_device();
    pair.fabric.run_for(SECOND);
    let fan = client.get::<Fan>(peer, 0);
    let serving = pair.fabric.spawn(move || {
        let request = server.next().wait_timeout(5 * SECOND).unwrap().unwrap();
        request.answer(Fan::new().set_rpm(7)).unwrap();
    });
    assert_eq!(fan.wait().unwrap().rpm(), 7);
    serving.join();
}
