//! Paths on native InfiniBand: LIDs, the LMC, P_Keys and the GRH.

use crate::harness::*;

/// Connects on a changed path, and returns the address vectors of A and B.
fn connect(net: &mut Net, change: impl FnOnce(&mut Path)) -> (Address, Address) {
    let mut path = infiniband_path(A, B, 1);
    change(&mut path);
    let a = net.try_connect(A, (BY_ID, Route::new(path)), |_| {}).unwrap();
    let b = net.complete(a);
    (net.attributes(A, a).rtr.address, net.attributes(B, b).rtr.address)
}

fn edit_path(net: &mut Net, change: fn(&mut ReqPath) -> &mut ReqPath) {
    net.wire.edit(move |req: &mut Req| req.set_primary_path(*change(&mut req.primary_path())));
}

#[test]
fn a_local_path_has_real_lids_with_their_path_bits_and_no_grh() {
    let mut net = Net::infiniband();
    let (active, passive) = connect(&mut net, |path| {
        (path.local_lid, path.remote_lid, path.sl) = (Lid(0x111), Lid(0x213), 5);
    });
    // LIDs; and then flow label, rate, traffic class, hop limit, SL 5 and "local", timeout 17.
    let path = net.wire.last::<Req>().primary_path();
    assert_eq!(path.as_bytes()[..4], [0x01, 0x11, 0x02, 0x13]);
    assert_eq!(path.as_bytes()[36..], [0, 0, 0, 0, 0, 0, 0x58, 0x88]);
    assert_eq!((active.lid, active.path_bits, active.sl, active.grh), (Lid(0x213), 1, 5, None));
    assert_eq!((passive.lid, passive.path_bits, passive.sl, passive.grh), (Lid(0x111), 3, 5, None));
}

#[test]
fn a_routed_path_has_permissive_lids_that_the_packet_fills_in() {
    let mut net = Net::infiniband();
    edit_path(&mut net, |path| path.set_sl(1));
    let (active, passive) = connect(&mut net, |path| {
        (path.local_lid, path.remote_lid, path.sl) = (Lid(0x111), Lid(0x212), 5);
        (path.hop_limit, path.traffic_class, path.flow_label) = (8, 0x20, 0x12345);
    });
    let path = net.wire.last::<Req>().primary_path();
    assert_eq!((path.local_lid(), path.remote_lid()), (Lid::PERMISSIVE, Lid::PERMISSIVE));
    assert!(!path.subnet_local());
    assert_eq!((passive.lid, passive.path_bits, passive.sl), (Lid(0x111), 2, 5));
    let (ours, theirs) = (active.grh.unwrap(), passive.grh.unwrap());
    assert_eq!((theirs.local.gid, theirs.remote), (ours.remote, ours.local.gid));
    assert_eq!((theirs.traffic_class, theirs.flow_label), (0x20, 0x12345));
    assert_eq!((ours.hop_limit, theirs.hop_limit), (8, 255));
}

#[test]
fn a_hop_limit_of_1_is_local_and_has_a_grh() {
    let mut net = Net::infiniband();
    let (active, passive) = connect(&mut net, |path| path.hop_limit = 1);
    assert!(net.wire.last::<Req>().primary_path().subnet_local());
    assert!(active.grh.is_some() && passive.grh.is_some());
}

#[test]
fn the_packet_decides_on_the_grh_and_not_the_hop_limit_in_the_req() {
    let mut net = Net::infiniband();
    edit_path(&mut net, |path| path.set_hop_limit(64));
    assert_eq!(connect(&mut net, |_| {}).1.grh, None);
}

#[test]
fn replies_go_to_the_packets_sender_and_the_queue_pair_to_the_lid_in_the_req() {
    let mut net = Net::infiniband();
    edit_path(&mut net, |path| path.set_local_lid(Lid(0x777)));
    assert_eq!(connect(&mut net, |_| {}).1.lid, Lid(0x777));
    assert_eq!(net.wire.last_packet(Kind::Rep).to.lid, Lid(0x110));

    edit_path(&mut net, |path| path.set_local_lid(Lid(0)));
    assert_eq!(connect(&mut net, |_| {}).1.lid, Lid(0x110));
}

#[test]
fn a_pkey_is_found_on_15_bits_and_all_mads_stay_in_its_partition() {
    let mut net = Net::infiniband();
    let (active, passive) = connect(&mut net, |path| path.pkey = PKey(0x0005));
    assert_eq!(net.wire.last::<Req>().pkey(), PKey(0x0005));
    assert_eq!((active.pkey_index, passive.pkey_index), (1, 2));
    assert!(net.wire.log.iter().map(|packet| packet.to.pkey_index).eq([1, 2, 1]));
}

#[test]
fn a_partition_must_be_in_the_local_table_as_it_is_now() {
    let mut net = Net::infiniband();
    let mut route = Route::new(infiniband_path(A, B, 1));
    route.path.pkey = PKey(0x8009);
    assert_eq!(
        net.try_connect(A, (BY_ID, route), |_| {}),
        Err(Error::NotInPartition(PKey(0x8009)))
    );
    assert!(net.hosts[A].cm.tables().is_empty());
    for host in &mut net.hosts {
        host.ports[0].pkeys.push(PKey(0x8009));
        host.cm.set_port(host.ports[0].clone());
    }
    assert_eq!(connect(&mut net, |path| path.pkey = PKey(0x8009)).0.pkey_index, 2);
}

#[test]
fn a_request_by_ip_address_carries_ipoib_addresses_beside_the_gids() {
    let mut net = Net::infiniband();
    net.listen(B, tcp("192.168.0.2:7471"), 1);
    let route = Route::from_address(infiniband_path(A, B, 1), ip("192.168.0.1"));
    let a = net.try_connect(A, (tcp("192.168.0.2:7471"), route), |_| {}).unwrap();
    let b = net.complete(a);
    let request = net.hosts[B].request(b);
    assert_eq!(request.ip.unwrap().remote.ip(), ip("192.168.0.1"));
    assert_eq!(request.path, infiniband_path(B, A, 1));
}

#[test]
fn the_packet_gives_the_sl_only_for_a_permissive_lid_beyond_a_router() {
    let edits: [fn(&mut ReqPath) -> &mut ReqPath; 2] = [
        |path| path.set_sl(1).set_subnet_local(false),
        |path| path.set_sl(1).set_local_lid(Lid::PERMISSIVE),
    ];
    for edit in edits {
        let mut net = Net::infiniband();
        edit_path(&mut net, edit);
        assert_eq!(connect(&mut net, |path| path.sl = 5).1.sl, 1);
    }
}
