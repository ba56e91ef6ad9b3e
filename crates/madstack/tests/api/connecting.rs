//! Making connections.

use std::net::SocketAddr;

use madstack::wire::cm::{MessageKind, Req, Rtu};
use madstack::{Config, Confirmation, Connect, End, Psn, RejReason, ServiceId, Stack, Target};

use crate::pair::{Pair, SECOND, offer};

#[test]
fn both_ends_agree_on_addresses_attributes_and_private_data() {
    let pair = Pair::new();
    for address in [pair.address, SocketAddr::from((pair.there.ipv6(), 7471))] {
        let (mut asked, mut granted) =
            (pair.offer().private_data("REQ"), pair.offer().private_data("REP"));
        (asked.responder_resources, asked.initiator_depth) = (3, 9);
        (granted.responder_resources, granted.initiator_depth) = (5, 4);
        granted.starting_psn = address.is_ipv4().then(|| Psn::from_low_bits(77));

        let reply = pair.client.connect(address, asked.clone());
        let incoming = pair.listener.next().wait().unwrap();
        let foreseen = incoming.qp_attributes(&granted);
        let accepting = incoming.accept(granted.clone()).unwrap();
        let active = reply.wait().unwrap().establish(b"RTU").unwrap();
        let passive = accepting.wait().unwrap();

        let (ours, theirs) = (active.qp_attributes(), passive.qp_attributes());
        assert_eq!(theirs, &foreseen);
        assert_eq!((ours.rtr.dest_qpn, theirs.rtr.dest_qpn), (granted.qpn, asked.qpn));
        assert_eq!((ours.rts.sq_psn, ours.rtr.rq_psn), (theirs.rtr.rq_psn, theirs.rts.sq_psn));
        assert_eq!((ours.rts.max_rd_atomic, theirs.rtr.max_dest_rd_atomic), (5, 5));
        assert_eq!((theirs.rts.max_rd_atomic, ours.rtr.max_dest_rd_atomic), (3, 3));
        assert_eq!((active.peer_addr(), passive.local_addr()), (Some(address), Some(address)));
        assert_eq!(active.local_addr(), passive.peer_addr());
        assert_eq!(passive.remote().private_data.trimmed(), b"REQ");
        assert_eq!(active.remote().private_data.trimmed(), b"REP");
        let Confirmation::RtuReceived(data) = passive.confirmation() else { panic!() };
        assert_eq!(data.trimmed(), b"RTU");
    }
    pair.assert_drains();
}

#[test]
fn a_service_id_needs_no_ip_header() {
    let pair = Pair::new();
    let listener = pair.server.listen(ServiceId(42)).unwrap();
    let target = Target::gid(pair.address.ip().into(), ServiceId(42));
    let _reply = pair.client.connect(target, offer(1).private_data([7; 92]));
    let incoming = listener.next().wait().unwrap();
    assert_eq!(incoming.request().ip, None);
    assert_eq!(*incoming.request().remote.private_data, [7; 92]);
}

#[test]
fn a_stack_connects_to_itself_on_an_ephemeral_port() {
    let pair = Pair::new();
    let listener = pair.client.listen(SocketAddr::from((pair.here.ipv4(), 0))).unwrap();
    let address = listener.local_addr().unwrap();
    assert_ne!(address.port(), 0);
    let reply = pair.client.connect(address, offer(1));
    let accepting = listener.next().wait().unwrap().accept(offer(2)).unwrap();
    let active = reply.wait().unwrap().establish(&[]).unwrap();
    assert_eq!(accepting.wait().unwrap().peer_addr(), active.local_addr());
}

#[test]
fn a_lost_req_is_repeated_by_the_callers_timer() {
    let pair = Pair::new();
    pair.fabric.lose_next::<Req>();
    let mut request = Connect::new(offer(1));
    request.timing.timeout = SECOND / 100;
    let start = pair.client.now();
    let _reply = pair.client.connect(pair.address, request);
    let _incoming = pair.listener.next().wait().unwrap();
    assert!(pair.client.now() - start < SECOND / 20);
    assert_eq!(pair.messages(), ">REQ! >REQ");
    let counters = pair.client.stats().port(pair.here.port());
    assert_eq!(
        [counters.cm_tx_msgs[MessageKind::Req], counters.cm_tx_retries[MessageKind::Req]],
        [2, 1]
    );
}

#[test]
fn the_queue_pairs_notice_stands_in_for_a_lost_rtu() {
    let pair = Pair::new();
    pair.fabric.lose_next::<Rtu>();
    let reply = pair.client.connect(pair.address, offer(1));
    let incoming = pair.listener.next().wait().unwrap();
    let (notifier, accepting) = (incoming.notifier(), incoming.accept(offer(2)).unwrap());
    let _active = reply.wait().unwrap().establish(&[]).unwrap();
    let accepting = accepting.wait_timeout(SECOND / 100).unwrap_err();
    notifier.established();
    assert_eq!(accepting.wait().unwrap().confirmation(), &Confirmation::QpNotice);
}

#[test]
fn a_rejection_has_its_reason_and_private_data() {
    let pair = Pair::new();
    let reply = pair.client.connect(pair.address, offer(1));
    pair.listener.next().wait().unwrap().reject(RejReason::NO_RESOURCES, b"full").unwrap();
    let error = reply.wait().unwrap_err();
    let rejection = error.rejection().unwrap();
    assert_eq!(
        (rejection.reason, rejection.private_data.trimmed()),
        (RejReason::NO_RESOURCES, &b"full"[..])
    );
    assert!(error.to_string().contains("no resources available"), "{error}");
    pair.assert_drains();
}

