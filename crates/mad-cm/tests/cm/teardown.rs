//! Each order in which an established connection can close, and its events.

use crate::harness::*;

const TIMEWAIT: Duration = Duration::from_nanos(4096 << 17);

/// Runs `test` with the requester as the first side, and again with the listener.
fn from_each_side(test: impl Fn(&mut Net, (usize, CommId), (usize, CommId))) {
    for requester_first in [true, false] {
        let mut net = Net::fixed_roce();
        let (a, b) = net.established();
        match requester_first {
            true => test(&mut net, (A, a), (B, b)),
            false => test(&mut net, (B, b), (A, a)),
        }
        net.drain();
    }
}

#[test]
fn one_side_disconnects_and_the_other_confirms() {
    from_each_side(|net, (first, x), (second, y)| {
        net.call(first, |cm, now| cm.disconnect(now, x, b"done", None)).unwrap();
        assert_eq!([net.story(first, x), net.story(second, y)], ["", "Closed(PeerDisconnected)"]);
        net.wait(ms(100));
        net.call(second, |cm, now| cm.disconnect(now, y, b"agreed", None)).unwrap();
        assert_eq!([net.story(first, x), net.story(second, y)], ["Closed(Disconnected)", ""]);
        net.wait(TIMEWAIT - Duration::from_nanos(1));
        assert_eq!([net.state(first, x), net.state(second, y)], [Some(State::Timewait); 2]);
        net.wait(Duration::from_nanos(1));
        assert_eq!([net.story(first, x), net.story(second, y)], ["Released"; 2]);

        let End::Disconnected(drep) = net.hosts[first].end(x) else { panic!() };
        let End::PeerDisconnected(dreq) = net.hosts[second].end(y) else { panic!() };
        assert_eq!((dreq.trimmed(), dreq.len()), (&b"done"[..], 220));
        assert_eq!((drep.trimmed(), drep.len()), (&b"agreed"[..], 224));
    });
}

#[test]
fn both_ends_finish_when_the_application_ignores_a_dreq() {
    from_each_side(|net, (first, x), (second, y)| {
        net.disconnect(first, x);
        net.run_out();
        assert_eq!(net.story(first, x), "Closed(Disconnected), Released");
        assert_eq!(net.story(second, y), "Closed(PeerDisconnected), Released");
        assert_eq!(net.hosts[first].closed_at(x), ms(500));
        assert_eq!(net.hosts[second].released_at(y), ms(500) + TIMEWAIT);
    });
}

#[test]
fn abandoning_is_disconnecting_and_confirming() {
    from_each_side(|net, (first, x), (second, y)| {
        net.abandon(first, x);
        net.abandon(second, y);
        assert_eq!(net.story(first, x), "Closed(Disconnected)");
        assert_eq!(net.story(second, y), "Closed(PeerDisconnected)");
    });
}

#[test]
fn disconnecting_again_is_harmless_in_every_later_state() {
    from_each_side(|net, (first, x), _| {
        for pause in [0, 100, 500, 1000] {
            net.wait(ms(pause));
            net.disconnect(first, x);
            net.abandon(first, x);
        }
        assert_eq!(net.wire.ladder().split(' ').count(), 2);
        assert_eq!(net.story(first, x), "Closed(Disconnected), Released");
    });
}

#[test]
fn a_dead_peer_gives_one_final_event_by_the_deadline() {
    from_each_side(|net, (first, x), _| {
        net.wire.lose(Kind::Dreq, ALL);
        net.call(first, |cm, now| cm.disconnect(now, x, &[], Some(secs(6)))).unwrap();
        net.run_out();
        assert_eq!(net.story(first, x), "Closed(TimedOut DREQ), Released");
        let host = &net.hosts[first];
        assert_eq!((host.closed_at(x), host.released_at(x)), (secs(6), secs(6) + TIMEWAIT));
        assert!(host.silence(x).by_deadline && !host.end(x).is_clean());
        assert_eq!(host.end(x).to_string(), "no answer to the DREQ after 2 tries in 6.0s");

        // The survivor's own DREQ finds no connection, and is confirmed.
        net.wire.heal();
        let survivor = A + B - first;
        let y = net.hosts[survivor].cm.ids()[0];
        net.disconnect(survivor, y);
        assert_eq!(net.story(survivor, y), "Closed(Disconnected)");
    });
}

