//! Each step names what `ibv_modify_qp` requires of it, for the kinds that Soft-RoCE cannot try.

use madstack::wire::Rate;
use madstack::{
    Address, Connect, Lid, Offer, PortId, QpAttributes, QpType, Qpn, ServiceId, Stack, Target,
};
use madstack_verbs::sys::*;
use madstack_verbs::{Context, Side, Transition, address_vector};

/// What the requester and the listener are told.
fn agree(transport: QpType, has_alternate: bool) -> [QpAttributes; 2] {
    let fabric = mad_sim::Fabric::new(1);
    let (here, there) = (fabric.add_host("client"), fabric.add_host("server"));
    let [client, server] = [&here, &there].map(|host| Stack::open_on(host.transport()).unwrap());
    let address = Target::gid(std::net::IpAddr::from(there.ipv4()).into(), ServiceId(7));
    let listener = server.listen(ServiceId(7)).unwrap();
    let mut request = Connect::new(Offer::new(Qpn::from_low_bits(17)));
    request.transport = transport;
    request.alternate_path = has_alternate.then(|| client.find_path(address).wait().unwrap());
    let reply = client.connect(address, request);
    let (incoming, offer) = (listener.next().wait().unwrap(), Offer::new(Qpn::from_low_bits(34)));
    let listeners = incoming.qp_attributes(&offer);
    let _accepting = incoming.accept(offer).unwrap();
    [reply.wait().unwrap().qp_attributes().clone(), listeners]
}

#[test]
fn each_kind_gets_the_attributes_that_it_requires_and_no_others() {
    let init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    let rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
    let serves = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let asks = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    for (transport, requester, listener) in [
        (QpType::Rc, [init, rtr | serves, rts | asks], [init, rtr | serves, rts | asks]),
        (QpType::Uc, [init, rtr, rts], [init, rtr, rts]),
        (QpType::Xrc, [init, rtr, rts | asks], [init, rtr | serves, rts | IBV_QP_TIMEOUT]),
    ] {
        let [ours, theirs] = agree(transport, false);
        let ours = Transition::connecting(&ours, Side::Requester);
        let theirs = Transition::connecting(&theirs, Side::Listener);
        assert_eq!([ours, theirs].map(|steps| steps.map(|step| step.mask)), [requester, listener]);
        assert_eq!([ours[1].attr.dest_qp_num, theirs[1].attr.dest_qp_num], [34, 17]);
        assert_eq!(ours[2].attr.sq_psn, theirs[1].attr.rq_psn);
    }
}

#[test]
fn an_alternate_path_is_loaded_at_rtr_and_armed_at_rts() {
    let [agreed, _] = agree(QpType::Rc, true);
    let [_, rtr, rts] = Transition::connecting(&agreed, Side::Requester);
    assert_ne!(rtr.mask & IBV_QP_ALT_PATH, 0);
    assert_eq!(rtr.attr.alt_ah_attr.grh.dgid, rtr.attr.ah_attr.grh.dgid);
    assert_eq!((rtr.attr.alt_port_num, rtr.attr.alt_ah_attr.is_global), (1, 1));
    assert_ne!(rts.mask & IBV_QP_PATH_MIG_STATE, 0);
    assert_eq!(rts.attr.path_mig_state, IBV_MIG_REARM);
    let later = Transition::load_path(&agreed.alternate.unwrap());
    assert_eq!(later.mask, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

#[test]
fn a_peer_in_the_subnet_is_reached_by_lid_alone() {
    let mut address = Address::new(PortId { number: 2, ..PortId::default() }, Lid(7));
    (address.sl, address.path_bits) = (3, 1);
    let it = address_vector(&address, Rate::GBPS_100);
    assert_eq!((it.dlid, it.sl, it.src_path_bits), (7, 3, 1));
    assert_eq!((it.static_rate, it.is_global, it.port_num), (16, 0, 2));
}

#[test]
fn a_missing_device_is_named_with_the_remedy() {
    let error = Context::open(madstack::Guid(u64::MAX)).unwrap_err().to_string();
    assert!(error.contains("0xffffffffffffffff") && error.contains("ib_uverbs"), "{error}");
}
