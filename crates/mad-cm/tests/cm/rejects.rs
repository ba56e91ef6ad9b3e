//! Each way in which a connection can end before it is established.

use crate::harness::*;

#[test]
fn the_listener_rejects() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.call(B, |cm, now| cm.reject(now, b, RejReason(0x7777), b"why")).unwrap();
    assert_eq!(net.story(A, a), "Closed(Rejected 30583), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(Local), Released");
    let data = &net.hosts[A].rejection(a).private_data;
    assert_eq!((data.trimmed(), data.len()), (&b"why"[..], 148));
    net.drain();
}

#[test]
fn the_requester_rejects_the_reply() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.reject(A, a, b"");
    net.drain();
    assert_eq!(net.story(A, a), "Replied, Closed(Local), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(Rejected 28), Released");
    assert_eq!((net.hosts[A].released_at(a), net.hosts[B].released_at(b)), (exp(17), exp(17)));
}

#[test]
fn a_lost_reject_of_the_reply_is_repeated() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rej, 15);
    net.reject(A, a, b"no");
    net.drain();
    assert_eq!(net.hosts[B].rejection(b).private_data.trimmed(), b"no");
}

#[test]
fn the_listener_thinks_again_after_accepting() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, 1);
    net.call(A, |cm, now| cm.establish(now, a, b"for the RTU alone")).unwrap();
    net.abandon(B, b);
    assert_eq!(net.wire.last::<Rej>().message_rejected(), Subject::OTHER);
    assert_eq!(net.story(A, a), "Replied, Established(RtuSent), Closed(Rejected 28)");
    assert_eq!(net.story(B, b), "Requested, Closed(Local)");

    let qpn = net.wire.last::<Req>().local_qpn();
    let dreq = Dreq::new().set_local_comm_id(b).set_remote_comm_id(a).set_remote_qpn(qpn).to_mad();
    net.inject(&net.wire.last_packet(Kind::Rep), dreq);
    assert_eq!(net.wire.last::<Drep>().private_data(), [0; 224]);
    net.drain();
}

#[test]
fn a_requester_that_missed_the_rep_still_learns_of_the_reject() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Rep, 1);
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rej, 1);
    net.reject(B, b, b"");
    net.drain();
    assert_eq!(net.wire.ladder(), "B:REJ28(lost) A:REQ B:REJ28");
    assert_eq!(net.story(A, a), "Closed(Rejected 28), Released");
}

#[test]
fn the_requester_cancels() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.abandon(A, a);
    assert_eq!(net.story(A, a), "Closed(Local), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(Rejected 4), Released");
    assert_eq!(net.hosts[B].end(b).to_string(), "rejected by the peer: timeout (4)");
    assert_eq!(net.call(B, |cm, now| cm.accept(now, b, &offer(1))), Err(Error::Ended));
    net.reject(B, b, b"");
    assert_eq!(net.wire.ladder(), "A:REJ4");
    net.drain();
}

#[test]
fn a_reject_crosses_a_cancel() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wire.delay(Kind::Rej, 2, ms(1));
    net.abandon(A, a);
    net.reject(B, b, b"");
    net.drain();
    assert_eq!(net.wire.ladder(), "A:REJ4 B:REJ28");
    assert_eq!(net.story(A, a), "Closed(Local), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(Local), Released");
}

#[test]
fn a_rep_after_a_lost_cancel_gets_the_cancel_again() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wire.lose(Kind::Rej, 1);
    net.abandon(A, a);
    net.accept(b);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:REJ4(lost) B:REP A:REJ4");
    assert_eq!(net.story(A, a), "Closed(Local), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(Rejected 4), Released");
}

#[test]
fn a_rep_after_the_last_retry_gets_a_rej() {
    let mut net = Net::roce();
    let a = net.connect_with(|connect| connect.timing.retries = 0);
    net.wait(ms(5500));
    assert_eq!(net.story(A, a), "Closed(TimedOut REQ), Released");
    net.accept(net.hosts[B].newest());
    assert_eq!(net.wire.ladder(), "A:REQ B:REP A:REJ4");
    net.drain();
}

#[test]
fn a_cancel_that_overtakes_its_req_keeps_it_from_the_listener() {
    let mut net = Net::roce();
    net.wire.delay(Kind::Req, 1, ms(100));
    let a = net.connect();
    net.abandon(A, a);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:REQ A:REJ4 B:REJ10");
    assert!(net.hosts[B].arrivals.is_empty());
}

#[test]
fn a_rej_that_overtakes_its_rep_ends_the_request() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wire.delay(Kind::Rep, 1, ms(100));
    net.accept(b);
    net.abandon(B, b);
    net.drain();
    assert_eq!(net.story(A, a), "Closed(Rejected 28), Released");
}

