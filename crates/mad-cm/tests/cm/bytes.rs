//! The bytes that we send, spelt out without the layouts that wrote them.

use std::collections::HashSet;

use crate::harness::*;

/// Hex digits, with any spaces between them, and then zeroes.
fn bytes<const N: usize>(hex: &str) -> [u8; N] {
    let digits: String = hex.split_whitespace().collect();
    assert!(digits.len() <= 2 * N && digits.len().is_multiple_of(2));
    let byte = |index: usize| digits.get(2 * index..2 * index + 2);
    std::array::from_fn(|index| byte(index).map_or(0, |hex| u8::from_str_radix(hex, 16).unwrap()))
}

fn zeroes(count: usize) -> String {
    "00".repeat(count)
}

#[track_caller]
fn assert_last(net: &Net, kind: Kind, attribute: &str, body: &str) {
    let mad = net.wire.last_packet(kind).mad;
    let tid = mad.header.tid_low();
    let header = format!("01 07 02 03 0000 0000 00000000 {tid:08x} {attribute} 0000 00000000");
    assert_eq!(mad.as_bytes()[..24], bytes::<24>(&header));
    assert_eq!(mad.data, bytes(body), "{kind}");
}

#[test]
fn a_connection_by_ipv4_is_what_rdma_cm_sends() {
    let mut net = Net::roce();
    let (service, mut route) = net.target(A, B);
    route.source.set_port(0xc001);
    route.path.traffic_class = 0x68;
    let mut request = offer(0xabcdef).private_data(*b"hi");
    request.starting_psn = Psn::new(0x123456);
    (request.responder_resources, request.initiator_depth, request.rnr_retry_count) = (9, 4, 5);
    let change = |connect: &mut Connect| (connect.offer, connect.retry_count) = (request, 6);
    let a = net.try_connect(A, (service, route), change).unwrap();
    let b = net.hosts[B].newest();
    let (ab, ba) = (format!("{:08x} {:08x}", a.0, b.0), format!("{:08x} {:08x}", b.0, a.0));

    let req = [
        &format!("{:08x} 00 000000", a.0),
        "0000000001061d2f 0002c903000000a0 00000000 00000000", // TCP port 7471, node GUID
        "abcdef 09 000000 04",
        "000000 a1 123456 a6", // timeout 20, RC, flow control; PSN; timeout 20, 6 retries
        "ffff 35 f0",          // P_Key; MTU 1024, 5 RNR retries; 15 CM retries
        "ffff ffff 00000000000000000000ffff0a000001 00000000000000000000ffff0a000002",
        "75d4e0 00 68 40 00 88", // flow label 0xc001 * 31 + 7471; not local; ACK timeout 17
        &zeroes(44),
        "00 40 c001 0000000000000000000000000a000001 0000000000000000000000000a000002 6869",
    ];
    assert_last(&net, Kind::Req, "0010", &req.concat());

    let mut reply = offer(0xfedcba).private_data(*b"ho");
    reply.starting_psn = Psn::new(0x654321);
    (reply.responder_resources, reply.initiator_depth, reply.rnr_retry_count) = (3, 8, 2);
    reply.srq = true;
    net.call(B, |cm, now| cm.accept(now, b, &reply)).unwrap();
    // 0x79 is ACK delay 15 and flow control, and 0x50 is 2 RNR retries and an SRQ.
    let rep = "00000000 fedcba 00 000000 00 654321 00 03 08 79 50 0002c903000000b0 686f";
    assert_last(&net, Kind::Rep, "0013", &format!("{ba} {rep}"));

    net.call(A, |cm, now| cm.establish(now, a, b"\x01")).unwrap();
    assert_last(&net, Kind::Rtu, "0014", &format!("{ab} 01"));
    net.call(A, |cm, now| cm.disconnect(now, a, b"\x02", None)).unwrap();
    assert_last(&net, Kind::Dreq, "0015", &format!("{ab} fedcba 00 02"));
    net.call(B, |cm, now| cm.disconnect(now, b, b"\x03", None)).unwrap();
    assert_last(&net, Kind::Drep, "0016", &format!("{ba} 03"));
}

#[test]
fn the_ip_header_of_ipv6_has_whole_addresses() {
    let mut net = Net::roce();
    let mut route = Route::new(roce_path_by(A, B, 1));
    route.source.set_port(0x8123);
    net.try_connect(A, (tcp("[fd00::2]:7471"), route), |_| {}).unwrap();
    let header = "00 60 8123 fd000000000000000000000000000001 fd000000000000000000000000000002";
    assert_eq!(net.wire.last_packet(Kind::Req).mad.data[140..], bytes::<92>(header));
}

#[test]
fn a_flow_label_is_made_up_only_for_roce_v2_and_only_if_there_is_none() {
    let mut net = Net::roce();
    for (kind, given) in [(GidKind::RoceV2, 0xabcde), (GidKind::RoceV1, 0)] {
        let (service, mut route) = net.target(A, B);
        (route.path.local_gid.kind, route.path.flow_label) = (kind, given);
        net.try_connect(A, (service, route), |_| {}).unwrap();
        assert_eq!(net.wire.last::<Req>().primary_path().flow_label(), given);
    }
}

