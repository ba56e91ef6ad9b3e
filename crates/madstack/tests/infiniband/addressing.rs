//! The ways to name a listener.

use std::net::SocketAddr;

use madstack::{AddressMap, Cause, Config, Lid, PKey, Path, ServiceId, Stack, Target};

use crate::subnet::{SECOND, Subnet, connect, offer};

const SERVICE: ServiceId = ServiceId(0x42);

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

#[test]
fn without_ipoib_a_gid_and_a_lid_connect_and_an_ip_address_names_the_cause() {
    let subnet = Subnet::new();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let targets =
        [Target::gid(subnet.there.gid(), SERVICE), Target::lid(subnet.there.lid(), SERVICE)];
    for (qpn, target) in (2..).zip(targets) {
        let (active, passive) = connect(&subnet.ours, target, offer(qpn), &listener);
        let [ours, theirs] = [&active, &passive].map(|end| end.qp_attributes().rtr.address);
        assert_eq!((ours.lid, ours.grh), (subnet.there.lid(), None));
        assert_eq!((theirs.lid, theirs.grh), (subnet.here.lid(), None));
        assert!(active.disconnect().wait().is_clean());
    }
    let by_ip = subnet.ours.connect(SocketAddr::from((subnet.there.ipv4(), 7471)), offer(9));
    let message = by_ip.wait().unwrap_err().to_string();
    assert!(message.contains("IPoIB") && message.contains("GID"), "{message}");
}

#[test]
fn the_callers_path_needs_no_sa_and_has_a_grh_if_it_has_a_hop_limit() {
    let subnet = Subnet::new();
    subnet.fabric.stop_sm();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let port = &subnet.ours.ports()[0];
    let mut path = Path::new(port.id, port.gids[0], subnet.there.gid());
    (path.local_lid, path.remote_lid, path.sl) = (port.lid, subnet.there.lid(), 3);
    for (hop_limit, gid) in [(0, None), (2, Some(subnet.here.gid()))] {
        path.hop_limit = hop_limit;
        let request = offer(2 + u32::from(hop_limit));
        let (_, passive) = connect(&subnet.ours, Target::path(path, SERVICE), request, &listener);
        let back = passive.qp_attributes().rtr.address;
        assert_eq!((back.sl, back.grh.map(|grh| grh.remote)), (3, gid));
    }
}

#[test]
fn an_address_map_gives_both_ends_their_addresses() {
    let subnet = Subnet::new();
    let (here, there) = (subnet.here.gid(), subnet.there.gid().guid());
    let mut config = Config::default();
    config.address_map = AddressMap::parse(format!("10.0.0.1 {here}\n10.0.0.2 {there}")).unwrap();
    let ours = Stack::open_on_with(subnet.here.transport(), config).unwrap();
    let listener = subnet.theirs.listen(address("10.0.0.2:7471")).unwrap();
    let (active, passive) = connect(&ours, address("10.0.0.2:7471"), offer(2), &listener);
    assert_eq!(passive.peer_addr(), active.local_addr());
    assert_eq!(passive.peer_addr().unwrap().ip().to_string(), "10.0.0.1");
}

#[test]
fn ipoib_resolves_an_address_and_the_sa_gives_the_path() {
    let subnet = Subnet::new();
    subnet.here.add_ipoib();
    subnet.there.add_ipoib();
    let listener = subnet.theirs.listen(address("[::]:7471")).unwrap();
    let pairs: [[std::net::IpAddr; 2]; 2] = [
        [subnet.here.ipv4().into(), subnet.there.ipv4().into()],
        [subnet.here.ipv6().into(), subnet.there.ipv6().into()],
    ];
    for (qpn, [here, there]) in (2..).zip(pairs) {
        let to = SocketAddr::new(there, 7471);
        let (active, passive) = connect(&subnet.ours, to, offer(qpn), &listener);
        assert_eq!(active.qp_attributes().rtr.address.lid, subnet.there.lid());
        assert_eq!(passive.peer_addr().unwrap().ip(), here);
    }
    // Only the query for IPv4 has a QoS class, so the two families share no path.
    assert_eq!(subnet.fabric.sa_queries(), 2);
}

