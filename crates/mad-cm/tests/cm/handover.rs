//! Saving connections, and restoring them in another CM.

use crate::harness::*;

/// Replaces the CM of `host` by a successor that is given all its connections.
fn hand_over(net: &mut Net, host: usize) {
    let old = &net.hosts[host].cm;
    let saved: Vec<_> = old.ids().into_iter().map(|id| (id, old.save(net.now, id))).collect();
    net.hosts[host].restart(77, |_| {});
    for (id, saved) in saved {
        assert_eq!(net.call(host, |cm, now| cm.restore(now, saved.unwrap())), Some(id));
    }
}

#[test]
fn a_handshake_and_a_close_go_on_after_a_handover_at_every_step() {
    let mut net = Net::fixed_roce();
    let both = |net: &mut Net| [A, B].map(|host| hand_over(net, host));
    let (a, b) = net.requested();
    both(&mut net);
    net.accept(b);
    both(&mut net);
    net.establish(a);
    let before = [net.attributes(A, a), net.attributes(B, b)];
    both(&mut net);
    assert_eq!([net.attributes(A, a), net.attributes(B, b)], before);
    assert_eq!([A, B].map(|host| net.hosts[host].cm.tables().source_ports), [1, 0]);
    net.disconnect(A, a);
    both(&mut net);
    net.disconnect(B, b);
    both(&mut net);
    assert_eq!(net.wire.ladder(), "A:REQ B:MRA B:REP B:REP A:MRA A:RTU A:DREQ A:DREQ B:DREP");
    net.drain();
    assert_eq!([net.hosts[A].released_at(a), net.hosts[B].released_at(b)], [exp(17); 2]);
}

#[test]
fn deadlines_go_on_from_where_they_were() {
    let mut net = Net::fixed_roce();
    net.wire.lose(Kind::Req, ALL);
    let a = net.connect_with(|connect| connect.timing.deadline = Some(secs(3)));
    net.wait(secs(1));
    hand_over(&mut net, A);
    net.drain();
    assert_eq!(net.hosts[A].closed_at(a), secs(3));

    let undecided_until = |is_handed_over: bool| {
        let mut net = Net::fixed_roce();
        let (_, b) = net.requested();
        net.wire.lose(Kind::Req, ALL);
        net.wait(secs(1));
        is_handed_over.then(|| hand_over(&mut net, B));
        net.drain();
        net.hosts[B].closed_at(b)
    };
    assert_eq!(undecided_until(true), undecided_until(false));
}

#[test]
fn only_a_live_connection_claims_the_peers_queue_pair() {
    let mut net = Net::fixed_roce();
    let (closed, _) = net.established();
    net.disconnect(A, closed);
    net.established();
    net.wire.lose(Kind::Req, ALL);
    net.connect();
    hand_over(&mut net, B);
    assert_eq!(net.hosts[B].cm.tables().remote_index, 1 + 2);
    hand_over(&mut net, A);
    assert_eq!(net.hosts[A].cm.tables().remote_index, 2 + 2);
}

#[test]
fn a_proposal_of_a_path_is_not_handed_over() {
    let mut net = Net::fixed_roce();
    let (a, _) = net.established();
    net.wire.lose(Kind::Lap, ALL);
    net.call(A, |cm, now| cm.load_path(now, a, &roce_path_by(A, B, 3), &[])).unwrap();
    hand_over(&mut net, A);
    net.run_out();
    assert_eq!(net.wire.ladder(), "A:LAP(lost)");
}

#[test]
fn an_id_in_use_is_refused_and_a_connection_without_its_port_ends() {
    let mut net = Net::roce();
    let (a, _) = net.established();
    let saved = net.hosts[A].cm.save(net.now, a).unwrap();
    assert_eq!(net.call(A, |cm, now| cm.restore(now, saved.clone())), None);
    assert_eq!(net.call(C, |cm, now| cm.restore(now, saved)), Some(a));
    assert_eq!(net.story(C, a), "Closed(PortGone), Released");
    assert!(net.hosts[C].cm.tables().is_empty());
}

#[test]
fn a_summary_names_the_queue_pairs_once_they_are_known() {
    let mut net = Net::fixed_roce();
    net.wire.lose(Kind::Req, 2);
    let a = net.connect();
    let summary = |net: &Net| {
        let it = net.hosts[A].cm.summary(a).unwrap();
        let qpns = [it.local_qpn, it.remote_qpn].map(|qpn| qpn.map(Qpn::get));
        (it.state.to_string(), qpns, it.repeats)
    };
    assert_eq!(summary(&net), ("REQ_SENT".into(), [Some(0x101), None], 0));
    net.wait(secs(11));
    net.complete(a);
    assert_eq!(summary(&net), ("ESTABLISHED".into(), [Some(0x101), Some(0x102)], 2));
}