#[test]
fn rejects_and_the_mra_name_the_ids_that_linux_looks_for() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.reject(B, b, b"no");
    let rej = format!("00000000 {:08x} 00 00 001c {} 6e6f", a.0, zeroes(72));
    assert_last(&net, Kind::Rej, "0012", &rej);

    let (a, b) = net.requested();
    net.replay(Kind::Req);
    assert_last(&net, Kind::Mra, "0011", &format!("{:08x} {:08x} 00 c0", b.0, a.0));
    net.reject(B, b, b"");
    assert_last(&net, Kind::Rej, "0012", &format!("{:08x} {:08x} 00 00 001c", b.0, a.0));

    let (a, b) = net.replied();
    net.replay(Kind::Rep);
    assert_last(&net, Kind::Mra, "0011", &format!("{:08x} {:08x} 40 c0", a.0, b.0));
    net.reject(A, a, b"");
    assert_last(&net, Kind::Rej, "0012", &format!("{:08x} {:08x} 40 00 001c", a.0, b.0));

    let (a, _) = net.requested();
    net.abandon(A, a);
    let cancel = format!("{:08x} 00000000 80 10 0004 0002c903000000a0", a.0);
    assert_last(&net, Kind::Rej, "0012", &cancel);
}

#[test]
fn a_lookup_and_its_answer() {
    let mut net = Net::infiniband();
    net.hosts[B].cm.listen(BY_ID, Serves::Lookups, 1).unwrap();
    let (service, route) = net.target(A, B);
    let mut lookup = Lookup::default();
    lookup.private_data = vec![7];
    let a = net.call(A, |cm, now| cm.lookup(now, service, &route, &lookup)).unwrap();
    assert_last(&net, Kind::SidrReq, "0017", &format!("{:08x} ffff 0000 1122334455667788 07", a.0));

    let (b, qp) = (net.hosts[B].newest(), (Qpn::from_low_bits(0xabcdef), QKey(0x0123_4567)));
    net.call(B, |cm, now| cm.answer_lookup(now, b, qp, &[8])).unwrap();
    let reply = format!("{:08x} 00000000 abcdef 00 1122334455667788 01234567", a.0);
    assert_last(&net, Kind::SidrRep, "0018", &format!("{reply} {} 08", zeroes(72)));
}

#[test]
fn every_send_has_a_fresh_tid_and_no_tid_is_compared() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Req, 3);
    let a = net.connect();
    net.wait(secs(20));
    net.complete(a);
    net.replay(Kind::Rep);
    net.disconnect(A, a);
    net.drain();
    let tids = net.wire.log.iter().map(|packet| (packet.from, packet.mad.header.tid_low()));
    assert_eq!(tids.collect::<HashSet<_>>().len(), net.wire.log.len());
}

#[test]
fn ids_differ_from_run_to_run() {
    let mut net = Net::roce();
    let first = net.connect();
    net.hosts[A].restart(99, |_| {});
    assert_ne!(net.connect(), first);
    assert_eq!(net.hosts[B].arrivals.len(), 2);
}

#[test]
fn beside_the_kernel_only_marked_mads_of_our_class_count() {
    let mut net = Net::roce_with(|config| config.mode = Mode::BESIDE_KERNEL);
    let (a, _) = net.established();
    net.disconnect(A, a);
    net.drain();
    for packet in &net.wire.log {
        assert_eq!(packet.mad.as_bytes()[..8], bytes::<8>("01 0f 02 03 0000 4d01"));
    }

    let req = net.wire.last_packet(Kind::Req);
    net.wire.ladder();
    for (class, mark) in [(0x0f, 0), (0x0f, 0x4d02), (0x0e, 0x4d01), (0x07, 0)] {
        let mut mad = req.mad;
        mad.header.set_class(Class(class)).set_class_specific(mark);
        net.inject(&req, mad);
    }
    assert_eq!(net.counters(B).drops[DropReason::Foreign], 4);
    assert_eq!((net.wire.ladder().as_str(), net.hosts[B].arrivals.len()), ("", 1));
}

#[test]
fn a_peer_in_the_other_mode_is_silent() {
    let mut net = Net::fixed_roce();
    net.hosts[A].restart(1, |config| config.mode = Mode::beside_kernel_on(Class(0x09)).unwrap());
    let a = net.connect();
    net.drain();
    assert_eq!(net.story(A, a), "Closed(TimedOut REQ), Released");
    assert_eq!(net.wire.last_packet(Kind::Req).mad.header.class(), Class(0x09));
    assert_eq!(net.counters(B).drops[DropReason::Foreign], 16);
    assert_eq!([0x07, 0x08, 0x10].map(|class| Mode::beside_kernel_on(Class(class))), [None; 3]);
}
