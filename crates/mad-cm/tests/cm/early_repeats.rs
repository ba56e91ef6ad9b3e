//! The adaptive timers: what is repeated before its interval is over, and what is not.

use crate::harness::*;

/// Both ends answer at once, and each message takes `one_way`. Each end has measured the other.
fn acquainted(one_way: Duration) -> Net {
    let mut net = Net::roce();
    net.hosts.iter_mut().for_each(|host| host.is_automatic = true);
    net.wire.latency = one_way;
    for _ in 0..40 {
        net.connect();
        net.wait(3 * one_way + ms(1));
    }
    net.wire.forget();
    net
}

/// Each gap is its wait, and up to a quarter more.
#[track_caller]
fn assert_waits(gaps: &[Duration], waits_ms: &[u64]) {
    let is_near = |(gap, &wait): (&Duration, &u64)| (ms(wait)..=ms(wait + 1) * 5 / 4).contains(gap);
    assert!(gaps.len() == waits_ms.len() && gaps.iter().zip(waits_ms).all(is_near), "{gaps:?}");
}

/// How long the next REQ waits before it is repeated.
fn first_wait(net: &mut Net) -> Vec<Duration> {
    net.wire.forget();
    net.wire.lose(Kind::Req, 1);
    net.connect();
    net.wait(secs(2));
    net.wire.gaps(Kind::Req)[..1].into()
}

#[test]
fn each_lost_message_costs_20_ms() {
    for (lost, ladder) in [
        (Kind::Req, "A:REQ(lost) A:REQ B:REP A:RTU A:RTU A:DREQ B:DREP"),
        (Kind::Rtu, "A:REQ B:REP A:RTU(lost) B:REP A:RTU A:DREQ B:DREP"),
        (Kind::Dreq, "A:REQ B:REP A:RTU A:DREQ(lost) A:DREQ B:DREP"),
        (Kind::Drep, "A:REQ B:REP A:RTU A:DREQ B:DREP(lost) A:DREQ B:DREP"),
    ] {
        let mut net = acquainted(Duration::ZERO);
        net.wire.lose(lost, 1);
        let a = net.connect();
        net.wait(ms(25));
        net.disconnect(A, a);
        net.wait(ms(25));
        assert_eq!(net.wire.ladder(), ladder);
        assert_waits(&net.wire.gaps(lost), &[20]);
    }
}

#[test]
fn the_wait_follows_the_peers_response_time() {
    assert_waits(&first_wait(&mut Net::roce()), &[100]);
    assert_waits(&first_wait(&mut acquainted(ms(30))), &[80]);

    // One sample of 16 ms gives a deviation of 8, and one of 40 after it a mean of 19 and 12.
    for (samples, wait) in [(&[16][..], 48), (&[16, 40], 67)] {
        let mut net = Net::roce();
        for &sample in samples {
            let (_, b) = net.requested();
            net.wait(ms(sample));
            net.accept(b);
        }
        assert_waits(&first_wait(&mut net), &[wait]);
    }
}

#[test]
fn a_repeated_message_gives_no_sample_and_the_wait_stays_doubled_until_one_comes() {
    let mut net = acquainted(Duration::ZERO);
    assert_waits(&first_wait(&mut net), &[20]);
    assert_waits(&first_wait(&mut net), &[40]);
    net.connect();
    assert_waits(&first_wait(&mut net), &[20]);
}

#[test]
fn a_peer_that_has_become_slower_is_learnt_anew() {
    let mut net = acquainted(Duration::ZERO);
    net.wire.latency = ms(100);
    for round in 0..10 {
        net.wire.forget();
        net.connect();
        net.wait(secs(1));
        let ladder = net.wire.ladder();
        assert!(round < 5 || ladder == "A:REQ B:REP A:RTU A:RTU", "{ladder}");
    }
}

#[test]
fn what_a_peer_did_ten_minutes_ago_is_forgotten() {
    for (pause, wait) in [(599, 20), (601, 100)] {
        let mut net = acquainted(Duration::ZERO);
        net.wait(secs(pause));
        assert_waits(&first_wait(&mut net), &[wait]);
    }
}

#[test]
fn a_dead_peer_gets_8_early_repeats_and_then_all_the_time_that_the_req_promises() {
    let mut net = acquainted(Duration::ZERO);
    net.wire.lose(Kind::Req, ALL);
    let a = net.connect();
    net.wait(secs(4));
    assert_waits(&net.wire.gaps(Kind::Req), &[20, 40, 80, 160, 320, 640, 1000, 1000]);
    net.run_out();
    let silence = net.hosts[A].silence(a);
    assert_eq!(silence.tries, 16 + 8);
    let (sent, gaps) = (|at: usize| net.wire.log[at].sent, net.wire.gaps(Kind::Req));
    assert_eq!((sent(9) - sent(0), &gaps[9..]), (ms(4608), &[ms(4608); 14][..]), "as Linux tries");
    assert_eq!(silence.waited, 16 * (exp(20) + exp(17)));
}

#[test]
fn a_long_interval_has_no_more_early_repeats() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Req, ALL);
    net.connect_with(|connect| connect.timing.timeout = secs(60));
    net.wait(secs(60));
    assert_eq!(net.wire.log.len(), 1 + 8);
}

#[test]
fn a_caller_who_wants_no_retries_gets_no_early_repeats() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Rep, ALL);
    net.connect_with(|connect| connect.timing.retries = 0);
    net.accept(net.hosts[B].newest());
    net.drain();
    assert_eq!(net.wire.ladder(), "A:REQ B:REP(lost)");
}

