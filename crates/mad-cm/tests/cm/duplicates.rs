//! Messages that come twice or late, and stale connections, which look much the same.

use crate::harness::*;

#[test]
fn a_clean_connection_counts_each_message_once() {
    let mut net = Net::roce();
    let a = net.connect();
    net.wait(ms(3));
    let b = net.complete(a);
    net.disconnect(A, a);
    net.disconnect(B, b);
    net.drain();
    let (ours, theirs) = (net.counters(A), net.counters(B));
    assert_eq!(format!("{:?}", ours.cm_tx_msgs), r#"{"req": 1, "rtu": 1, "dreq": 1}"#);
    assert_eq!(format!("{:?}", ours.cm_rx_msgs), r#"{"rep": 1, "drep": 1}"#);
    assert_eq!((ours.cm_tx_msgs, ours.cm_rx_msgs), (theirs.cm_rx_msgs, theirs.cm_tx_msgs));
    for counters in [ours, theirs] {
        let trouble = [counters.cm_tx_retries, counters.cm_rx_duplicates, counters.cm_timeouts];
        assert_eq!((trouble.map(|group| group.total()), counters.drops.total()), ([0; 3], 0));
        let mut expected = Counters::default().connect_time;
        expected.record(ms(3));
        assert_eq!(counters.connect_time, expected);
    }
}

/// Repeats the last `kind`: it must count as a duplicate, get `answer` and raise no event.
#[track_caller]
fn assert_repeat(net: &mut Net, kind: Kind, answer: &str) {
    let (receiver, _) = net.wire.last_packet(kind).arrival.unwrap();
    let events = |net: &Net| net.hosts[receiver].events.values().map(Vec::len).sum::<usize>();
    let (before, events_before) = (net.counters(receiver), events(net));
    net.wire.ladder();
    net.replay(kind);
    let after = net.counters(receiver);
    assert_eq!(net.wire.ladder(), answer);
    assert_eq!(after.cm_rx_msgs[kind], before.cm_rx_msgs[kind] + 1);
    assert_eq!(after.cm_rx_duplicates[kind], before.cm_rx_duplicates[kind] + 1);
    assert_eq!((after.drops, events(net)), (before.drops, events_before));
}

#[test]
fn a_repeated_req_gets_the_answer_of_its_state() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    assert_repeat(&mut net, Kind::Req, "B:MRA");
    assert_repeat(&mut net, Kind::Req, "B:MRA");
    net.wire.lose(Kind::Rep, 2);
    net.accept(b);
    assert_repeat(&mut net, Kind::Req, "B:REP(lost)");
    assert_repeat(&mut net, Kind::Req, "B:REP");
    net.establish(a);
    assert_repeat(&mut net, Kind::Req, "");
    net.disconnect(A, a);
    assert_repeat(&mut net, Kind::Req, "");
    net.disconnect(B, b);
    assert_repeat(&mut net, Kind::Req, "B:REJ10");

    let counters = net.counters(B);
    assert_eq!([Kind::Mra, Kind::Rep].map(|kind| counters.cm_tx_msgs[kind]), [2, 3]);
    assert_eq!([Kind::Mra, Kind::Rep].map(|kind| counters.cm_tx_retries[kind]), [1, 2]);
    assert_eq!(net.counters(A).cm_rx_duplicates[Kind::Mra], 1);
    assert!(net.wire.all(Kind::Rep).all(|rep| *rep.mad.body::<Rep>() == net.wire.last()));
}

#[test]
fn a_repeated_rep_gets_an_mra_and_later_the_same_rtu() {
    let mut net = Net::roce();
    let (a, _) = net.replied();
    assert_repeat(&mut net, Kind::Rep, "A:MRA");
    net.call(A, |cm, now| cm.establish(now, a, b"ready")).unwrap();
    let rtu = net.wire.last::<Rtu>();
    assert_repeat(&mut net, Kind::Rep, "A:RTU");
    assert_eq!(net.wire.last::<Rtu>(), rtu);
    assert_eq!(net.counters(A).cm_tx_retries[Kind::Rtu], 1);
    assert_repeat(&mut net, Kind::Rtu, "");
    net.disconnect(A, a);
    assert_repeat(&mut net, Kind::Rep, "");
}

#[test]
fn a_repeated_dreq_waits_for_the_user_and_then_always_gets_a_drep() {
    let mut net = Net::roce();
    let (a, b) = net.established();
    net.disconnect(A, a);
    assert_repeat(&mut net, Kind::Dreq, "");
    net.call(B, |cm, now| cm.disconnect(now, b, b"bye", None)).unwrap();
    let drep = net.wire.last::<Drep>();
    assert_repeat(&mut net, Kind::Dreq, "B:DREP");
    assert_eq!(net.wire.last::<Drep>(), drep);
    assert_repeat(&mut net, Kind::Drep, "");

    net.drain();
    assert_repeat(&mut net, Kind::Dreq, "B:DREP");
    assert_eq!(net.wire.last::<Drep>(), *Drep::new().set_local_comm_id(b).set_remote_comm_id(a));
    assert_eq!(net.counters(B).cm_tx_retries[Kind::Drep], 2);
    assert_eq!(net.counters(A).drops[DropReason::UnknownConnection], 1);
}

#[test]
fn a_repeated_rej_changes_nothing() {
    let mut net = Net::roce();
    let (a, _) = net.replied();
    net.reject(A, a, b"");
    assert_repeat(&mut net, Kind::Rej, "");
    net.drain();
}

#[test]
fn every_message_twice_still_makes_one_connection() {
    let mut net = Net::roce();
    Kind::ALL.into_iter().for_each(|kind| net.wire.duplicate(kind));
    let (a, b) = net.established();
    net.disconnect(A, a);
    net.drain();
    assert_eq!(net.story(A, a), "Closed(Disconnected), Released");
    assert_eq!(net.story(B, b), "Closed(PeerDisconnected), Released");
    assert_eq!(net.hosts[B].arrivals.len(), 1);
}

#[test]
fn a_lost_rtu_is_repaired_by_the_listeners_timer() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, 1);
    net.establish(a);
    net.wait(secs(5));
    assert_eq!(net.wire.ladder(), "A:RTU(lost) B:REP A:RTU");
    assert_eq!(net.story(B, b), "Requested, Established(RtuReceived)");
}

