//! Service ID resolution, in both roles.

use crate::harness::*;

const QP: (Qpn, QKey) = (Qpn::from_low_bits(0x77), QKey(0x0123_4567));

fn udp(text: &str) -> Service {
    Service::Ip(PortSpace::UDP, text.parse().unwrap())
}

fn serving(change: impl FnOnce(&mut Config)) -> Net {
    let mut net = Net::roce_with(change);
    net.hosts[B].cm.listen(udp("10.0.0.2:53"), Serves::Lookups, 2).unwrap();
    net
}

fn ask_for(net: &mut Net, from: usize, service: Service, route: Route) -> CommId {
    let mut lookup = Lookup::default();
    lookup.private_data = b"who".into();
    net.call(from, |cm, now| cm.lookup(now, service, &route, &lookup)).unwrap()
}

fn ask(net: &mut Net) -> CommId {
    ask_for(net, A, udp("10.0.0.2:53"), Route::new(roce_path(A, B)))
}

fn answer(net: &mut Net) -> CommId {
    let b = net.hosts[B].newest();
    net.call(B, |cm, now| cm.answer_lookup(now, b, QP, b"me")).unwrap();
    b
}

#[test]
fn a_lookup_finds_the_queue_pair() {
    let mut net = serving(|_| {});
    let a = ask(&mut net);
    let b = answer(&mut net);
    assert_eq!(net.wire.ladder(), "A:SIDR_REQ B:SIDR_REP");
    assert_eq!(net.story(A, a), "Found, Released");
    assert_eq!(net.story(B, b), "LookupRequested, Closed(Local), Released");

    let (question, found) = (net.hosts[B].question(b), net.hosts[A].found(a));
    assert_eq!((question.private_data.trimmed(), question.private_data.len()), (&b"who"[..], 180));
    assert_eq!(question.ip.unwrap().remote.ip(), ip("10.0.0.1"));
    assert_eq!(question.service_id, ServiceId(0x0111_0035));
    assert_eq!((found.private_data.trimmed(), found.private_data.len()), (&b"me"[..], 136));
    assert_eq!(((found.qpn, found.qkey), found.address.to_string().as_str()), (QP, "10.0.0.2"));
    assert_eq!(net.call(B, |cm, now| cm.refuse_lookup(now, b, &[])), Err(Error::Ended));
    net.drain();
}

#[test]
fn each_refusal_has_linuxs_status() {
    let mut net = serving(|_| {});
    let route = Route::new(roce_path(A, B));
    for (service, status) in [(udp("10.0.0.2:54"), 1), (udp("10.0.1.2:53"), 2), (service(B), 2)] {
        let a = ask_for(&mut net, A, service, route);
        assert_eq!(net.story(A, a), format!("Closed(LookupRefused {status}), Released"));
    }
    let a = net.try_connect(A, (udp("10.0.0.2:53"), route), |_| {}).unwrap();
    assert_eq!(net.reason(a), RejReason::CONSUMER);
    assert!(net.hosts[B].arrivals.is_empty());

    let abandoned = ask(&mut net);
    net.abandon(B, net.hosts[B].newest());
    assert_eq!(net.story(A, abandoned), "Closed(LookupRefused 2), Released");
    let (refused, b) = (ask(&mut net), net.hosts[B].newest());
    net.call(B, |cm, now| cm.refuse_lookup(now, b, b"no")).unwrap();
    let End::LookupRefused(SidrStatus::REJECTED, data) = net.hosts[A].end(refused) else {
        panic!()
    };
    assert_eq!(data.trimmed(), b"no");
    net.drain();
}

#[test]
fn a_repeat_is_ignored_until_the_answer_and_then_gets_it_again() {
    let mut net = serving(|config| config.timers = TimerProfile::Linux);
    let a = ask(&mut net);
    net.wait(secs(5));
    net.wire.lose(Kind::SidrRep, 1);
    answer(&mut net);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:SIDR_REQ A:SIDR_REQ B:SIDR_REP(lost) A:SIDR_REQ B:SIDR_REP");
    assert_eq!(net.hosts[A].found(a).private_data.trimmed(), b"me");
    assert_eq!(net.counters(B).cm_rx_duplicates[Kind::SidrReq], 2);
    assert_eq!(net.counters(B).cm_tx_retries[Kind::SidrRep], 1);
    net.replay(Kind::SidrRep);
    assert_eq!(net.story(A, a), "Found, Released");
}

