//! What the two sides agree: queue pair attributes, private data, transports and vendor options.

use crate::harness::*;

/// An offer in which no two numbers are the same, here or in the other side's.
fn distinct(qpn: u32, psn: u32, [resources, depth, rnr, delay]: [u8; 4]) -> Offer {
    let mut offer = offer(qpn);
    offer.starting_psn = Psn::new(psn);
    (offer.responder_resources, offer.initiator_depth) = (resources, depth);
    (offer.rnr_retry_count, offer.ack_delay) = (rnr, TimeoutExp::saturating(delay));
    offer
}

/// Connects, and returns both IDs.
fn agree(net: &mut Net, change: impl FnOnce(&mut Connect), reply: &Offer) -> (CommId, CommId) {
    let a = net.connect_with(change);
    let b = net.hosts[B].newest();
    net.call(B, |cm, now| cm.accept(now, b, reply)).unwrap();
    net.establish(a);
    (a, b)
}

#[test]
fn each_attribute_comes_from_the_field_that_linux_takes_it_from() {
    let mut net = Net::infiniband();
    let mut path = infiniband_path(A, B, 2);
    (path.pkey, path.mtu, path.rate) = (PKey(0x8005), Mtu::BYTES_2048, Rate::GBPS_100);
    path.packet_lifetime = TimeoutExp::saturating(13);
    let request = distinct(0x111, 0x333, [12, 11, 5, 21]);
    let change = |connect: &mut Connect| (connect.offer, connect.retry_count) = (request, 6);
    let a = net.try_connect(A, (BY_ID, Route::new(path)), change).unwrap();
    let (b, reply) = (net.hosts[B].newest(), distinct(0x222, 0x444, [9, 10, 3, 19]));
    let promised = net.hosts[B].cm.qp_attributes_if_accepted(b, &reply).unwrap();
    net.call(B, |cm, now| cm.accept(now, b, &reply)).unwrap();

    let (active, passive) = (net.attributes(A, a), net.attributes(B, b));
    assert_eq!(passive, promised);
    let both = |field: fn(&QpAttributes) -> u32| (field(&active), field(&passive));
    assert_eq!((active.init.port, passive.init.port), (port_id(A, 2), port_id(B, 2)));
    assert_eq!(both(|qp| qp.init.pkey_index.into()), (1, 2));
    assert_eq!(both(|qp| qp.rtr.address.lid.0.into()), (0x220, 0x120));
    assert_eq!(both(|qp| qp.rtr.rate.mbps().unwrap()), (100_000, 100_000));
    assert_eq!(both(|qp| qp.rtr.path_mtu.bytes().unwrap()), (2048, 2048));
    assert_eq!(both(|qp| qp.rtr.dest_qpn.get()), (0x222, 0x111));
    assert_eq!(both(|qp| qp.rtr.rq_psn.get()), (0x333, 0x444));
    assert_eq!(both(|qp| qp.rtr.max_dest_rd_atomic.into()), (10, 9));
    assert_eq!(both(|qp| qp.rtr.min_rnr_timer.into()), (0, 0));
    assert_eq!(both(|qp| qp.rts.sq_psn.get()), (0x444, 0x333));
    assert_eq!(both(|qp| qp.rts.max_rd_atomic.into()), (9, 10));
    assert_eq!(both(|qp| qp.rts.retry_count.into()), (6, 6));
    assert_eq!(both(|qp| qp.rts.rnr_retry.into()), (3, 5));
    assert_eq!(both(|qp| qp.rts.timeout.get().into()), (19, 21));
    assert_eq!((active.alternate, passive.alternate), (None, None));

    net.establish(a);
    assert_eq!((net.attributes(A, a), net.attributes(B, b)), (active, passive));
}

#[test]
fn reads_are_allowed_only_to_a_peer_that_wants_to_issue_them() {
    for (requester, listener) in [(0, 1), (1, 0)] {
        let (mut net, mut reply) = (Net::roce(), offer(1));
        reply.initiator_depth = listener;
        let (a, b) = agree(&mut net, |connect| connect.offer.initiator_depth = requester, &reply);
        assert_eq!(net.attributes(A, a).init.remote_read_and_atomic, listener > 0);
        assert_eq!(net.attributes(B, b).init.remote_read_and_atomic, requester > 0);
    }
}

