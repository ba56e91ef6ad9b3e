//! Alternate paths: in the REQ, by LAP and APR, and after a migration.

use crate::harness::*;

/// The path between the second ports, different from the first in all that it can be.
fn second_path() -> Path {
    let mut path = infiniband_path(A, B, 2);
    (path.local_lid, path.remote_lid) = (Lid(0x121), Lid(0x222));
    (path.sl, path.rate, path.packet_lifetime) = (3, Rate::GBPS_40, TimeoutExp::saturating(18));
    path
}

fn load(net: &mut Net, a: CommId, path: Path) -> Result<(), Error> {
    net.call(A, |cm, now| cm.load_path(now, a, &path, b"lap"))
}

fn answer(net: &mut Net, b: CommId, status: AprStatus) -> Result<(), Error> {
    net.call(B, |cm, _| cm.answer_path(b, status, b"apr"))
}

#[track_caller]
fn assert_second_path_is_loaded(net: &Net, (a, b): (CommId, CommId)) {
    for (host, id, lid, path_bits) in [(A, a, 0x222, 1), (B, b, 0x121, 2)] {
        let QpPath { address, rate, timeout, .. } = net.attributes(host, id).alternate.unwrap();
        assert_eq!(
            (address.port, address.lid.0, address.path_bits),
            (port_id(host, 2), lid, path_bits)
        );
        assert_eq!((address.sl, rate, timeout.get()), (3, Rate::GBPS_40, 19));
    }
}

fn with_alternate(net: &mut Net, path: Path) -> (CommId, CommId) {
    let a = net.connect_with(|connect| connect.alternate_path = Some(path));
    (a, net.complete(a))
}

#[test]
fn a_req_can_bring_an_alternate_path() {
    let mut net = Net::infiniband();
    let (a, b) = with_alternate(&mut net, second_path());
    assert_second_path_is_loaded(&net, (a, b));
    assert_eq!(net.hosts[B].request(b).alternate_path.unwrap().remote_lid, Lid(0x121));
}

#[test]
fn it_is_dropped_if_the_rep_does_not_accept_it() {
    let mut net = Net::infiniband();
    net.wire.edit(|rep: &mut Rep| rep.set_failover_accepted(Failover::UNSUPPORTED));
    let (a, _) = with_alternate(&mut net, second_path());
    assert_eq!(net.attributes(A, a).alternate, None);
}

#[test]
fn it_reaches_the_listener_even_if_the_caller_gave_no_local_lid() {
    let (mut net, mut path) = (Net::infiniband(), second_path());
    path.local_lid = Lid(0);
    let (_, b) = with_alternate(&mut net, path);
    assert_eq!(net.attributes(B, b).alternate.unwrap().address.lid, Lid(0x120));
}

#[test]
fn its_own_hop_limit_decides_on_its_grh() {
    for (primary, alternate) in [(0, 1), (1, 0)] {
        let (mut net, mut path) = (Net::infiniband(), second_path());
        let (service, mut route) = net.target(A, B);
        (route.path.hop_limit, path.hop_limit) = (primary, alternate);
        let a = net.try_connect(A, (service, route), |connect| connect.alternate_path = Some(path));
        let b = net.complete(a.clone().unwrap());
        load(&mut net, a.unwrap(), path).unwrap();
        for path in [net.attributes(B, b).alternate.unwrap(), net.hosts[B].proposal(b).alternate] {
            assert_eq!(path.address.grh.is_some(), alternate > 0);
        }
    }
}

#[test]
fn a_lap_and_its_apr_load_a_path_at_both_ends() {
    let mut net = Net::infiniband();
    let (a, b) = net.established();
    load(&mut net, a, second_path()).unwrap();
    assert_eq!(net.attributes(B, b).alternate, None);
    answer(&mut net, b, AprStatus::SUCCESS).unwrap();
    net.run_out();
    assert_eq!(net.wire.ladder(), "A:LAP B:APR");
    assert_eq!([net.story(A, a), net.story(B, b)], ["PathLoaded", "PathProposed"]);
    assert_second_path_is_loaded(&net, (a, b));
    assert_eq!(net.hosts[A].loaded(a).as_deref().ok(), net.attributes(A, a).alternate.as_ref());
    assert_eq!(net.hosts[B].proposal(b).private_data.trimmed(), b"lap");

    // The peer's QPN and timeout 20; the LIDs; rate, SL 3 and "local", and ACK timeout 19.
    let lap = net.wire.last_packet(Kind::Lap).mad.data;
    assert_eq!(lap[12..16], [0x00, 0x01, 0x02, 0xa0]);
    assert_eq!(lap[20..24], [0x01, 0x21, 0x02, 0x22]);
    assert_eq!(lap[61..64], [7, 0x38, 0x98]);
}