#[test]
fn a_notice_from_the_queue_pair_stands_in_for_the_rtu() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.call(B, |cm, now| cm.notify_established(now, b));
    assert_eq!(net.state(B, b), Some(State::ReqReceived));
    net.accept(b);
    net.wire.lose(Kind::Rtu, 1);
    net.establish(a);
    net.call(B, |cm, now| cm.notify_established(now, b));
    net.call(B, |cm, now| cm.notify_established(now, b));
    net.run_out();
    assert_eq!(net.wire.ladder(), "B:REP A:RTU(lost)");
    assert_repeat(&mut net, Kind::Rtu, "");
    assert_eq!(net.story(B, b), "Requested, Established(QpNotice)");
}

#[test]
fn a_req_after_a_close_is_no_new_request_for_as_long_as_its_sender_could_repeat_it() {
    let mut net = Net::roce();
    let (a, _) = net.established();
    net.disconnect(A, a);
    // Linux's last repeat leaves 15 × 4608 ms after the first.
    net.wait(secs(87));
    assert_eq!(net.hosts[B].cm.tables().connections, 0);
    assert_repeat(&mut net, Kind::Req, "B:REJ10");
    net.wait(secs(1));
    assert!(net.hosts[B].cm.tables().is_empty());
}

#[test]
fn lost_rejects_are_repeated_up_to_the_last_retry() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wire.lose(Kind::Rej, 15);
    net.reject(B, b, b"busy");
    net.drain();
    assert_eq!(net.hosts[A].rejection(a).private_data.trimmed(), b"busy");
    assert_eq!(net.hosts[B].arrivals.len(), 1);
    assert_eq!(net.counters(B).cm_rx_duplicates[Kind::Req], 15);
    assert_eq!(net.counters(B).cm_tx_retries[Kind::Rej], 15);
}

#[test]
fn the_memory_outlasts_retries_that_our_mra_stretched() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wait(secs(600));
    net.wire.lose(Kind::Rej, 3);
    net.reject(B, b, b"");
    net.drain();
    assert_eq!((net.reason(a), net.hosts[B].arrivals.len()), (RejReason::CONSUMER, 1));
}

