//! Which listener takes a request, its backlog, and ephemeral ports.

use std::collections::HashSet;

use crate::harness::*;

/// Asks B for `address` by the GIDs with this index. `Ok` is the listener that took it.
fn ask(net: &mut Net, address: &str, gid: usize) -> Result<ListenerId, u16> {
    let route = Route::new(roce_path_by(A, B, gid));
    let a = net.try_connect(A, (tcp(address), route), |_| {}).unwrap();
    match net.state(A, a) {
        Some(_) => Ok(net.hosts[B].request(net.hosts[B].newest()).listener),
        None => Err(net.reason(a).0),
    }
}

fn idle() -> Net {
    Net::idle(roce_ports, |_| {})
}

#[test]
fn a_request_goes_to_the_listener_on_its_address_and_port() {
    let mut net = idle();
    let [first, second, any_v4, any] =
        ["10.0.0.2:1", "10.0.1.2:1", "0.0.0.0:4", "[::]:6"].map(|on| net.listen(B, tcp(on), 9));
    assert_eq!(ask(&mut net, "10.0.0.2:1", 0), Ok(first));
    assert_eq!(ask(&mut net, "10.0.1.2:1", 3), Ok(second));
    assert_eq!(ask(&mut net, "[::ffff:10.0.0.2]:1", 0), Ok(first));
    assert_eq!(ask(&mut net, "10.0.9.2:4", 4), Ok(any_v4));
    assert_eq!(ask(&mut net, "10.0.0.2:6", 0), Ok(any));
    assert_eq!(ask(&mut net, "[fd00::2]:6", 1), Ok(any));
    let only_v6 = net.listen(B, Service::Ipv6Only(PortSpace::TCP, 7), 9);
    assert_eq!(ask(&mut net, "[fd00::2]:7", 1), Ok(only_v6));
    assert_eq!(ask(&mut net, "10.0.0.2:7", 0), Err(28));
    // As from Linux: 8 if nobody has the port, and 28 if somebody has it for other requests.
    assert_eq!(ask(&mut net, "10.0.0.2:2", 0), Err(8));
    assert_eq!(ask(&mut net, "10.0.9.2:1", 4), Err(28));
    assert_eq!(ask(&mut net, "[fd00::2]:4", 1), Err(28));
}

#[test]
fn on_roce_the_destination_must_be_an_address_of_the_interface_that_was_reached() {
    let mut net = idle();
    let any = net.listen(B, tcp("[::]:1"), 9);
    assert_eq!(ask(&mut net, "10.0.1.2:1", 0), Ok(any));
    assert_eq!(ask(&mut net, "10.0.9.2:1", 0), Err(28));
    assert_eq!(ask(&mut net, "10.0.0.77:1", 0), Err(28));
}

#[test]
fn a_link_local_listener_is_bound_to_its_interface() {
    let mut net = idle();
    net.listen(B, tcp(&format!("[fe80::2%{VLAN}]:1")), 9);
    assert_eq!(ask(&mut net, "[fe80::2]:1", 2), Err(28));
    let listener = net.listen(B, tcp(&format!("[fe80::2%{INTERFACE}]:1")), 9);
    assert_eq!(ask(&mut net, "[fe80::2]:1", 2), Ok(listener));
    let ip = net.hosts[B].request(net.hosts[B].newest()).ip.unwrap();
    assert!(ip.remote.to_string().starts_with("[fe80::1%2]:"), "{ip:?}");
}

#[test]
fn the_listener_learns_both_addresses_and_the_way_back() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    let request = net.hosts[B].request(b);
    let ip = request.ip.unwrap();
    assert_eq!(
        (Some(ip.local), Some(ip.remote)),
        (service(B).socket_addr(), net.hosts[A].cm.source(a))
    );
    let mut back = roce_path(B, A);
    back.flow_label = net.wire.last::<Req>().primary_path().flow_label();
    assert_eq!((request.path, request.service_id), (back, ServiceId(0x0106_1d2f)));
}