#[test]
fn depths_are_lowered_to_the_requesters_and_counts_to_what_the_wire_holds() {
    let mut net = Net::roce();
    let change = |connect: &mut Connect| {
        connect.offer = distinct(1, 0, [2, 3, 8, 15]);
        (connect.retry_count, connect.timing.retries) = (8, 16);
    };
    let (a, b) = agree(&mut net, change, &distinct(2, 0, [16, 16, 200, 15]));
    let (req, rep) = (net.wire.last::<Req>(), net.wire.last::<Rep>());
    assert_eq!((rep.responder_resources(), rep.initiator_depth()), (3, 2));
    assert_eq!(req.max_cm_retries(), 15);
    for rts in [net.attributes(A, a).rts, net.attributes(B, b).rts] {
        assert_eq!((rts.retry_count, rts.rnr_retry), (7, 7));
    }
}

#[test]
fn the_ack_timeout_is_linuxs_for_the_shortest_lifetimes_too() {
    for (lifetime, delay, expected) in [(0, 3, 3), (0, 0, 2), (16, 15, 17), (31, 0, 31)] {
        let mut net = Net::roce();
        let (service, mut route) = net.target(A, B);
        route.path.packet_lifetime = TimeoutExp::saturating(lifetime);
        let a = net.try_connect(A, (service, route), |_| {}).unwrap();
        let (b, reply) = (net.hosts[B].newest(), distinct(1, 0, [1, 1, 7, delay]));
        net.call(B, |cm, now| cm.accept(now, b, &reply)).unwrap();
        assert_eq!(net.attributes(A, a).rts.timeout.get(), expected);
    }
}

#[test]
fn an_ack_timeout_of_zero_does_not_switch_off_the_listeners_timer() {
    let mut net = Net::roce();
    net.wire.edit(|req: &mut Req| {
        req.set_primary_path(*req.primary_path().set_local_ack_timeout(TimeoutExp::default()))
    });
    let (_, b) = net.established();
    assert_eq!(net.attributes(B, b).rts.timeout.get(), 1);
}

#[test]
fn the_listeners_random_psn_is_known_before_it_accepts() {
    let mut net = Net::roce();
    let psns = [0, 1].map(|qpn| {
        let (a, b) = net.requested();
        assert_eq!(net.hosts[A].cm.qp_attributes(a), Err(Error::WrongState(State::ReqSent)));
        assert_eq!(net.hosts[B].cm.qp_attributes(b), Err(Error::WrongState(State::ReqReceived)));
        let promised = net.hosts[B].cm.qp_attributes_if_accepted(b, &offer(qpn)).unwrap();
        net.accept(b);
        assert_eq!(net.attributes(A, a).rts.sq_psn, promised.rtr.rq_psn);
        (promised.rtr.rq_psn, promised.rts.sq_psn)
    });
    assert!(psns[0].0 != psns[1].0 && psns[0].1 != psns[1].1);
}

#[test]
fn events_give_the_peers_offer_and_the_whole_private_data_area() {
    let mut net = Net::roce();
    let mut request = distinct(0x11, 0, [4, 3, 2, 15]).private_data(*b"req");
    (request.srq, request.flow_control) = (true, false);
    let a = net.connect_with(|connect| connect.offer = request);
    let (b, reply) = (net.hosts[B].newest(), distinct(0x22, 0, [1, 2, 6, 15]).private_data([0, 9]));
    net.call(B, |cm, now| cm.accept(now, b, &reply)).unwrap();
    net.call(A, |cm, now| cm.establish(now, a, b"rtu")).unwrap();

    let summary = |remote: &Remote| {
        let counts = [remote.responder_resources, remote.initiator_depth, remote.rnr_retry_count];
        (remote.guid, remote.qpn.get(), counts, remote.srq, remote.flow_control, remote.ece)
    };
    let (asked, replied) = (&net.hosts[B].request(b).remote, net.hosts[A].reply(a));
    assert_eq!(summary(asked), (port_id(A, 1).guid, 0x11, [4, 3, 2], true, false, None));
    assert_eq!(summary(replied), (port_id(B, 1).guid, 0x22, [1, 2, 6], false, true, None));
    let Confirmation::RtuReceived(rtu) = net.hosts[B].confirmation(b) else { panic!() };
    let data = [&asked.private_data, &replied.private_data, rtu];
    assert_eq!(data.map(|data| data.len()), [56, 196, 224]);
    assert_eq!(data.map(PrivateData::trimmed), [&b"req"[..], &[0, 9], b"rtu"]);
}