#[test]
fn a_lap_is_never_repeated_early_and_a_lookup_is() {
    let mut net = Net::roce();
    let (a, _) = net.established();
    net.wire.lose(Kind::Lap, ALL);
    net.wire.lose(Kind::SidrReq, 1);
    net.call(A, |cm, now| cm.load_path(now, a, &roce_path_by(A, B, 3), &[])).unwrap();
    let (service, route) = net.target(A, B);
    net.call(A, |cm, now| cm.lookup(now, service, &route, &Lookup::default())).unwrap();
    net.wait(secs(4));
    assert_eq!(net.wire.ladder(), "A:LAP(lost) A:SIDR_REQ(lost) A:SIDR_REQ B:SIDR_REP");
}

#[test]
fn an_application_that_takes_30_s_costs_three_repeats() {
    let mut net = Net::roce();
    let (a, _) = net.requested();
    net.wait(secs(30));
    assert_eq!(net.wire.ladder(), "A:REQ B:MRA A:REQ B:MRA A:REQ B:MRA");
    net.complete(a);
}

#[test]
fn an_mra_for_an_early_repeat_does_not_make_a_lost_rtu_cost_a_minute() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.wait(ms(200));
    net.wire.lose(Kind::Rtu, 1);
    net.establish(a);
    net.wait(secs(5));
    assert_eq!(net.wire.ladder(), "B:REP A:MRA A:RTU(lost) B:REP A:RTU");
    assert_eq!(net.state(B, b), Some(State::Established));
}

#[test]
fn the_time_that_such_an_mra_asks_for_is_still_granted() {
    let mut net = Net::roce();
    let a = net.connect_with(|connect| connect.timing.retries = 1);
    net.wait(ms(200));
    net.wire.lose(Kind::Req, ALL);
    net.run_out();
    assert_eq!(net.hosts[A].closed_at(a), net.wire.gaps(Kind::Req)[0] + exp(24) + exp(17));
    assert_eq!(net.wire.all(Kind::Req).count(), 2 + 8);
}

#[test]
fn an_mra_that_comes_unasked_stretches_the_first_wait() {
    let mut net = Net::roce();
    net.requested();
    net.replay(Kind::Req);
    net.wait(secs(60));
    assert_eq!(net.wire.ladder(), "B:MRA");
}

#[test]
fn a_peer_that_stalls_gets_a_few_probes_and_not_every_request_again() {
    let mut net = acquainted(Duration::ZERO);
    net.wire.limit_queue(B, 512, ms(1));
    net.wire.delay(Kind::Req, 100, ms(300));
    net.connect_many((A, B), 100, Timing::default());
    net.wait(secs(2));
    assert_eq!(net.hosts[B].established(), 40 + 100);
    assert!((101..=105).contains(&net.wire.all(Kind::Req).count()));
}

#[test]
fn silence_after_an_answered_probe_shows_the_rest_of_a_burst_to_be_lost() {
    let mut net = acquainted(Duration::ZERO);
    net.wire.lose(Kind::Req, 100);
    net.connect_many((A, B), 100, Timing::default());
    // The jitter makes the 49th the probe. Its answer may be to the first copy, so it says nothing
    // of those after it, whose answers could be right behind.
    net.wait(ms(55));
    assert_eq!((net.hosts[B].established(), net.wire.all(Kind::Req).count()), (40 + 49, 149));
    net.wait(ms(80));
    assert_eq!((net.hosts[B].established(), net.wire.all(Kind::Req).count()), (40 + 100, 200));
}

#[test]
fn a_loss_is_repaired_while_the_peer_is_busy_answering_others() {
    let mut net = acquainted(Duration::ZERO);
    net.wire.lose(Kind::Req, 1);
    let a = net.connect();
    for _ in 0..25 {
        net.wait(ms(1));
        net.connect();
    }
    assert_eq!(net.state(A, a), Some(State::Established));
}

#[test]
fn requests_that_are_lost_together_are_not_repeated_together() {
    let mut net = acquainted(Duration::ZERO);
    net.wire.lose(Kind::Req, 50);
    net.connect_many((A, B), 51, Timing::default());
    net.wait(ms(25));
    let gaps = net.wire.gaps(Kind::Req);
    assert!(gaps[51..].iter().all(|gap| !gap.is_zero()));
    assert!(gaps[51..].iter().sum::<Duration>() > ms(4));
}

#[test]
fn after_a_loss_the_listener_keeps_its_patience_and_gets_each_rtu_twice_for_a_minute() {
    let rtus = |net: &mut Net| {
        net.wire.forget();
        net.connect();
        let req: Req = net.wire.last();
        assert_eq!((req.local_cm_response_timeout().get(), req.max_cm_retries()), (20, 15));
        net.wire.all(Kind::Rtu).count()
    };
    let mut net = acquainted(Duration::ZERO);
    assert_eq!(rtus(&mut net), 1);
    first_wait(&mut net);
    assert_eq!(rtus(&mut net), 2);
    net.wait(secs(57));
    assert_eq!(rtus(&mut net), 2);
    net.wait(secs(2));
    assert_eq!(rtus(&mut net), 1);
}

#[test]
fn nothing_is_repeated_while_the_peer_is_working_off_earlier_requests() {
    let mut net = acquainted(Duration::ZERO);
    net.hosts[B].accept_time = ms(5);
    net.connect_many((A, B), 100, Timing::default());
    net.wait(secs(1));
    assert_eq!((net.hosts[B].established(), net.wire.all(Kind::Req).count()), (40 + 100, 100));
}