#[test]
fn a_refused_path_leaves_the_earlier_one_in_place() {
    let mut net = Net::infiniband();
    let (a, b) = with_alternate(&mut net, second_path());
    load(&mut net, a, infiniband_path(A, B, 2)).unwrap();
    answer(&mut net, b, AprStatus::REJECTED).unwrap();
    let Err(End::PathRefused(AprStatus::REJECTED, data)) = net.hosts[A].loaded(a) else { panic!() };
    assert_eq!(data.trimmed(), b"apr");
    assert_second_path_is_loaded(&net, (a, b));
}

#[test]
fn the_cm_itself_refuses_the_primary_path_and_one_that_ends_elsewhere() {
    for hop_limit in [0, 1] {
        let mut net = Net::infiniband();
        let (service, mut route) = net.target(A, B);
        route.path.hop_limit = hop_limit;
        let a = net.try_connect(A, (service, route), |_| {}).unwrap();
        let b = net.complete(a);
        load(&mut net, a, route.path).unwrap();
        load(&mut net, a, infiniband_path(A, C, 2)).unwrap();
        assert_eq!(net.story(A, a), "PathLoaded(PathRefused 5), PathLoaded(PathRefused 8)");
        assert_eq!(net.story(B, b), "");
    }
}

#[test]
fn a_proposal_that_nobody_answers_is_refused_before_it_is_repeated() {
    let mut net = Net::infiniband();
    let (a, b) = net.established();
    load(&mut net, a, second_path()).unwrap();
    net.run_out();
    assert_eq!(net.wire.ladder(), "A:LAP B:APR");
    assert_eq!(net.story(A, a), "PathLoaded(PathRefused 2)");
    assert_eq!(answer(&mut net, b, AprStatus::SUCCESS), Err(Error::Ended));
}

#[test]
fn a_peer_that_answers_no_lap_keeps_its_connection() {
    let mut net = Net::infiniband();
    let (a, _) = net.established();
    net.wire.lose(Kind::Lap, ALL);
    load(&mut net, a, second_path()).unwrap();
    net.run_out();
    assert_eq!(net.story(A, a), "PathLoaded(TimedOut LAP)");
    assert_eq!(net.counters(A).cm_tx_msgs[Kind::Lap], 16);
    assert_eq!(load(&mut net, a, second_path()), Ok(()));
}

#[test]
fn a_repeated_lap_gets_the_same_apr_up_to_the_last_retry_on_a_slow_path() {
    let mut net = Net::infiniband();
    let (service, mut route) = net.target(A, B);
    route.path.packet_lifetime = TimeoutExp::saturating(18);
    let a = net.try_connect(A, (service, route), |_| {}).unwrap();
    let b = net.complete(a);
    net.wire.duplicate(Kind::Lap);
    net.wire.lose(Kind::Apr, 15);
    load(&mut net, a, second_path()).unwrap();
    answer(&mut net, b, AprStatus::SUCCESS).unwrap();
    net.run_out();
    net.replay(Kind::Apr);
    assert_eq!([net.story(A, a), net.story(B, b)], ["PathLoaded", "PathProposed"]);
    assert_eq!(net.counters(B).cm_rx_duplicates[Kind::Lap], 16);
    assert_eq!(net.counters(B).cm_tx_retries[Kind::Apr], 15);
    assert_eq!(net.counters(A).cm_rx_duplicates[Kind::Apr], 1);
}

#[test]
fn an_mra_stretches_the_wait_for_an_apr() {
    let mut net = Net::infiniband();
    let (a, b) = net.established();
    net.wire.lose(Kind::Lap, ALL);
    load(&mut net, a, second_path()).unwrap();
    let mut mra = Mra::new();
    mra.set_local_comm_id(b).set_remote_comm_id(a).set_message_mraed(Subject::OTHER);
    let mad = mra.set_service_timeout(TimeoutExp::saturating(22)).to_mad();
    net.inject(&net.wire.last_packet(Kind::Rep), mad);
    net.wait(secs(20));
    assert_eq!(net.wire.gaps(Kind::Lap), [linux_exp(22) + linux_exp(17)]);
}

#[test]
fn a_lap_that_overtakes_the_rtu_establishes_first() {
    let mut net = Net::infiniband();
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, 1);
    net.establish(a);
    load(&mut net, a, second_path()).unwrap();
    assert_eq!(net.story(B, b), "Requested, Established(Implied), PathProposed");
}