#[test]
fn an_rtu_shortens_the_stretched_memory_again_and_a_notice_does_not() {
    for by_rtu in [true, false] {
        let mut net = Net::roce();
        let (a, b) = net.requested();
        net.replay(Kind::Req);
        net.accept(b);
        match by_rtu {
            true => net.establish(a),
            false => net.call(B, |cm, now| cm.notify_established(now, b)),
        }
        net.disconnect(B, b);
        net.wait(secs(200));
        assert_eq!(net.hosts[B].cm.tables().remembered, usize::from(!by_rtu));
    }
}

#[test]
fn a_peer_that_reuses_an_id_for_another_request_is_served() {
    let mut net = Net::roce();
    let (_, b) = net.requested();
    net.reject(B, b, b"");
    net.replay_as(|req: &mut Req| req.set_starting_psn(Psn::from_low_bits(1)));
    assert_eq!(net.hosts[B].arrivals.len(), 2);
}

#[test]
fn the_same_id_and_qpn_on_another_adapter_are_neither_duplicate_nor_stale() {
    let mut net = Net::roce();
    let (_, b) = net.established();
    net.replay_as(|req: &mut Req| req.set_local_ca_guid(Guid(7)));
    assert_eq!((net.hosts[B].arrivals.len(), net.state(B, b)), (2, Some(State::Established)));
}

#[test]
fn a_client_that_lost_power_gets_rej_10_once_and_then_connects() {
    let mut net = Net::roce();
    let a = net.connect_with(|connect| connect.offer = offer(0x11));
    let old = net.complete(a);
    net.hosts[A].restart(99, |_| {});
    net.wire.lose(Kind::Dreq, 1);

    let refused = net.connect_with(|connect| connect.offer = offer(0x11));
    assert_eq!(net.wire.ladder(), "A:REQ B:REJ10 B:DREQ(lost)");
    assert_eq!(net.story(A, refused), "Closed(Rejected 10), Released");
    assert_eq!(net.story(B, old), "Closed(Stale)");
    assert_eq!(net.counters(B).cm_rx_duplicates.total(), 0);

    // It need not wait for the old connection to finish closing.
    let a = net.connect_with(|connect| connect.offer = offer(0x11));
    let new = net.complete(a);
    net.run_out();
    assert_eq!(net.wire.ladder(), "B:DREQ A:DREP");
    assert_eq!(net.story(B, old), "Released");
    // The old one's end has not taken the new one's place in the index with it.
    net.connect_with(|connect| connect.offer = offer(0x11));
    assert_eq!(net.story(B, new), "Closed(Stale)");
    net.drain();
}

#[test]
fn a_stale_request_that_was_still_undecided_is_rejected_as_stale() {
    let mut net = Net::roce();
    let [first, second] = [(); 2].map(|()| net.connect_with(|connect| connect.offer = offer(1)));
    assert_eq!(net.wire.ladder(), "A:REQ A:REQ B:REJ10 B:REJ10");
    assert_eq!([first, second].map(|id| net.reason(id)), [RejReason::STALE_CONNECTION; 2]);
    assert_eq!(net.story(B, net.hosts[B].newest()), "Requested, Closed(Stale), Released");
    net.drain();
}

#[test]
fn a_stale_request_does_not_hurry_a_drep_past_the_user() {
    let mut net = Net::roce();
    let a = net.connect_with(|connect| connect.offer = offer(1));
    let b = net.complete(a);
    net.disconnect(A, a);
    net.connect_with(|connect| connect.offer = offer(1));
    assert_eq!(net.wire.ladder(), "A:DREQ A:REQ B:REJ10");
    assert_eq!(net.state(B, b), Some(State::DreqReceived));
    net.drain();
}