#[test]
fn a_cancel_is_matched_by_guid_and_id_alone() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wire.lose(Kind::Rej, 1);
    net.abandon(A, a);
    net.replay_as(|rej: &mut Rej| rej.set_ari([1; 72]).set_remote_comm_id(b));
    assert_eq!(net.state(B, b), Some(State::ReqReceived));
    net.replay_as(|rej: &mut Rej| {
        rej.set_remote_comm_id(CommId(5)).set_message_rejected(Subject::REQ)
    });
    assert_eq!(net.state(B, b), None);
}

#[test]
fn a_rej_of_a_req_is_matched_by_our_id_alone() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    // Linux's REJ 8 and 10 hand back the REQ's second word here.
    net.wire.edit(|rej: &mut Rej| {
        rej.set_local_comm_id(CommId(0x15b3)).set_ari([7; 72]).set_ari_length(16)
    });
    net.reject(B, b, b"");
    assert_eq!(*net.hosts[A].rejection(a).info, [7; 16]);
}

#[test]
fn a_late_rej_of_the_req_does_not_end_a_connection() {
    let mut net = Net::roce();
    let (a, _) = net.established();
    let rej = Rej::new().set_remote_comm_id(a).set_reason(RejReason::STALE_CONNECTION).to_mad();
    net.inject(&net.wire.last_packet(Kind::Rep), rej);
    assert_eq!(net.state(A, a), Some(State::Established));
}

#[test]
fn a_req_that_cannot_be_granted_gets_its_reason() {
    type Change = fn(&mut Req) -> &mut Req;
    let cases: [(Change, u16); 8] = [
        (|req| req.set_service_id(ServiceId(1)), 8),
        (|req| req.set_service_id(ServiceId(1)).set_pkey(PKey(0x8009)), 8),
        (|req| req.set_transport_type(TransportType::RD), 9),
        (|req| req.set_transport_type(TransportType::EXTENDED), 9),
        (|req| req.set_pkey(PKey(0x8009)), 12),
        (|req| req.set_primary_path(*req.primary_path().set_remote_gid(Gid([9; 16]))), 12),
        (|req| req.set_alternate_path(*req.primary_path().set_remote_gid(Gid([9; 16]))), 18),
        (|req| req.set_path_mtu(Mtu(6)), 26),
    ];
    for (change, code) in cases {
        let mut net = Net::infiniband();
        net.wire.edit(change);
        let a = net.connect();
        assert_eq!(net.story(A, a), format!("Closed(Rejected {code}), Released"));
        let first_gid = net.hosts[B].ports[0].gids[0].gid.0;
        let info = if matches!(code, 12 | 18) { &first_gid[..] } else { &[] };
        assert_eq!(*net.hosts[A].rejection(a).info, *info);
        assert!(net.hosts[B].events.is_empty());
        net.drain();
    }
}

#[test]
fn a_call_in_the_wrong_state_says_so_and_sends_nothing() {
    let mut net = Net::roce();
    let wrong = |state| Err(Error::WrongState(state));
    let (a, b) = net.requested();
    assert_eq!(net.call(A, |cm, now| cm.establish(now, a, &[])), wrong(State::ReqSent));
    assert_eq!(net.call(A, |cm, now| cm.disconnect(now, a, &[], None)), wrong(State::ReqSent));
    assert_eq!(net.call(B, |cm, now| cm.establish(now, b, &[])), wrong(State::ReqReceived));
    assert_eq!(net.wire.ladder(), "");
    net.complete(a);
    assert_eq!(net.call(B, |cm, now| cm.accept(now, b, &offer(1))), wrong(State::Established));
    let rejected = net.call(B, |cm, now| cm.reject(now, b, RejReason::CONSUMER, &[]));
    assert_eq!(rejected, wrong(State::Established));
    assert_eq!(net.wire.ladder(), "");
}

#[test]
fn a_rej_does_not_take_the_place_of_the_drep_that_is_owed() {
    let mut net = Net::roce();
    let (a, b) = net.established();
    net.disconnect(A, a);
    let mut rej = Rej::new();
    rej.set_local_comm_id(a).set_remote_comm_id(b).set_message_rejected(Subject::OTHER);
    net.inject(&net.wire.last_packet(Kind::Dreq), rej.set_reason(RejReason::CONSUMER).to_mad());
    assert_eq!(net.state(B, b), Some(State::DreqReceived));
}

#[test]
fn a_cancel_that_crosses_a_reject_leaves_the_memory_of_the_reject() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wire.lose(Kind::Rej, 1);
    net.reject(B, b, b"");
    net.abandon(A, a);
    net.wait(secs(30));
    net.replay(Kind::Req);
    assert_eq!(net.wire.ladder(), "B:REJ28(lost) A:REJ4 B:REJ28");
}