#[test]
fn a_disconnect_ends_a_lap_from_either_side() {
    for host in [A, B] {
        let mut net = Net::fixed_infiniband();
        let (a, b) = net.established();
        load(&mut net, a, second_path()).unwrap();
        net.disconnect(host, [a, b][host]);
        assert!(answer(&mut net, b, AprStatus::SUCCESS).is_err());
        net.drain();
        assert!(net.story(A, a).starts_with("Closed("));
        assert_eq!(net.wire.ladder().split(' ').count(), 3);
    }
}

#[test]
fn a_path_that_cannot_be_proposed_is_refused_locally() {
    let mut net = Net::infiniband();
    let (a, b) = net.established();
    let back = infiniband_path(B, A, 2);
    assert_eq!(net.call(B, |cm, now| cm.load_path(now, b, &back, &[])), Err(Error::NotRequester));
    assert_eq!(load(&mut net, a, infiniband_path(C, B, 2)), Err(Error::OtherAdapter));
    let mut path = second_path();
    path.pkey = PKey(0x8005);
    assert_eq!(load(&mut net, a, path), Err(Error::OtherPartition(PKey::DEFAULT)));
    let refused =
        net.try_connect(A, net.target(A, B), |connect| connect.alternate_path = Some(path));
    assert_eq!(refused, Err(Error::OtherPartition(PKey::DEFAULT)));
    load(&mut net, a, second_path()).unwrap();
    assert_eq!(load(&mut net, a, second_path()), Err(Error::PathPending));
    assert_eq!(net.wire.ladder(), "A:LAP");
}

#[test]
fn after_a_migration_messages_take_the_new_path_and_the_old_can_be_loaded() {
    let mut net = Net::fixed_infiniband();
    let (a, b) = with_alternate(&mut net, second_path());
    net.call(A, |cm, _| cm.notify_migrated(a));
    net.call(B, |cm, _| cm.notify_migrated(b));
    let qp = net.attributes(A, a);
    assert_eq!((qp.init.port, qp.rtr.address.lid, qp.alternate), (port_id(A, 2), Lid(0x222), None));

    load(&mut net, a, infiniband_path(A, B, 1)).unwrap();
    answer(&mut net, b, AprStatus::SUCCESS).unwrap();
    net.disconnect(B, b);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:LAP B:APR B:DREQ A:DREP");
    assert!(net.wire.log[3..].iter().all(|packet| packet.to.port.number == 2));
}

#[test]
fn a_dreq_that_was_lost_on_the_old_path_is_repeated_on_the_new() {
    let mut net = Net::fixed_infiniband();
    let (a, _) = with_alternate(&mut net, second_path());
    net.wire.lose(Kind::Dreq, 1);
    net.disconnect(A, a);
    net.call(A, |cm, _| cm.notify_migrated(a));
    net.drain();
    assert!(net.wire.all(Kind::Dreq).map(|dreq| dreq.to.lid).eq([Lid(0x210), Lid(0x222)]));
}

#[test]
fn a_lap_is_ignored_by_a_requester_while_closing_and_while_another_is_undecided() {
    let mut net = Net::infiniband();
    let (a, b) = net.established();
    load(&mut net, a, second_path()).unwrap();
    net.replay_as(|lap: &mut Lap| lap.set_sl(4));
    assert_eq!(net.story(B, b), "PathProposed");
    answer(&mut net, b, AprStatus::SUCCESS).unwrap();

    let mut turned = net.wire.last::<Lap>();
    turned.set_local_comm_id(b).set_remote_comm_id(a);
    turned.set_remote_qpn(net.attributes(B, b).rtr.dest_qpn);
    net.inject(&net.wire.last_packet(Kind::Apr), turned.to_mad());
    net.disconnect(A, a);
    net.replay_as(|lap: &mut Lap| lap.set_sl(5));
    assert_eq!([A, B].map(|host| net.counters(host).drops[DropReason::WrongState]), [1, 2]);
}

#[test]
fn an_mra_on_an_established_connection_needs_a_lap() {
    let mut net = Net::infiniband();
    let (a, b) = net.established();
    let mut mra = Mra::new();
    mra.set_local_comm_id(b).set_remote_comm_id(a).set_message_mraed(Subject::OTHER);
    net.inject(&net.wire.last_packet(Kind::Rep), mra.to_mad());
    assert_eq!(net.counters(A).drops[DropReason::WrongState], 1);
}