#[test]
fn crossed_dreqs_are_both_answered_at_once() {
    let mut net = Net::roce();
    let (a, b) = net.established();
    net.wire.delay(Kind::Dreq, 2, ms(1));
    net.disconnect(A, a);
    net.disconnect(B, b);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:DREQ B:DREQ B:DREP A:DREP");
    assert_eq!([net.story(A, a), net.story(B, b)], ["Closed(Disconnected), Released"; 2]);
    assert_eq!([net.hosts[A].closed_at(a), net.hosts[B].closed_at(b)], [ms(1); 2]);
}

#[test]
fn crossed_dreqs_of_which_one_is_lost() {
    let mut net = Net::roce();
    let (a, b) = net.established();
    net.wire.lose(Kind::Dreq, 1);
    net.disconnect(A, a);
    net.disconnect(B, b);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:DREQ(lost) B:DREQ A:DREP");
    assert_eq!([net.story(A, a), net.story(B, b)], ["Closed(Disconnected), Released"; 2]);
}

#[test]
fn a_lost_dreq_and_a_lost_drep_are_repaired() {
    let mut net = Net::fixed_roce();
    let (a, b) = net.established();
    net.wire.lose(Kind::Dreq, 1);
    net.wire.lose(Kind::Drep, 1);
    net.disconnect(A, a);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:DREQ(lost) A:DREQ B:DREP(lost) A:DREQ B:DREP");
    assert_eq!(net.story(A, a), "Closed(Disconnected), Released");
    assert_eq!(net.story(B, b), "Closed(PeerDisconnected), Released");
}

#[test]
fn a_dreq_that_overtakes_the_rtu_establishes_first() {
    let mut net = Net::fixed_roce();
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, 1);
    net.call(A, |cm, now| cm.establish(now, a, b"for the RTU alone")).unwrap();
    net.disconnect(A, a);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:RTU(lost) A:DREQ B:DREP");
    let story = "Requested, Established(Implied), Closed(PeerDisconnected), Released";
    assert_eq!(net.story(B, b), story);
}

#[test]
fn a_drep_does_not_repeat_the_rtus_private_data() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.call(A, |cm, now| cm.establish(now, a, b"for the RTU alone")).unwrap();
    net.disconnect(B, b);
    net.drain();
    assert_eq!(net.wire.last::<Drep>().private_data(), [0; 224]);
}

#[test]
fn a_rej_ends_the_wait_for_a_drep() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, 1);
    net.wire.lose(Kind::Dreq, 1);
    net.establish(a);
    net.disconnect(A, a);
    net.abandon(B, b);
    net.drain();
    assert_eq!(net.story(A, a), "Replied, Established(RtuSent), Closed(Rejected 28), Released");
}

#[test]
fn the_grace_time_can_be_set() {
    let mut net = Net::fixed_roce_with(|config| config.drep_grace = secs(6));
    let (a, _) = net.established();
    net.disconnect(A, a);
    net.drain();
    assert_eq!(net.wire.ladder(), "A:DREQ A:DREQ B:DREP");
    assert_eq!(net.hosts[A].closed_at(a), secs(6));
}

#[test]
fn a_host_connects_to_itself_and_closes() {
    let mut net = Net::roce();
    net.hosts[B].is_automatic = true;
    let active = net.try_connect(B, net.target(B, B), |_| {}).unwrap();
    assert_eq!(net.hosts[B].established(), 2);
    net.disconnect(B, active);
    net.drain();
    assert_eq!(net.wire.ladder(), "B:REQ B:REP B:RTU B:DREQ B:DREP");
}
