//! Each limit, and what happens beyond it.

use crate::harness::*;

/// `call` must refuse one byte more than `limit` without any effect, and then take `limit`.
#[track_caller]
fn assert_holds<T: std::fmt::Debug>(
    net: &mut Net,
    (host, message, limit): (usize, Kind, usize),
    call: impl Fn(&mut Cm, Instant, &[u8]) -> Result<T, Error>,
) -> T {
    net.wire.ladder();
    let tables = net.hosts[host].cm.tables();
    let error = net.call(host, |cm, now| call(cm, now, &vec![0xee; limit + 1])).unwrap_err();
    assert_eq!(error, Error::PrivateDataTooLong { message, given: limit + 1, limit });
    assert_eq!((net.hosts[host].cm.tables(), net.wire.ladder().as_str()), (tables, ""));
    let result = net.call(host, |cm, now| call(cm, now, &vec![0xee; limit])).unwrap();
    assert!(net.wire.last_packet(message).mad.data.ends_with(&vec![0xee; limit]));
    result
}

#[test]
fn private_data_fills_each_message_to_its_last_byte() {
    let net = &mut Net::infiniband();
    let (_, route) = net.target(A, B);
    let connect = |service, qpn| {
        move |cm: &mut Cm, now, data: &[u8]| {
            cm.connect(now, service, &route, &offer(qpn).private_data(data).into())
        }
    };
    assert_holds(net, (A, Kind::Req, 56), connect(tcp("[fd00::2]:1"), 1));
    let a = assert_holds(net, (A, Kind::Req, 92), connect(BY_ID, 2));
    let b = net.hosts[B].newest();
    assert_holds(net, (B, Kind::Rep, 196), |cm, now, data| {
        cm.accept(now, b, &offer(3).private_data(data))
    });
    assert_holds(net, (A, Kind::Rtu, 224), |cm, now, data| cm.establish(now, a, data));
    let other = infiniband_path(A, B, 2);
    assert_holds(net, (A, Kind::Lap, 168), |cm, now, data| cm.load_path(now, a, &other, data));
    assert_holds(net, (B, Kind::Apr, 148), |cm, _, data| {
        cm.answer_path(b, AprStatus::SUCCESS, data)
    });
    assert_holds(net, (A, Kind::Dreq, 220), |cm, now, data| cm.disconnect(now, a, data, None));

    let (_, b) = net.requested();
    assert_holds(net, (B, Kind::Rej, 148), |cm, now, data| {
        cm.reject(now, b, RejReason::CONSUMER, data)
    });

    net.hosts[B].cm.listen(BY_ID, Serves::Lookups, 1).unwrap();
    for (service, limit) in [(tcp("[fd00::2]:1"), 180), (BY_ID, 216)] {
        assert_holds(net, (A, Kind::SidrReq, limit), |cm, now, data| {
            let mut lookup = Lookup::default();
            lookup.private_data = data.into();
            assert_eq!(lookup.check(service).is_ok(), data.len() <= limit);
            cm.lookup(now, service, &route, &lookup)
        });
    }
    let b = net.hosts[B].newest();
    assert_holds(net, (B, Kind::SidrRep, 136), |cm, now, data| cm.refuse_lookup(now, b, data));
    net.drain();
}

#[test]
fn the_error_for_57_bytes_states_the_limit_of_56() {
    let connect = Connect::new(offer(1).private_data([1; 57]));
    assert_eq!(connect.check(BY_ID), Ok(()));
    let message = connect.check(service(B)).unwrap_err().to_string();
    assert!(message.starts_with("57 bytes of private data do not fit this REQ, whose limit is 56"));
}

#[test]
fn a_full_table_refuses_calls_and_rejects_requests_until_timewait_is_over() {
    let mut net = Net::roce_with(|config| config.max_connections = 1);
    let (a, b) = net.established();
    net.disconnect(A, a);
    net.disconnect(B, b);
    assert_eq!(net.try_connect(A, net.target(A, B), |_| {}), Err(Error::TooManyConnections(1)));
    let c = net.try_connect(C, net.target(C, B), |_| {}).unwrap();
    assert_eq!(net.story(C, c), "Closed(Rejected 3), Released");
    net.wait(secs(1));
    net.established();
}