#[test]
fn the_listeners_messages_keep_to_the_traffic_class_and_flow_of_the_path() {
    let mut net = Net::roce();
    let (service, mut route) = net.target(A, B);
    (route.path.traffic_class, route.path.flow_label) = (0x68, 0x12345);
    let a = net.try_connect(A, (service, route), |_| {}).unwrap();
    let b = net.complete(a);
    net.disconnect(B, b);
    for kind in [Kind::Rep, Kind::Dreq] {
        let grh = net.wire.last_packet(kind).to.grh.unwrap();
        assert_eq!((grh.traffic_class, grh.flow_label), (0x68, 0x12345));
    }
}

#[test]
fn a_bad_ip_header_or_transport_is_refused_as_rdma_cm_refuses_it() {
    let changes: [fn(&mut Req) -> &mut Req; 3] = [
        |req| req.set_private_data([0x10; 92]),
        |req| req.set_private_data([0; 92]),
        |req| req.set_transport_type(TransportType::UC),
    ];
    for change in changes {
        let mut net = Net::roce();
        net.wire.edit(change);
        let a = net.connect();
        assert_eq!(net.reason(a), RejReason::CONSUMER);
    }
}

#[test]
fn the_two_ends_must_be_of_one_family() {
    let mut net = Net::roce();
    let target = (service(B), Route::new(roce_path_by(A, B, 1)));
    assert_eq!(net.try_connect(A, target, |_| {}), Err(Error::MixedFamilies));
    net.wire.edit(|req: &mut Req| {
        req.set_primary_path(*req.primary_path().set_local_gid(ip("fd00::1").into()))
    });
    let a = net.connect();
    assert_eq!(net.reason(a), RejReason::INVALID_GID);
}

#[test]
fn a_listener_by_service_id_gets_all_92_bytes() {
    let mut net = Net::infiniband();
    net.connect_with(|connect| connect.offer.private_data = vec![7; 92]);
    let request = net.hosts[B].request(net.hosts[B].newest());
    assert_eq!((&*request.remote.private_data, request.ip), (&[7; 92][..], None));
}

#[test]
fn listeners_that_would_share_a_request_clash() {
    let by_id = Service::Id(tcp("0.0.0.0:1").id());
    let udp = Service::Ip(PortSpace::UDP, "10.0.0.2:1".parse().unwrap());
    let only_v6 = Service::Ipv6Only(PortSpace::TCP, 1);
    for (first, second, clashes) in [
        (tcp("10.0.0.2:1"), tcp("10.0.0.2:1"), true),
        (tcp("10.0.0.2:1"), tcp("0.0.0.0:1"), true),
        (tcp("[::]:1"), tcp("10.0.0.2:1"), true),
        (tcp("0.0.0.0:1"), tcp("[::]:1"), true),
        (tcp("10.0.0.2:1"), by_id, true),
        (tcp("0.0.0.0:1"), tcp("[fd00::2]:1"), false),
        (tcp("10.0.0.2:1"), udp, false),
        (only_v6, tcp("[::]:1"), true),
        (only_v6, tcp("[fd00::2]:1"), true),
        (only_v6, tcp("0.0.0.0:1"), false),
        (tcp("10.0.0.2:1"), only_v6, false),
    ] {
        let mut cm = Cm::new(Config::default(), 0);
        let (listener, _) = cm.listen(first, Serves::Connections, 1).unwrap();
        let error = cm.listen(second, Serves::Connections, 1).err();
        assert_eq!(error, clashes.then_some(Error::InUse(first)), "{first} and {second}");
        cm.unlisten(listener);
        assert_eq!(cm.listen(second, Serves::Connections, 1).is_ok(), clashes);
    }
}

#[test]
fn a_request_outlives_its_listener() {
    let mut net = idle();
    let listener = net.listen(B, service(B), 1);
    let a = net.connect();
    net.hosts[B].cm.unlisten(listener);
    assert_eq!(ask(&mut net, "10.0.0.2:7471", 0), Err(8));
    let successor = net.listen(B, service(B), 1);
    net.complete(a);
    assert_eq!(ask(&mut net, "10.0.0.2:7471", 0), Ok(successor));
}