#[test]
fn a_stale_rep_closes_the_old_connection_and_the_request_is_made_again() {
    for (mut net, wait) in [(Net::roce(), 0), (Net::fixed_roce(), 4608)] {
        let (old, _) = net.established();
        let same = Offer::new(net.attributes(A, old).rtr.dest_qpn);
        net.hosts[B].restart(99, |_| {});
        net.listen(B, service(B), 1);
        let (a, first) = net.requested();
        net.call(B, |cm, now| cm.accept(now, first, &same)).unwrap();
        assert_eq!(net.wire.last::<Rej>().message_rejected(), Subject::REP);
        net.wait(ms(wait));
        assert!(net.wire.ladder().starts_with("B:REP A:REJ10 A:DREQ"));
        assert!(net.story(A, old).starts_with("Closed(Stale)"));
        assert!(net.story(B, first).starts_with("Requested, Closed(Rejected 10)"));

        // A second copy of the REP must not open a connection to an ID that has gone.
        assert_repeat(&mut net, Kind::Rep, "A:REJ10");
        let second = net.hosts[B].newest();
        net.call(B, |cm, now| cm.accept(now, second, &same)).unwrap();
        net.establish(a);
        assert_eq!(net.story(B, second), "Requested, Established(RtuReceived)");
    }
}

#[test]
fn a_requester_that_outlasts_the_reps_tries_gets_another_chance() {
    let mut net = Net::fixed_roce();
    net.wire.lose(Kind::Rep, ALL);
    let (a, first) = net.replied();
    net.wire.lose(Kind::Req, ALL);
    net.wait(secs(69));
    net.wire.heal();
    net.wait(secs(1));
    assert_eq!(net.story(B, first), "Requested, Closed(TimedOut REP), Released");
    net.complete(a);
}

#[test]
fn a_rep_that_gets_through_only_late_leaves_a_slow_requester_all_its_time() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Rep, ALL);
    let (a, _) = net.replied();
    net.wait(secs(62));
    net.wire.heal();
    net.wait(secs(30));
    net.establish(a);
    assert_eq!((net.hosts[B].arrivals.len(), net.hosts[B].established()), (1, 1));
}

#[test]
fn a_lost_refusal_does_not_bind_a_listener_that_has_come_since() {
    for was_listening in [true, false] {
        let mut net = Net::idle(roce_ports, |config| config.timers = TimerProfile::Linux);
        let old = was_listening.then(|| net.listen(B, service(B), 1));
        net.wire.lose(Kind::Rej, 1);
        let a = net.connect();
        if let Some(old) = old {
            net.abandon(B, net.hosts[B].newest());
            net.hosts[B].cm.unlisten(old);
        }
        net.listen(B, service(B), 1);
        net.wait(secs(5));
        net.complete(a);
    }
}

#[test]
fn a_qpn_is_free_again_in_timewait() {
    let mut net = Net::roce();
    let a = net.connect_with(|connect| connect.offer = offer(1));
    let b = net.complete(a);
    net.disconnect(A, a);
    net.disconnect(B, b);
    assert_eq!(net.state(B, b), Some(State::Timewait));
    let a = net.connect_with(|connect| connect.offer = offer(1));
    net.complete(a);
}

#[test]
fn a_rep_with_an_id_that_another_connection_has_is_dropped() {
    let mut net = Net::roce();
    let (old, taken) = net.established();
    let (a, b) = net.requested();
    net.wire.edit(move |rep: &mut Rep| rep.set_local_comm_id(taken));
    net.accept(b);
    assert_eq!([old, a].map(|id| net.state(A, id).unwrap()), [State::Established, State::ReqSent]);
    assert_eq!(net.counters(A).drops[DropReason::WrongState], 1);
}

#[test]
fn a_successor_knows_the_late_req_of_a_closing_connection() {
    for (closers, answer) in [(&[A][..], ""), (&[A, B], "B:REJ10")] {
        let mut net = Net::roce();
        let ids: [CommId; 2] = net.established().into();
        closers.iter().for_each(|&host| net.disconnect(host, ids[host]));
        let saved = net.hosts[B].cm.save(net.now, ids[B]).unwrap();
        net.hosts[B].restart(9, |_| {});
        net.listen(B, service(B), 1);
        net.call(B, |cm, now| cm.restore(now, saved));
        assert_repeat(&mut net, Kind::Req, answer);
        net.wait(secs(60));
        assert_eq!(net.state(B, ids[B]), None);
        assert_repeat(&mut net, Kind::Req, "B:REJ10");
        net.drain();
    }
}
