//! Claims, and what passes between addresses and umad headers.

use std::time::Duration;

use mad_agent::{Address, Instant, Registration};
use mad_stats::DropReason;
use mad_wire::{Class, Gid, Guid, Lid, Method, Qpn};
use umad_sys::Header;

use super::{Devices, Tree, get, open, turn};
use crate::{Error, Input, Sent, Transport};

#[test]
fn claims_may_overlap_and_the_sending_agent_outlives_them() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    let mut transport = open(&tree, &devices).unwrap();
    let held = || devices.at("umad0").agents.values().map(|agent| agent.methods).sum::<u128>();

    let gets = Registration::new(Class::PERFORMANCE, 1).method(Method::GET);
    let both = gets.method(Method::SET);
    [both, gets, gets].into_iter().for_each(|claim| transport.claim(port, claim).unwrap());
    for (released, left) in
        [(gets, both.methods), (both, gets.methods), (both, gets.methods), (gets, 0)]
    {
        transport.release(port, released);
        assert_eq!(held(), left);
        transport.send(Instant::ZERO, &get(port, Class::PERFORMANCE)).unwrap();
    }
    assert!(devices.at("umad0").written.iter().all(|(header, _)| header.id == 0));
    assert_eq!(devices.at("umad0").agents.len(), 1);
}

#[test]
fn the_address_of_a_received_mad_leads_back_to_its_sender() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    let mut transport = open(&tree, &devices).unwrap();
    let header = Header {
        qpn: 0x40.into(),
        lid: 0x1234.into(),
        sl: 3,
        path_bits: 2,
        pkey_index: 5,
        grh_present: 1,
        hop_limit: 255,
        traffic_class: 6,
        gid: [9; 16],
        flow_label: 0xabcde.into(),
        ..Header::default()
    };
    let mut reply = get(port, Class::PERFORMANCE);
    devices.at("umad0").deliver(header, reply.mad);
    devices.at("umad0").deliver(Header { status: 110, ..header }, reply.mad);
    let [Input::Received(from, _), Input::Undelivered(..)] = turn(&mut transport, 0)[..] else {
        panic!()
    };
    assert_eq!((from.lid, from.qpn), (Lid(0x1234), Qpn::new(0x40)));

    reply.to = from;
    reply.response_timeout = Some(Duration::from_micros(1));
    assert_eq!(transport.send(Instant::ZERO, &reply), Ok(Sent::Now));
    let expected = Header { timeout_ms: 1, qkey: 0x8001_0000.into(), ..header };
    assert_eq!(devices.at("umad0").written[0].0, expected);
}

#[test]
fn a_gid_is_followed_by_value_and_an_unknown_index_is_looked_up() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("mlx5_0/1", 1, &["umad0"]);
    let mut transport = open(&tree, &devices).unwrap();
    let (alias, mut transmit) = (Gid::new(Gid::DEFAULT_PREFIX, Guid(77)), get(port, Class::CM));
    let to_index = |gid_index| Header { grh_present: 1, gid_index, ..Header::default() };

    tree.set_gid("mlx5_0/1", 5, alias);
    [5, 6].into_iter().for_each(|index| devices.at("umad0").deliver(to_index(index), transmit.mad));
    let [
        Input::PortChanged(_),
        Input::Received(from, _),
        Input::Dropped(_, DropReason::UnknownGid),
    ] = turn(&mut transport, 0)[..]
    else {
        panic!()
    };
    transmit.to = Address::global(port, from.grh.unwrap().local, Gid([9; 16]));

    // Between the news of a change and the next scan, no index is trusted.
    tree.set_gid("mlx5_0/1", 5, Gid::new(Gid::DEFAULT_PREFIX, Guid(78)));
    tree.set_gid("mlx5_0/1", 2, alias);
    transport.ports.expect_changes(Instant::ZERO, mad_agent::Namespace::OWN);
    transport.send(Instant::ZERO, &transmit).unwrap();
    assert_eq!(devices.at("umad0").written[0].0.gid_index, 2);

    tree.set_gid("mlx5_0/1", 2, Gid::default());
    let refusal = transport.send(Instant::ZERO, &transmit);
    assert_eq!(refusal, Err(Error::UnknownGid { port: "mlx5_0/1".into(), gid: alias }));
}

#[test]
fn under_the_preload_each_class_has_an_agent_and_256_requests_fly_at_most() {
    let (tree, devices) = (Tree::new(), Devices::default());
    let port = tree.infiniband("ibsim0/1", 1, &["umad0", "issm0"]);
    devices.at("umad0").is_invented = true;
    let mut transport = open(&tree, &devices).unwrap();
    assert_eq!(transport.poll_timeout(), None);

    let mut request = get(port, Class::PERFORMANCE);
    request.response_timeout = Some(Duration::from_secs(5));
    for tid in 0..258 {
        request.mad.header.set_tid_low(tid);
        let expected = if tid < 256 { Sent::Now } else { Sent::Parked };
        assert_eq!(transport.send(Instant::ZERO, &request), Ok(expected));
    }
    let (header, mut response) = devices.at("umad0").written[9];
    assert_eq!(devices.at("umad0").agents[&header.id].class, Class::PERFORMANCE.0);
    response.header.set_method(Method::GET_RESP);
    devices.at("umad0").deliver(header, response);
    let inputs = turn(&mut transport, 0);
    assert!(matches!(inputs[..], [Input::Received(..), Input::Unparked(_, Ok(()))]));
    // Requests that are never answered make room too.
    assert!(matches!(turn(&mut transport, 1)[..], [Input::Unparked(_, Ok(()))]));
}