#[test]
fn a_full_memory_forgets_what_is_closest_to_its_expiry() {
    let mut net = Net::roce_with(|config| config.max_remembered = 2);
    for retries in [15, 1, 15] {
        net.connect_with(|connect| connect.timing.retries = retries);
        net.reject(B, net.hosts[B].newest(), b"");
    }
    assert_eq!(net.hosts[B].cm.tables().remembered, 2);
    net.wire.ladder();
    let reqs: Vec<Packet> = net.wire.all(Kind::Req).copied().collect();
    let answers = reqs.iter().map(|req| {
        net.inject(req, req.mad);
        net.wire.ladder()
    });
    assert_eq!(answers.collect::<Vec<_>>(), ["B:REJ28", "", "B:REJ28"]);
}

fn window_of(window: usize) -> Net {
    Net::fixed_roce_with(|config| config.window = window)
}

#[test]
fn each_peer_has_its_own_window_and_any_answer_moves_it_on() {
    let mut net = window_of(2);
    let ids = [(); 6].map(|()| net.connect());
    net.try_connect(A, net.target(A, C), |_| {}).unwrap();
    assert_eq!(net.wire.ladder(), "A:REQ A:REQ A:REQ C:REJ8");
    net.accept(net.hosts[B].arrivals[0]);
    net.reject(B, net.hosts[B].arrivals[1], b"");
    net.replay(Kind::Req);
    assert_eq!(net.wire.ladder(), "B:REP A:REQ B:REJ28 A:REQ B:MRA A:REQ");
    let to_b = net.wire.all(Kind::Req).filter(|req| req.arrival.unwrap().0 == B);
    assert!(to_b.map(|req| req.mad.body::<Req>().local_comm_id()).eq(ids[..5].iter().copied()));
    net.drain();
}

#[test]
fn an_unanswered_request_holds_its_place_for_half_a_second() {
    let mut net = window_of(1);
    (0..3).for_each(|_| _ = net.connect());
    net.wait(secs(2));
    assert_eq!(net.wire.gaps(Kind::Req), [ms(500); 2]);
}

#[test]
fn a_request_that_ends_before_its_turn_is_never_heard_of() {
    let mut net = window_of(1);
    net.requested();
    let abandoned = net.connect();
    let late = net.connect_with(|connect| connect.timing.deadline = Some(ms(500)));
    net.abandon(A, abandoned);
    net.wait(secs(2));
    assert_eq!(net.wire.ladder(), "");
    assert_eq!(net.story(A, abandoned), "Closed(Local), Released");
    assert_eq!((net.hosts[A].silence(late).tries, net.hosts[A].closed_at(late)), (0, ms(500)));
    net.drain();
}

#[test]
fn a_dreq_leaves_once_even_if_its_deadline_comes_before_its_turn() {
    for deadline in [ms(0), ms(100)] {
        let mut net = window_of(1);
        let (a, b) = net.established();
        net.requested();
        net.call(A, |cm, now| cm.disconnect(now, a, &[], Some(deadline))).unwrap();
        net.drain();
        assert_eq!((net.hosts[A].silence(a).tries, net.hosts[A].closed_at(a)), (1, deadline));
        assert_eq!(net.story(B, b), "Closed(PeerDisconnected), Released");
    }
}

#[test]
fn a_connection_that_queues_again_goes_to_the_end_of_the_queue() {
    let mut net = window_of(1);
    let (a, _) = net.established();
    net.requested();
    net.connect();
    let other = roce_path_by(A, B, 3);
    net.call(A, |cm, now| cm.load_path(now, a, &other, &[])).unwrap();
    net.connect();
    net.disconnect(A, a);
    net.wait(ms(1500));
    assert_eq!(net.wire.ladder(), "A:REQ A:REQ A:DREQ");
    net.drain();
}