#[test]
fn a_client_that_lost_power_is_told_stale_once() {
    let pair = Pair::new();
    let reply = pair.client.connect(pair.address, offer(1));
    let accepting = pair.listener.next().wait().unwrap().accept(offer(2)).unwrap();
    let _lost = reply.wait().unwrap().establish(&[]).unwrap();
    let old = accepting.wait().unwrap();

    pair.here.restart();
    let reborn = Stack::open_on(pair.here.transport()).unwrap();
    let error = reborn.connect(pair.address, offer(1)).wait().unwrap_err();
    assert_eq!(error.rejection().unwrap().reason, RejReason::STALE_CONNECTION);
    assert_eq!(old.closed().wait(), End::Stale);

    let reply = reborn.connect(pair.address, offer(1));
    let _accepting = pair.listener.next().wait().unwrap().accept(offer(3)).unwrap();
    assert_eq!(reply.wait().unwrap().remote().qpn.get(), 3);
}

#[test]
fn a_removed_device_ends_connections_and_its_listeners_resume() {
    let pair = Pair::new();
    let (_active, passive) = pair.connect();
    pair.there.remove_device();
    assert_eq!(passive.closed().wait(), End::PortGone);
    pair.there.restore_device();
    pair.there.rename_device("ibp0s12f0");
    pair.fabric.run_for(SECOND);
    let _again = pair.connect();
    assert_eq!(pair.server.ports()[0].device, "ibp0s12f0");
    assert_eq!(pair.server.stats().port(pair.there.port()).cm_rx_msgs[MessageKind::Req], 2);
}

#[test]
fn beside_the_kernel_only_the_same_mode_answers() {
    let pair = Pair::new();
    let hosts = ["c", "d"].map(|name| pair.fabric.add_host(name));
    let [client, server] = hosts.each_ref().map(|host| {
        host.load_kernel_cm();
        Stack::open_on_with(host.transport(), Config::default().beside_kernel()).unwrap()
    });
    let address = SocketAddr::from((hosts[1].ipv4(), 1));
    let listener = server.listen(address).unwrap();
    let reply = client.connect(address, offer(1));
    let _accepting = listener.next().wait().unwrap().accept(offer(2)).unwrap();
    assert_eq!(reply.wait().unwrap().remote().qpn.get(), 2);

    let error = client.connect(pair.address, offer(3)).wait().unwrap_err().to_string();
    assert!(error.contains("both ends use --beside-kernel"), "{error}");
}

#[test]
fn a_binding_holds_its_port_to_connect_from_and_to_listen_on() {
    let pair = Pair::new();
    let binding = pair.client.bind(SocketAddr::from((pair.here.ipv4(), 0))).unwrap();
    let own = binding.local_addr().unwrap();
    assert!(pair.client.listen(own).is_err());
    let refused = pair.server.connect(own, offer(1)).wait().unwrap_err();
    assert_eq!(refused.rejection().unwrap().reason, RejReason::INVALID_SERVICE_ID);

    let _reply = pair.client.connect(Target::from(pair.address).with_source(own), offer(2));
    assert_eq!(pair.listener.next().wait().unwrap().request().ip.unwrap().remote, own);
    let foreign = Target::from(pair.address).with_source(pair.address);
    assert!(pair.client.connect(foreign, offer(3)).wait().is_err());

    let listener = binding.listen(1).unwrap();
    let _reply = pair.server.connect(own, offer(4));
    assert_eq!(listener.next().wait().unwrap().request().remote.qpn.get(), 4);
}

#[test]
fn a_loopback_address_stands_for_the_ports_own() {
    let pair = Pair::new();
    let loopback = SocketAddr::from(([127, 0, 0, 1], 1));
    let listener = pair.client.listen(loopback).unwrap();
    let _reply = pair.client.connect(loopback, offer(1));
    let ip = listener.next().wait().unwrap().request().ip.unwrap();
    assert_eq!(ip.local, SocketAddr::from((pair.here.ipv4(), 1)));
}

#[test]
fn a_request_waits_a_little_for_a_listener_that_has_just_closed() {
    let (pair, mut config) = (Pair::new(), Config::default());
    config.relisten_grace = SECOND;
    let host = pair.fabric.add_host("third");
    let server = Stack::open_on_with(host.transport(), config).unwrap();
    let address = SocketAddr::from((host.ipv4(), 7471));
    let refusal_takes = || {
        let began = pair.client.now();
        let refused = pair.client.connect(address, pair.offer()).wait().unwrap_err();
        assert_eq!(refused.rejection().unwrap().reason, RejReason::INVALID_SERVICE_ID);
        (pair.client.now() - began).as_secs()
    };
    drop(server.listen(address).unwrap());

    let _reply = pair.client.connect(address, pair.offer());
    pair.fabric.run_for(SECOND / 2);
    assert!(server.listen(address).unwrap().next().wait_timeout(SECOND / 100).is_ok());

    assert_eq!(refusal_takes(), 1);
    pair.fabric.run_for(10 * SECOND);
    assert_eq!(refusal_takes(), 0);
}
