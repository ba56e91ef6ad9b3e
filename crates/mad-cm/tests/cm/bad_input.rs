//! MADs that are malformed, or that name the wrong thing.

use crate::harness::*;

/// A connection in each state, on one side or the other.
fn in_every_state() -> Net {
    let mut net = Net::roce();
    let (a, b) = net.established();
    net.disconnect(A, a);
    net.disconnect(B, b);
    let (a, _) = net.established();
    net.disconnect(A, a);
    net.established();
    net.replied();
    net.requested();
    net
}

/// All that a dropped MAD must leave as it was.
fn snapshot(net: &Net) -> impl PartialEq + std::fmt::Debug + use<> {
    let host = |host: &Host| {
        let cm = &host.cm;
        let connections = cm.ids().into_iter().map(|id| (cm.state(id), cm.qp_attributes(id)));
        let events: usize = host.events.values().map(Vec::len).sum();
        (connections.collect::<Vec<_>>(), cm.tables(), cm.poll_timeout(), events)
    };
    (net.hosts.each_ref().map(host), net.wire.log.len())
}

fn dropped(net: &Net, reason: DropReason) -> u64 {
    net.counters(A).drops[reason] + net.counters(B).drops[reason]
}

#[test]
fn a_malformed_header_is_counted_and_changes_nothing() {
    let mut net = in_every_state();
    let (before, received) = (snapshot(&net), net.counters(B).cm_rx_msgs);
    let changes: [fn(&mut MadHeader) -> &mut MadHeader; 5] = [
        |header| header.set_base_version(2),
        |header| header.set_class_version(1),
        |header| header.set_method(Method::GET),
        |header| header.set_attribute_id(AttributeId(0x0f)),
        |header| header.set_attribute_id(AttributeId(0x1b)),
    ];
    let packets = net.wire.log.clone();
    for packet in &packets {
        for change in changes {
            let mut mad = packet.mad;
            change(&mut mad.header);
            net.inject(packet, mad);
        }
    }
    assert_eq!(dropped(&net, DropReason::Malformed), 5 * packets.len() as u64);
    assert_eq!((snapshot(&net), net.counters(B).cm_rx_msgs), (before, received));
}

#[test]
fn so_is_a_malformed_body_that_names_a_live_connection() {
    let mut net = in_every_state();
    let (a, before) = (net.wire.last::<Req>().local_comm_id(), snapshot(&net));
    let to_a = net.wire.last_packet(Kind::Rep);
    net.replay_as(|req: &mut Req| req.set_local_comm_id(CommId(0)));
    net.inject(&to_a, Rep::new().set_remote_comm_id(a).to_mad());
    net.inject(&to_a, Rej::new().set_remote_comm_id(a).set_ari_length(73).to_mad());
    net.inject(&to_a, Rej::new().set_remote_comm_id(a).set_message_rejected(Subject(3)).to_mad());
    net.inject(&to_a, Mra::new().set_remote_comm_id(a).set_message_mraed(Subject(3)).to_mad());
    assert_eq!((dropped(&net, DropReason::Malformed), snapshot(&net)), (5, before));
}

#[test]
fn a_message_needs_both_ids_right() {
    let mut net = in_every_state();
    let (a, b) = net.established();
    let (before, to_a) = (snapshot(&net), net.wire.last_packet(Kind::Rep));
    let rej = Rej::new().set_message_rejected(Subject::OTHER).to_mad();
    let mra = Mra::new().set_message_mraed(Subject::REP).to_mad();
    let others = [Rep::new().to_mad(), Rtu::new().to_mad(), Drep::new().to_mad()];
    for mut mad in [rej, mra, Lap::new().to_mad(), Apr::new().to_mad()].into_iter().chain(others) {
        for (theirs, ours) in [(CommId(1), a), (b, CommId(1))] {
            // All of them begin with the two IDs.
            mad.body_mut::<Rtu>().set_local_comm_id(theirs).set_remote_comm_id(ours);
            net.inject(&to_a, mad);
        }
    }
    assert_eq!((dropped(&net, DropReason::UnknownConnection), snapshot(&net)), (14, before));
}

#[test]
fn a_dreq_for_another_queue_pair_gets_no_answer() {
    let mut net = Net::fixed_roce();
    let (a, b) = net.established();
    net.wire.edit(|dreq: &mut Dreq| dreq.set_remote_qpn(Qpn::from_low_bits(5)));
    net.disconnect(A, a);
    net.wait(secs(1));
    assert_eq!((net.wire.ladder().as_str(), net.state(B, b)), ("A:DREQ", Some(State::Established)));
    assert_eq!(dropped(&net, DropReason::WrongQpn), 1);
}

#[test]
fn a_message_that_is_out_of_turn_is_dropped() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    let (before, to_a) = (snapshot(&net), net.wire.last_packet(Kind::Rep));
    let dreq = Dreq::new().set_remote_qpn(net.wire.last::<Req>().local_qpn()).to_mad();
    let mra = Mra::new().set_message_mraed(Subject::REP).to_mad();
    for mut mad in [dreq, mra, Drep::new().to_mad(), Lap::new().to_mad(), Apr::new().to_mad()] {
        mad.body_mut::<Rtu>().set_local_comm_id(b).set_remote_comm_id(a);
        net.inject(&to_a, mad);
    }
    assert_eq!((dropped(&net, DropReason::WrongState), snapshot(&net)), (5, before));
}

#[test]
fn mangled_messages_never_panic_or_leave_anything_behind() {
    for seed in 0..300 {
        let (mut net, mut rng) = (in_every_state(), fastrand::Rng::with_seed(seed));
        for _ in 0..100 {
            let packet = *rng.choice(&net.wire.log).unwrap();
            if packet.arrival.is_none() {
                continue;
            }
            let mut mad = packet.mad;
            if rng.bool() {
                mad.header.set_attribute_id(rng.choice(Kind::ALL).unwrap().attribute_id());
            }
            for _ in 0..rng.usize(..6) {
                let reach = rng.choice([12, 52, 232]).unwrap();
                mad.data[rng.usize(..reach)] = rng.choice([0, 0xff, seed as u8]).unwrap();
            }
            net.inject(&packet, mad);
            net.wait(ms(rng.u64(..20)));
        }
        for host in [A, B] {
            net.hosts[host].cm.ids().into_iter().for_each(|id| net.abandon(host, id));
        }
        net.drain();
    }
}