#[test]
fn uc_is_asked_for_by_transport_type_1() {
    let mut net = Net::infiniband();
    let (a, b) = agree(&mut net, |connect| connect.transport = QpType::Uc, &offer(0x22));
    assert_eq!(net.wire.last_packet(Kind::Req).mad.data[43] >> 1 & 3, 1);
    assert_eq!(net.hosts[B].request(b).transport, QpType::Uc);
    assert_eq!(
        [(A, a), (B, b)].map(|(host, id)| net.attributes(host, id).transport),
        [QpType::Uc; 2]
    );
}

#[test]
fn xrc_has_a_sending_requester_and_a_target_whose_qpn_is_in_the_eecn() {
    let mut net = Net::infiniband();
    let change = |connect: &mut Connect| {
        (connect.transport, connect.offer) = (QpType::Xrc, distinct(0x11, 0, [4, 3, 2, 15]));
        connect.offer.srq = true;
    };
    let (a, b) = agree(&mut net, change, &distinct(0x22, 0, [5, 5, 6, 15]));
    let (req, rep) = (net.wire.last::<Req>(), net.wire.last::<Rep>());
    assert_eq!((req.as_bytes()[43] >> 1 & 3, req.as_bytes()[51] & 0xf), (3, 1));
    assert_eq!([req.responder_resources(), req.retry_count(), req.rnr_retry_count()], [0; 3]);
    assert_eq!((rep.local_qpn().get(), rep.local_eecn().get()), (0, 0x22));
    assert_eq!((rep.srq(), rep.flow_control()), (true, false));
    let (initiator, target) = (net.attributes(A, a), net.attributes(B, b));
    assert_eq!((initiator.rtr.dest_qpn.get(), target.rtr.dest_qpn.get()), (0x22, 0x11));
    assert_eq!((initiator.rts.max_rd_atomic, target.rtr.max_dest_rd_atomic), (3, 3));
    assert_eq!((initiator.rts.retry_count, initiator.rts.rnr_retry), (7, 6));

    net.disconnect(A, a);
    net.drain();
    assert!(net.hosts[A].end(a).is_clean());
}

#[test]
fn an_xrc_target_issues_no_reads_whatever_the_request_allows() {
    let mut net = Net::infiniband();
    net.wire.edit(|req: &mut Req| req.set_responder_resources(4));
    agree(&mut net, |connect| connect.transport = QpType::Xrc, &offer(0x22));
    assert_eq!(net.wire.last::<Rep>().initiator_depth(), 0);
}

fn ece(vendor: u32, options: u32) -> Option<Ece> {
    Some(Ece { vendor: Oui::from_low_bits(vendor), options })
}

#[test]
fn vendor_options_travel_in_the_attribute_modifier_and_in_spare_bytes() {
    let (mut net, mut reply) = (Net::roce(), offer(1));
    reply.ece = ece(0x0a0b0c, 0x55);
    net.wire.lose(Kind::Rep, 1);
    let a = net.connect_with(|connect| connect.offer.ece = ece(0x0a0b0c, 0x1234_5678));
    let b = net.hosts[B].newest();
    net.call(B, |cm, now| cm.accept(now, b, &reply)).unwrap();
    net.wait(secs(5));

    let [req, rep] = [Kind::Req, Kind::Rep].map(|kind| net.wire.last_packet(kind).mad);
    assert_eq!(
        (req.header.attribute_modifier(), &req.data[5..8]),
        (0x1234_5678, &[10, 11, 12][..])
    );
    assert_eq!(
        (rep.header.attribute_modifier(), [15, 19, 23].map(|at| rep.data[at])),
        (0x55, [10, 11, 12])
    );
    assert_eq!(net.hosts[B].request(b).remote.ece, ece(0x0a0b0c, 0x1234_5678));
    assert_eq!(net.hosts[A].reply(a).ece, reply.ece);
}

#[test]
fn a_rep_names_no_vendor_but_the_requesters() {
    for asked in [None, ece(0x15b3, 1)] {
        let (mut net, mut reply) = (Net::roce(), offer(1));
        reply.ece = ece(0x0a0b0c, 0x55);
        let (a, _) = agree(&mut net, |connect| connect.offer.ece = asked, &reply);
        assert_eq!(net.hosts[A].reply(a).ece, None);
        assert_eq!(net.wire.last_packet(Kind::Rep).mad.header.attribute_modifier(), 0);
    }
}

#[test]
fn the_requester_learns_of_a_shared_receive_queue_and_the_listener_of_credits() {
    let (mut net, mut reply) = (Net::roce(), offer(0x22));
    reply.srq = true;
    let (a, b) = agree(&mut net, |_| {}, &reply);
    assert!(net.hosts[A].reply(a).srq && net.hosts[B].request(b).remote.flow_control);
}