#[test]
fn a_full_backlog_is_silent_until_a_request_is_decided() {
    let mut net = Net::idle(roce_ports, |config| config.timers = TimerProfile::Linux);
    net.listen(B, service(B), 3);
    let ids = [(); 7].map(|()| net.connect());
    assert_eq!(net.counters(B).drops[DropReason::BacklogFull], 4);
    assert_eq!(net.wire.log.len(), 7);

    let &[accepted, rejected, _] = &net.hosts[B].arrivals[..] else { panic!() };
    net.accept(accepted);
    net.reject(B, rejected, b"");
    net.abandon(A, ids[2]);
    net.wait(secs(6));
    assert_eq!(net.hosts[B].arrivals.len(), 6);
    assert_eq!(net.counters(B).drops[DropReason::BacklogFull], 5);
    net.drain();
}

#[test]
fn a_backlog_of_zero_is_one() {
    let mut net = idle();
    net.listen(B, service(B), 0);
    net.connect();
    net.connect();
    assert_eq!(net.hosts[B].arrivals.len(), 1);
}

fn source_port(net: &mut Net) -> (CommId, u16) {
    let a = net.connect();
    (a, net.hosts[A].cm.source(a).unwrap().port())
}

#[test]
fn port_0_gives_a_listener_a_port_of_its_own() {
    let mut net = Net::idle(roce_ports, |config| config.ephemeral_ports = 5000..=5001);
    let mut listen = || net.hosts[B].cm.listen(tcp("10.0.0.2:0"), Serves::Connections, 1);
    let [(listener, first), (_, second)] = [listen().unwrap(), listen().unwrap()];
    assert_eq!(listen(), Err(Error::NoFreePort));
    let expected = HashSet::from([tcp("10.0.0.2:5000"), tcp("10.0.0.2:5001")]);
    assert_eq!(HashSet::from([first, second]), expected);
    assert_eq!(ask(&mut net, &first.to_string(), 0), Ok(listener));
    assert_eq!(net.try_connect(B, net.target(B, A), |_| {}), Err(Error::NoFreePort));
}

#[test]
fn source_ports_avoid_listeners_and_are_shared_only_when_none_is_free() {
    let mut net = Net::roce_with(|config| {
        (config.ephemeral_ports, config.window) = (5000..=5200, 1000);
    });
    net.listen(A, tcp("10.0.0.1:5100"), 1);
    let held: Vec<_> = (0..200).map(|_| source_port(&mut net)).collect();
    let ports: HashSet<u16> = held.iter().map(|&(_, port)| port).collect();
    assert_eq!(ports, (5000..=5200).filter(|&port| port != 5100).collect());

    let (sharer, shared) = source_port(&mut net);
    assert!(ports.contains(&shared));
    net.abandon(A, sharer);
    assert_eq!(net.hosts[A].cm.tables().source_ports, 200);

    let (far_away, freed) = held[150];
    net.abandon(A, far_away);
    assert_eq!(source_port(&mut net).1, freed);
    net.drain();
}

#[test]
fn only_a_link_local_address_is_given_the_interface_as_its_scope() {
    let mut net = idle();
    net.listen(B, tcp("[::]:7471"), 9);
    for (address, gid, seen) in [("[fd00::2]", 1, "[fd00::2]"), ("[fe80::2]", 2, "[fe80::2%2]")] {
        ask(&mut net, &format!("{address}:7471"), gid).unwrap();
        let local = net.hosts[B].request(net.hosts[B].newest()).ip.unwrap().local;
        assert_eq!(local.to_string(), format!("{seen}:7471"));
    }
}

#[test]
fn a_reusable_service_is_shared_with_its_like_and_serves_only_alone() {
    let mut net = Net::idle(roce_ports, |_| {});
    let mut hold = |serves| net.hosts[B].cm.listen(service(B), serves, 1).map(|(id, _)| id);
    let [first, second] = [(); 2].map(|()| hold(Serves::Reusable).unwrap());
    for serves in [Serves::Nothing, Serves::Connections, Serves::Lookups] {
        assert_eq!(hold(serves), Err(Error::InUse(service(B))));
    }
    net.hosts[B].cm.start_serving(first, Serves::Connections, 1);
    let a = net.connect();
    assert_eq!(net.reason(a), RejReason::INVALID_SERVICE_ID);

    net.hosts[B].cm.unlisten(second);
    net.hosts[B].cm.start_serving(first, Serves::Connections, 1);
    net.established();
    assert!(net.hosts[B].cm.listen(service(B), Serves::Reusable, 1).is_err());
}
