//! What a CM says of its tables, and how it numbers connections.

use crate::harness::*;

/// Connections, remote index, source ports, outbox, timers and remembered.
fn sizes(net: &Net, host: usize) -> [usize; 6] {
    let it = net.hosts[host].cm.tables();
    [it.connections, it.remote_index, it.source_ports, it.outbox, it.timers, it.remembered]
}

fn ask(net: &mut Net) -> CommId {
    let (service, route) = net.target(A, B);
    net.call(A, |cm, now| cm.lookup(now, service, &route, &Lookup::default())).unwrap()
}

#[test]
fn each_table_counts_all_that_it_holds() {
    let mut net = Net::roce();
    net.hosts[B].cm.listen(service(B), Serves::Lookups, 9).unwrap();
    for _ in 0..3 {
        let (a, b) = net.established();
        net.disconnect(A, a);
        net.disconnect(B, b);
    }
    (0..4).for_each(|_| _ = net.replied());
    (0..5).for_each(|_| _ = net.requested());
    (0..7).for_each(|_| _ = ask(&mut net));
    assert_eq!(sizes(&net, A), [19, 2 * 4, 12, 5 + 7, 19, 0]);
    assert_eq!(sizes(&net, B), [19, 2 * 9 + 7, 0, 4, 19, 3]);
    assert!(!net.hosts[A].cm.tables().is_empty() && net.hosts[A].cm.is_busy());
    net.drain();
}

#[test]
fn what_is_yet_to_be_polled_keeps_a_cm_busy() {
    let mut net = Net::roce();
    let (a, _) = net.replied();
    net.connect_many((A, B), 3, Timing::default());
    net.hosts[A].cm.establish(net.now, a, &[]).unwrap();
    assert_eq!(sizes(&net, A)[3], 3 + 3 + 1);
}

#[test]
fn one_call_works_off_every_kind_of_timer() {
    let mut net = Net::roce();
    for _ in 0..3 {
        let (a, _) = net.established();
        net.disconnect(A, a);
    }
    net.wait(ms(500));
    net.hosts[B].cm.handle_timeout(net.now + secs(100));
    assert_eq!(sizes(&net, B), [0; 6]);
}

#[test]
fn ids_wrap_and_pass_over_zero_and_those_in_use() {
    let mut net = Net::roce();
    net.wire.lose(Kind::SidrReq, ALL);
    net.hosts[A].cm.continue_after(CommId(u32::MAX));
    assert_eq!([net.connect(), ask(&mut net)], [CommId(1), CommId(2)]);
    net.hosts[A].cm.continue_after(CommId(u32::MAX));
    assert_eq!(net.connect(), CommId(3));
    assert_eq!(net.hosts[A].cm.last_id(), CommId(3));
}

#[test]
fn a_call_on_a_connection_that_is_closing_says_that_it_has_ended() {
    let mut net = Net::roce();
    let (a, b) = net.established();
    let establish = |net: &mut Net| net.call(B, |cm, now| cm.establish(now, b, &[]));
    assert_eq!(establish(&mut net), Err(Error::WrongState(State::Established)));
    net.disconnect(A, a);
    assert_eq!(establish(&mut net), Err(Error::Ended));
}

#[test]
fn a_mads_header_tells_its_mode() {
    for mode in [Mode::STANDARD, Mode::BESIDE_KERNEL] {
        let mut net = Net::roce_with(|config| config.mode = mode);
        net.connect();
        let mut header = net.wire.last_packet(Kind::Req).mad.header;
        assert_eq!(Mode::of(&header), Some(mode));
        assert_eq!(Mode::of(header.set_class(Class(0x0e)).set_class_specific(0)), None);
    }
}

#[test]
fn a_held_service_takes_requests_once_it_is_served() {
    let mut net = Net::idle(roce_ports, |_| {});
    let wanted = service(B).id();
    let (held, _) = net.hosts[B].cm.listen(service(B), Serves::Nothing, 0).unwrap();
    let serves = |net: &Net| {
        let cm = &net.hosts[B].cm;
        (cm.served_by(held).map(|(_, service)| service), cm.serving(wanted).next().is_some())
    };
    assert_eq!(serves(&net), (None, false));
    assert!(net.hosts[B].cm.listen(service(B), Serves::Lookups, 1).is_err());
    let early = net.connect();
    assert_eq!(net.reason(early), RejReason::INVALID_SERVICE_ID);

    net.hosts[B].cm.start_serving(held, Serves::Connections, 2);
    // Only a held one can change.
    net.hosts[B].cm.start_serving(held, Serves::Lookups, 9);
    assert_eq!(serves(&net), (Some(wanted), true));
    (0..3).for_each(|_| _ = net.connect());
    assert_eq!(net.hosts[B].arrivals.len(), 2);
}

#[test]
fn a_listener_for_ipv6_alone_gets_a_port_and_leaves_ipv4_to_others() {
    let mut net = Net::idle(roce_ports, |config| config.ephemeral_ports = 7471..=7471);
    let any = Service::Ipv6Only(PortSpace::TCP, 0);
    let (_, got) = net.hosts[B].cm.listen(any, Serves::Connections, 1).unwrap();
    assert_eq!(got.to_string(), "[::]:7471 (IPv6 only)");
    let by_ipv4 = net.connect();
    assert_eq!(net.reason(by_ipv4), RejReason::CONSUMER);
    net.try_connect(A, (tcp("[fd00::2]:7471"), Route::new(roce_path_by(A, B, 1))), |_| {}).unwrap();
    assert_eq!(net.hosts[B].arrivals.len(), 1);
    net.listen(B, tcp("0.0.0.0:7471"), 1);
}
