//! What the CM can do beyond a plain reliable connection.

use madstack::wire::Oui;
use madstack::wire::cm::AprStatus;
use madstack::{Connect, Ece, Lid, Lookup, Path, QKey, QpType, Qpn, ServiceId, Target};

use crate::subnet::{SECOND, Subnet, connect, offer};

const SERVICE: ServiceId = ServiceId(0x42);

/// A subnet whose ports have two LIDs, the target at the first, and the path to the second.
fn two_ways() -> (Subnet, Target, Path) {
    let subnet = Subnet::unmanaged(1);
    subnet.fabric.start_sm_with_lmc(&subnet.host("host-0-0-0"), 1);
    subnet.fabric.run_for(SECOND);
    let [first, second] = [0, 1].map(|n| Target::lid(Lid(subnet.there.lid().0 + n), SERVICE));
    let mut alternate = subnet.ours.find_path(second).wait().unwrap();
    alternate.local_lid.0 += 1;
    (subnet, first, alternate)
}

#[test]
fn a_lookup_by_gid_finds_the_queue_pair_and_its_lid() {
    let subnet = Subnet::new();
    let listener = subnet.theirs.listen_for_lookups(SERVICE).unwrap();
    let found = subnet.ours.lookup(Target::gid(subnet.there.gid(), SERVICE), Lookup::default());
    let incoming = listener.next().wait().unwrap();
    assert_eq!(incoming.request().from.lid, subnet.here.lid());
    incoming.answer(Qpn::from_low_bits(9), QKey(7), &[]).unwrap();
    let found = found.wait().unwrap();
    assert_eq!((found.address.lid, found.qpn.get(), found.qkey), (subnet.there.lid(), 9, QKey(7)));
}

#[test]
fn an_alternate_path_in_the_request_reaches_both_queue_pairs() {
    let (subnet, target, alternate) = two_ways();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let mut request = Connect::new(offer(2));
    request.alternate_path = Some(alternate);
    let (active, passive) = connect(&subnet.ours, target, request, &listener);
    let [ours, theirs] = [&active, &passive].map(|end| end.qp_attributes().alternate.unwrap());
    assert_eq!((ours.address.lid, ours.address.path_bits), (alternate.remote_lid, 1));
    assert_eq!((theirs.address.lid, theirs.address.path_bits), (alternate.local_lid, 1));
}

#[test]
fn a_path_is_refused_then_loaded_and_carries_the_messages_after_migration() {
    let (subnet, target, mut alternate) = two_ways();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let (mut active, passive) = connect(&subnet.ours, target, offer(2), &listener);

    let refused = active.load_path(alternate, &[]);
    passive.path_proposed().wait().unwrap();
    passive.answer_path(AprStatus::REJECTED, &[]).unwrap();
    refused.wait().unwrap_err();

    // The second way leads to a bystander's LID, so the trace shows which one is taken.
    let bystander = subnet.host("host-2-0-0");
    for (local_lid, name) in
        [(alternate.local_lid, subnet.here.name()), (bystander.lid(), bystander.name())]
    {
        alternate.local_lid = local_lid;
        let loaded = active.load_path(alternate, b"spare");
        let proposal = passive.path_proposed().wait().unwrap();
        assert_eq!(proposal.alternate.address.lid, local_lid, "{name}");
        assert_eq!(proposal.private_data.trimmed(), b"spare");
        passive.answer_path(AprStatus::SUCCESS, &[]).unwrap();
        assert_eq!(loaded.wait().unwrap().address.lid, alternate.remote_lid);
    }
    passive.notifier().migrated();
    subnet.fabric.record();
    drop(passive);
    assert_eq!(subnet.fabric.take_trace()[0].to, bystander.name());
}

#[test]
fn both_ends_learn_the_transport() {
    let subnet = Subnet::new();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    for (qpn, transport) in (2..).zip([QpType::Uc, QpType::Xrc]) {
        let mut request = Connect::new(offer(qpn));
        request.transport = transport;
        let (active, passive) =
            connect(&subnet.ours, Target::lid(subnet.there.lid(), SERVICE), request, &listener);
        let [ours, theirs] = [&active, &passive].map(|end| end.qp_attributes());
        assert_eq!([ours.transport, theirs.transport], [transport; 2]);
        assert_eq!([ours.rtr.dest_qpn.get(), theirs.rtr.dest_qpn.get()], [qpn + 0x1000, qpn]);
        assert!(passive.disconnect().wait().is_clean());
    }
}

#[test]
fn vendor_options_pass_both_ways() {
    let subnet = Subnet::new();
    let listener = subnet.theirs.listen(SERVICE).unwrap();
    let [asked, granted] =
        [0b111, 0b101].map(|options| Some(Ece { vendor: Oui::from_low_bits(0x0002c9), options }));
    let (mut request, mut answer) = (offer(2), offer(3));
    (request.ece, answer.ece) = (asked, granted);
    let reply = subnet.ours.connect(Target::lid(subnet.there.lid(), SERVICE), request);
    let incoming = listener.next().wait().unwrap();
    assert_eq!(incoming.request().remote.ece, asked);
    let _accepting = incoming.accept(answer).unwrap();
    assert_eq!(reply.wait().unwrap().remote().ece, granted);
}