#[test]
fn the_answer_is_remembered_up_to_the_last_retry_on_a_slow_path() {
    let mut net = serving(|_| {});
    let mut route = Route::new(roce_path(A, B));
    route.path.packet_lifetime = TimeoutExp::saturating(18);
    net.wire.lose(Kind::SidrRep, 15);
    let a = ask_for(&mut net, A, udp("10.0.0.2:53"), route);
    answer(&mut net);
    net.drain();
    assert_eq!((net.story(A, a).as_str(), net.hosts[B].arrivals.len()), ("Found, Released", 1));
}

#[test]
fn a_request_id_that_is_reused_for_another_question_is_no_repeat() {
    let mut net = serving(|_| {});
    ask(&mut net);
    answer(&mut net);
    net.replay_as(|request: &mut SidrReq| {
        let mut data = request.private_data();
        data[40] = 1;
        request.set_private_data(data)
    });
    assert_eq!(net.hosts[B].arrivals.len(), 2);
}

#[test]
fn senders_with_one_request_id_are_told_apart_by_gid_and_by_subnet() {
    let mut net = serving(|_| {});
    let a = ask(&mut net);
    net.wire.edit(move |request: &mut SidrReq| request.set_request_id(a));
    ask_for(&mut net, C, udp("10.0.0.2:53"), Route::new(roce_path(C, B)));
    assert_eq!(net.hosts[B].arrivals.len(), 2);

    let mut net = Net::infiniband();
    net.hosts[B].cm.listen(BY_ID, Serves::Lookups, 2).unwrap();
    ask_for(&mut net, A, BY_ID, Route::new(infiniband_path(A, B, 1)));
    let mut packet = net.wire.last_packet(Kind::SidrReq);
    packet.arrival.as_mut().unwrap().1.port = port_id(B, 2);
    net.inject(&packet, packet.mad);
    assert_eq!(net.hosts[B].arrivals.len(), 2);
}

#[test]
fn a_lookup_that_nobody_decides_ends_on_both_sides() {
    let mut net = serving(|config| config.timers = TimerProfile::Linux);
    let a = ask(&mut net);
    net.drain();
    assert_eq!(net.story(A, a), "Closed(TimedOut SIDR_REQ), Released");
    assert_eq!(net.hosts[A].silence(a).tries, 16);
    assert_eq!(net.story(B, net.hosts[B].newest()), "LookupRequested, Closed(Undecided), Released");
}

#[test]
fn an_abandoned_lookup_is_not_repeated() {
    let mut net = serving(|_| {});
    let a = ask(&mut net);
    net.abandon(A, a);
    net.wait(secs(20));
    answer(&mut net);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:SIDR_REQ B:SIDR_REP");
    assert_eq!(net.story(A, a), "Closed(Local), Released");
}

#[test]
fn a_lookup_that_ended_with_its_port_is_refused_once_the_port_is_back() {
    let mut net = serving(|_| {});
    let (a, port) = (ask(&mut net), net.hosts[B].ports[0].clone());
    net.call(B, |cm, now| cm.remove_port(now, port.id));
    assert_eq!(net.wire.ladder(), "A:SIDR_REQ");
    net.hosts[B].cm.set_port(port);
    net.drain();
    assert_eq!(net.story(A, a), "Closed(LookupRefused 2), Released");
    assert_eq!(net.hosts[B].arrivals.len(), 1);
}

#[test]
fn lookups_obey_the_backlog_and_the_table_limit() {
    let mut net = serving(|_| {});
    (0..3).for_each(|_| _ = ask(&mut net));
    assert_eq!(net.counters(B).drops[DropReason::BacklogFull], 1);
    answer(&mut net);
    net.wait(secs(5));
    assert_eq!(net.hosts[B].arrivals.len(), 3);

    let mut net = serving(|config| config.max_connections = 1);
    ask(&mut net);
    let c = ask_for(&mut net, C, udp("10.0.0.2:53"), Route::new(roce_path(C, B)));
    assert_eq!(net.story(C, c), "Closed(LookupRefused 3), Released");
}
