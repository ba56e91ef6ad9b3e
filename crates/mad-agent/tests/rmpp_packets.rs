//! RMPP packet by packet: what Linux needs, bad input, and the limits.

mod common;

use common::*;
use mad_agent::*;
use mad_wire::rmpp::{RmppHeader, RmppStatus, RmppType};
use mad_wire::{Class, Gid, Mad, Method};

const SA: Class = Class::SUBNET_ADMIN;

fn with(mut mad: Mad, method: u8, rmpp: RmppHeader) -> Mad {
    mad.header.set_method(Method(method));
    *mad.rmpp_header_mut() = rmpp;
    mad
}

fn set(rmpp: RmppHeader) -> Mad {
    with(mad(SA, Method::SET), 0x02, rmpp)
}

fn server(change: impl FnOnce(&mut Limits)) -> Dispatcher {
    let mut server = limited(change);
    server.register(PORT, Registration::new(SA, 1).method(Method::SET)).unwrap();
    server
}

/// The last packet that `mad` draws.
fn feed(dispatcher: &mut Dispatcher, from: Address, mad: Mad) -> Option<RmppHeader> {
    dispatcher.handle_mad(START, &from, &mad);
    sent(dispatcher).last().map(|transmit| *transmit.mad.rmpp_header())
}

/// A client with a Set of three segments, and the first of them.
fn client() -> (Dispatcher, Mad) {
    let (mut client, head) = (Dispatcher::new(0), mad(SA, Method::SET));
    client.request_with_body(START, PEER, head, vec![7; 450], Patience::default()).unwrap();
    let [first] = sent(&mut client)[..] else { panic!() };
    (client, first.mad)
}

#[test]
fn lengths_count_the_class_header_and_a_send_waits_for_the_response() {
    let (mut client, first) = client();
    assert_eq!(first.data[..12], [1, 1, 0xfb, 0, 0, 0, 0, 1, 0, 0, 0x01, 0xfe]);
    client.handle_mad(START, &PEER, &with(first, 0x82, RmppHeader::ack(1, 65)));
    client.handle_mad(START, &PEER, &with(first, 0x82, RmppHeader::ack(3, 65)));
    let rest = sent(&mut client);
    let (turn, data) = (RmppHeader::ack(0, 1), RmppHeader::data);
    let headers: Vec<_> = rest.iter().map(|transmit| *transmit.mad.rmpp_header()).collect();
    assert_eq!(headers, [data(2, false, 0), turn, data(3, true, 70), turn]);
    assert!(rest.iter().all(|transmit| transmit.response_timeout.is_some()));

    // The kernel's notices for those waits are no reason to begin again.
    client.handle_undelivered(START, PORT, &first.header);
    assert_eq!(feed(&mut client, PEER, with(first, 0x81, RmppHeader::new())), None);
    assert!(matches!(events(&mut client)[..], [Event::Response { body: Body::Single, .. }]));
    assert_eq!(client.poll_timeout(), None);
}

#[test]
fn bad_segments_get_the_abort_that_names_their_fault() {
    let (data, open) = (RmppHeader::data, RmppHeader::data(1, false, 0));
    let cases = [
        (vec![*open.clone().set_version(2)], 125),
        (vec![*open.clone().set_version(0)], 125),
        (vec![*open.clone().set_packet_type(RmppType(5))], 121),
        (vec![*open.clone().set_status(RmppStatus(1))], 124),
        (vec![*open.clone().set_first(false)], 120),
        (vec![open, *data(2, false, 0).set_first(true)], 120),
        (vec![open, data(0, false, 0)], 120),
        (vec![data(1, true, 221)], 119),
        (vec![data(1, true, 19)], 119),
        (vec![data(1, false, 100)], 119),
        (vec![data(1, false, 300), data(2, true, 81)], 119),
        (vec![data(1, false, 300), data(2, false, 0)], 119),
        (vec![open, data(4, false, 0), data(3, true, 30)], 119),
        (vec![open, data(3, true, 30), data(4, false, 0)], 119),
        (vec![open, *RmppHeader::stop().set_status(RmppStatus(0))], 124),
        (vec![open, RmppHeader::abort(RmppStatus(1))], 124),
    ];
    for (packets, status) in cases {
        let mut server = server(|_| ());
        let replies: Vec<_> = packets.iter().map(|&p| feed(&mut server, PEER, set(p))).collect();
        let abort = RmppHeader::abort(RmppStatus(status));
        assert_eq!(replies.last(), Some(&Some(abort)), "{packets:?}");
        assert_eq!((server.poll_event(), server.poll_timeout()), (None, None));
    }
}