#[test]
fn each_end_uses_its_own_index_of_the_partition() {
    let subnet = Subnet::new();
    let limited = PKey(0x7fff);
    subnet.here.set_pkeys(&[limited, PKey(0x0005), PKey(0x0006)]);
    subnet.there.set_pkeys(&[PKey(0x0006), limited, PKey(0x8005)]);
    subnet.fabric.run_for(SECOND);
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let target = Target::gid(subnet.there.gid(), SERVICE);
    for (qpn, target) in (2..).zip([target, target.in_partition(PKey(0x8005))]) {
        let ends = connect(&subnet.ours, target, offer(qpn), &listener);
        assert_eq!([&ends.0, &ends.1].map(|end| end.qp_attributes().init.pkey_index), [1, 2]);
    }
    // Two limited members cannot talk.
    let refused = subnet.ours.connect(target.in_partition(PKey(0x8006)), offer(9)).wait();
    assert_eq!(*refused.unwrap_err().kind(), Cause::NoPath);
}

#[test]
fn with_an_lmc_the_listener_answers_from_the_lid_that_was_asked() {
    let subnet = Subnet::unmanaged(1);
    subnet.fabric.start_sm_with_lmc(&subnet.host("host-0-0-0"), 2);
    subnet.fabric.run_for(SECOND);
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let third = Lid(subnet.there.lid().0 + 2);
    let (active, passive) = connect(&subnet.ours, Target::lid(third, SERVICE), offer(2), &listener);
    assert_eq!(active.qp_attributes().rtr.address.lid, third);
    assert_eq!(passive.qp_attributes().rtr.address.path_bits, 2);
}

#[test]
fn a_path_on_which_nobody_answered_is_asked_for_again() {
    let subnet = Subnet::new();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let target = Target::gid(subnet.there.gid(), SERVICE);
    drop(connect(&subnet.ours, target, offer(2), &listener));
    subnet.there.set_mute(true);
    let mut request = madstack::Connect::new(offer(3));
    request.timing.deadline = Some(SECOND);
    subnet.ours.connect(target, request).wait().unwrap_err();
    subnet.there.set_mute(false);
    // The silence has made it ask once already, in case the LID had changed.
    assert_eq!(subnet.fabric.sa_queries(), 2);
    drop(connect(&subnet.ours, target, offer(4), &listener));
    assert_eq!(subnet.fabric.sa_queries(), 3);
}

#[test]
fn a_connection_by_lid_leaves_by_a_port_that_the_configuration_allows() {
    let text = r#"Switch 4 "S-0000000000000100" # "switch"
        [1] "H-0000000000000200"[1]
        [2] "H-0000000000000200"[2]
        [3] "H-0000000000000300"[1]

        Ca 2 "H-0000000000000200" # "dual"
        [1] "S-0000000000000100"[1]
        [2] "S-0000000000000100"[2]

        Ca 1 "H-0000000000000300" # "server"
        [1] "S-0000000000000100"[3]"#;
    let fabric =
        mad_sim::Fabric::from_topology(1, &mad_sim::topology::Topology::parse(text).unwrap());
    let [here, there] = ["dual", "server"].map(|name| fabric.host(name).unwrap());
    fabric.start_sm(&there);
    let mut config = Config::default();
    config.cm_ports = vec![madstack::PortChoice::new(None, Some(2))];
    let client = Stack::open_on_with(here.transport(), config).unwrap();
    let listener = Stack::open_on(there.transport()).unwrap().listen(SERVICE).unwrap();
    let (active, _passive) =
        connect(&client, Target::lid(there.lid(), SERVICE), offer(2), &listener);
    assert_eq!(active.qp_attributes().init.port.number, 2);
}