#[test]
fn bad_acks_stop_and_abort_end_a_request() {
    let cases = [
        (RmppHeader::ack(2, 65), 123, true),
        (RmppHeader::ack(1, 0), 122, true),
        (RmppHeader::stop(), 1, false),
        (RmppHeader::abort(RmppStatus::TOO_LONG), 118, false),
    ];
    for (packet, status, is_fault) in cases {
        let ((mut client, first), status) = (client(), RmppStatus(status));
        let reply = feed(&mut client, PEER, with(first, 0x82, packet));
        assert_eq!(reply, is_fault.then(|| RmppHeader::abort(status)));
        let cause = if is_fault { Failure::Protocol(status) } else { Failure::PeerAborted(status) };
        assert_eq!((failure(&mut client), client.poll_timeout()), (cause, None));
    }
}

#[test]
fn a_silent_or_slow_peer_is_given_up() {
    let (mut client, first) = client();
    feed(&mut client, PEER, with(first, 0x82, RmppHeader::ack(1, 65)));
    assert_eq!(run_out(&mut client), ms(10_000));
    assert_eq!(failure(&mut client), Failure::Stalled(ms(10_000)));
    let abort = sent(&mut client).pop().unwrap().mad;
    assert_eq!(*abort.rmpp_header(), RmppHeader::abort(RmppStatus::TOO_MANY_RETRIES));

    let mut server = server(|limits| limits.transfer_time = ms(500));
    feed(&mut server, PEER, set(RmppHeader::data(1, false, 0)));
    assert_eq!(run_out(&mut server), ms(500));
    assert_eq!(sent(&mut server)[0].mad, with(set(RmppHeader::new()), 0x82, too_long()));
}

fn too_long() -> RmppHeader {
    RmppHeader::abort(RmppStatus::TOO_LONG)
}

#[test]
fn past_a_limit_a_peer_is_told_to_stop() {
    let (open, stop) = (set(RmppHeader::data(1, false, 0)), Some(RmppHeader::stop()));
    assert_eq!(feed(&mut server(|_| ()), PEER, set(RmppHeader::data(1, false, 1 << 31))), stop);
    for mut server in [server(|l| l.body_size = 500), server(|l| l.memory = 500)] {
        // The second round shows that the memory came back.
        for _ in 0..2 {
            assert_eq!(feed(&mut server, PEER, open), Some(RmppHeader::ack(1, 65)));
            assert_eq!(feed(&mut server, PEER, set(RmppHeader::data(2, false, 0))), None);
            assert_eq!(feed(&mut server, PEER, set(RmppHeader::data(3, false, 0))), stop);
        }
    }
    let mut server = server(|limits| limits.transfers = 8);
    let mut taken = |peer| {
        let mut first = open;
        let tids = (0..5).map(|tid| {
            first.header.set_tid_high(tid);
            first
        });
        tids.filter(|&first| feed(&mut server, lid(peer), first) != stop).count()
    };
    assert_eq!([1, 2, 3, 4, 5].map(&mut taken), [2, 2, 2, 2, 0]);
}

#[test]
fn a_duplicate_is_acknowledged_and_not_delivered_for_20_seconds() {
    let (mut server, whole) = (server(|_| ()), set(RmppHeader::data(1, true, 23)));
    for _ in 0..2 {
        (0..3)
            .for_each(|_| assert_eq!(feed(&mut server, PEER, whole), Some(RmppHeader::ack(1, 65))));
        let [Event::Request { body, .. }] = &events(&mut server)[..] else { panic!() };
        assert_eq!((body, run_out(&mut server)), (&Body::Reassembled(vec![0; 3]), ms(20_000)));
    }
}

#[test]
fn a_table_from_ibsim_is_marked_as_cut_short() {
    let mut client = Dispatcher::new(0);
    ask(&mut client, PEER, mad(SA, Method::GET_TABLE));
    let table = with(sent(&mut client)[0].mad, 0x92, *RmppHeader::new().set_active(true));
    assert_eq!(feed(&mut client, PEER, table), None);
    let [Event::Response { mad, body, .. }] = &events(&mut client)[..] else { panic!() };
    assert_eq!((body, body.complete(mad)), (&Body::CutShort, None));
}

#[test]
fn a_server_of_set_claims_get_for_its_acks_and_refuses_real_ones() {
    let sets = |class| Registration::new(class, 1).method(Method::SET).with_acks().methods;
    assert_eq!((sets(SA), sets(Class::PERFORMANCE)), (0b110, 0b100));
    let mut server = server(|_| ());
    server.handle_mad(START, &PEER, &mad(SA, Method::GET));
    assert_eq!(sent(&mut server)[0].mad.as_bytes()[3..6], [0x81, 0x00, 0x0c]);
}

#[test]
fn over_ipv4_a_response_uses_rmpp_and_a_timeout_names_the_cause() {
    let gid = Gid::from(std::net::IpAddr::from([192, 0, 2, 1]));
    let peer = Address::global(PORT, GidEntry::new(0, gid, GidKind::RoceV2, 1), gid);
    let (mut dispatcher, get) = (Dispatcher::new(0), mad(SA, Method::GET));
    dispatcher.respond(START, peer, &get, get).unwrap();
    assert_eq!(*sent(&mut dispatcher)[0].mad.rmpp_header(), RmppHeader::data(1, true, 220));
    ask(&mut dispatcher, peer, get);
    run_out(&mut dispatcher);
    assert!(failure(&mut dispatcher).to_string().ends_with("use the peer's IPv6 address"));
}

#[test]
fn a_stall_over_ipv4_names_the_cause() {
    let gid = Gid::from(std::net::IpAddr::from([192, 0, 2, 1]));
    let peer = Address::global(PORT, GidEntry::new(0, gid, GidKind::RoceV2, 1), gid);
    let (mut server, get) = (Dispatcher::new(0), mad(SA, Method::GET));
    server.respond_with_body(START, peer, &get, get, vec![7; 450]).unwrap();
    run_out(&mut server);
    assert_eq!(failure(&mut server), Failure::StalledOverIpv4(ms(10_000)));
}

#[test]
fn a_timeout_repeats_the_gaps_and_not_the_window() {
    let (mut client, head) = (Dispatcher::new(0), mad(SA, Method::SET));
    client.request_with_body(START, PEER, head, vec![7; 100_000], Patience::default()).unwrap();
    let first = sent(&mut client)[0].mad;
    let numbers = |client: &mut Dispatcher| -> Vec<u32> {
        sent(client).iter().map(|transmit| transmit.mad.rmpp_header().segment_number()).collect()
    };
    let ack = |client: &mut Dispatcher, now, number, window_last| {
        client.handle_mad(now, &PEER, &with(first, 0x82, RmppHeader::ack(number, window_last)));
        numbers(client)
    };
    assert_eq!(ack(&mut client, START, 1, 65), Vec::from_iter(2..=65));

    // Segments 10 and 30 to 34 are lost, and the peer answers as Linux does.
    let now = client.poll_timeout().unwrap();
    client.handle_timeout(now);
    assert_eq!(numbers(&mut client), [2, 1]);
    assert_eq!(ack(&mut client, now, 9, 65), [10, 9]);
    assert_eq!(ack(&mut client, now, 9, 65), []);
    assert_eq!(ack(&mut client, now, 29, 65), [30, 29]);
    assert_eq!(ack(&mut client, now, 30, 65), [31, 32, 30]);
    assert_eq!(ack(&mut client, now, 32, 65), [33, 34, 35, 36, 32]);
    assert_eq!(ack(&mut client, now, 65, 129), Vec::from_iter(66..=129));
}
