//! The timer and the retries of each waiting state, deadlines, and the MRA.

use crate::harness::*;

/// As Linux has them. The requester adds the round trip of a RoCE path to the timeout.
const REQUESTER: Duration = Duration::from_millis(4608);
const LISTENER: Duration = Duration::from_millis(4096);
const AFTER_MRA: Duration = Duration::from_millis(66_048);

#[track_caller]
fn assert_spaced(gaps: &[Duration], count: usize, interval: Duration) {
    assert_eq!(gaps, vec![interval; count]);
}

#[test]
fn a_req_is_sent_16_times_and_then_given_up_without_a_word() {
    let mut net = Net::fixed_roce();
    net.wire.lose(Kind::Req, ALL);
    let a = net.connect();
    net.drain();
    let gaps = net.wire.gaps(Kind::Req);
    assert_eq!(gaps, [REQUESTER; 15]);
    assert_eq!(net.wire.log.len(), 16);
    assert_eq!(net.story(A, a), "Closed(TimedOut REQ), Released");
    let silence = net.hosts[A].silence(a);
    assert_eq!((silence.tries, silence.by_deadline, silence.acknowledged), (16, false, false));
    assert_eq!(silence.waited, 16 * (exp(20) + exp(17)), "all that the REQ has promised");
    let counters = net.counters(A);
    let groups = [counters.cm_tx_msgs, counters.cm_tx_retries, counters.cm_timeouts];
    assert_eq!(groups.map(|group| group[Kind::Req]), [16, 15, 1]);
}

#[test]
fn a_lost_req_is_repeated_by_the_callers_timer() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Req, 1);
    let a = net.connect_with(|connect| connect.timing.timeout = ms(10));
    net.wait(ms(40));
    // 10 ms rounds up to exponent 12, and the round trip counts for no more than that again.
    assert_spaced(&net.wire.gaps(Kind::Req), 1, 2 * linux_exp(12));
    net.complete(a);
}

#[test]
fn the_req_sets_the_listeners_timers_for_the_rep() {
    let mut net = Net::fixed_roce();
    net.wire.edit(|req: &mut Req| {
        req.set_local_cm_response_timeout(TimeoutExp::saturating(14)).set_max_cm_retries(3)
    });
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, ALL);
    net.establish(a);
    net.run_out();
    assert_spaced(&net.wire.gaps(Kind::Rep), 3, linux_exp(14));
    assert_eq!(net.story(B, b), "Requested, Closed(TimedOut REP), Released");
    assert_eq!(net.counters(B).cm_timeouts[Kind::Rep], 1);
    assert_eq!(net.wire.all(Kind::Rej).count(), 0);
}

#[test]
fn each_side_repeats_its_dreq_as_it_did_its_first_message() {
    for (host, interval) in [(A, REQUESTER), (B, LISTENER)] {
        let mut net = Net::fixed_roce();
        let (a, b) = net.established();
        net.wire.lose(Kind::Dreq, ALL);
        net.disconnect(host, [a, b][host]);
        net.run_out();
        assert_spaced(&net.wire.gaps(Kind::Dreq), 15, interval);
        assert_eq!(net.story(host, [a, b][host]), "Closed(TimedOut DREQ), Released");
    }
}

#[test]
fn no_timer_is_shorter_than_a_millisecond() {
    let mut net = Net::roce();
    net.wire.lose(Kind::Req, ALL);
    net.connect_with(|connect| connect.timing.timeout = Duration::ZERO);
    net.drain();
    assert_spaced(&net.wire.gaps(Kind::Req), 15, ms(1));
}

#[test]
fn a_deadline_outranks_an_mra_and_takes_the_request_back() {
    let mut net = Net::fixed_roce();
    let a = net.connect_with(|connect| connect.timing.deadline = Some(secs(10)));
    net.drain();
    assert_eq!(net.wire.ladder(), "A:REQ A:REQ B:MRA A:REJ4");
    let expected =
        "no answer to the REQ after 2 tries in 10.0s, though the peer had asked for more time";
    assert_eq!(net.hosts[A].end(a).to_string(), expected);
    assert_eq!(net.story(B, net.hosts[B].newest()), "Requested, Closed(Rejected 4), Released");
}

#[test]
fn the_deadline_of_the_request_does_not_bind_the_disconnect() {
    let mut net = Net::roce();
    let a = net.connect_with(|connect| connect.timing.deadline = Some(secs(1)));
    net.complete(a);
    net.wait(secs(2));
    net.wire.lose(Kind::Dreq, 1);
    net.disconnect(A, a);
    net.drain();
    assert_eq!(net.story(A, a), "Closed(Disconnected), Released");
}

#[test]
fn a_peer_cannot_make_us_wait_past_the_default_deadline() {
    let mut net = Net::roce();
    net.wire.edit(|req: &mut Req| req.set_local_cm_response_timeout(TimeoutExp::MAX));
    let (a, b) = net.replied();
    net.wire.lose(Kind::Rtu, ALL);
    net.establish(a);
    net.drain();
    assert_eq!(net.story(B, b), "Requested, Closed(TimedOut REP), Released");
    assert_eq!(net.hosts[B].closed_at(b), secs(3600));
    assert_eq!(net.story(A, a), "Replied, Established(RtuSent), Closed(Rejected 28), Released");

    let mut net = Net::roce_with(|config| config.default_deadline = secs(30));
    net.wire.edit(|mra: &mut Mra| mra.set_service_timeout(TimeoutExp::MAX));
    let a = net.connect();
    net.drain();
    assert_eq!(net.hosts[A].closed_at(a), secs(30));
}

#[test]
fn a_slow_listener_keeps_the_requester_waiting_with_mras() {
    let mut net = Net::fixed_roce();
    let (a, _) = net.requested();
    net.wait(secs(200));
    assert_eq!(net.wire.ladder(), "A:REQ B:MRA A:REQ B:MRA A:REQ B:MRA");
    assert_eq!(net.wire.gaps(Kind::Req)[1..], [AFTER_MRA; 2]);
    net.complete(a);
}

#[test]
fn a_slow_requester_keeps_the_listener_waiting_with_mras() {
    let mut net = Net::fixed_roce();
    let (a, b) = net.replied();
    net.wait(secs(100));
    assert_eq!(net.wire.ladder(), "B:REP A:MRA B:REP A:MRA");
    assert_eq!(net.wire.gaps(Kind::Rep)[1], AFTER_MRA);
    net.establish(a);
    assert_eq!(net.state(B, b), Some(State::Established));
}

#[test]
fn an_mra_stretches_every_later_wait() {
    let mut net = Net::fixed_roce();
    net.requested();
    net.wait(secs(6));
    net.wire.lose(Kind::Req, ALL);
    net.drain();
    assert_spaced(&net.wire.gaps(Kind::Req)[1..], 14, AFTER_MRA);
}

#[test]
fn a_stretched_try_that_is_lost_is_repeated_early() {
    let mut net = Net::roce();
    net.requested();
    net.wait(secs(70));
    net.wire.ladder();
    net.wire.lose(Kind::Req, 1);
    net.wait(secs(3));
    assert_eq!(net.wire.ladder(), "A:REQ(lost) A:REQ B:MRA");
}

#[test]
fn a_long_round_trip_counts_in_full_with_the_default_timeout() {
    let mut net = Net::fixed_roce();
    let (service, mut route) = net.target(A, B);
    route.path.packet_lifetime = TimeoutExp::saturating(21);
    net.wire.lose(Kind::Req, ALL);
    net.try_connect(A, (service, route), |_| {}).unwrap();
    net.drain();
    assert_spaced(&net.wire.gaps(Kind::Req), 15, linux_exp(20) + 2 * linux_exp(21));
}

#[test]
fn a_rep_that_is_lost_after_an_mra_costs_one_short_wait() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.wait(secs(6));
    net.wire.lose(Kind::Rep, 1);
    net.accept(b);
    net.wait(secs(5));
    assert_eq!(net.story(A, a), "Replied");
}

#[test]
fn an_mra_never_shortens_a_wait() {
    let mut net = Net::fixed_roce_with(|config| config.mra_timeout = TimeoutExp::saturating(0));
    net.connect();
    net.wait(secs(12));
    assert_spaced(&net.wire.gaps(Kind::Req), 2, REQUESTER);
}

#[test]
fn short_mras_on_a_slow_path_do_not_outlast_the_listeners_patience() {
    let mut net = Net::roce_with(|config| config.mra_timeout = TimeoutExp::saturating(0));
    net.wire.delay(Kind::Req, ALL, ms(260));
    net.wire.delay(Kind::Mra, ALL, ms(260));
    net.wire.lose(Kind::Rej, ALL);
    net.connect_with(|connect| connect.timing.timeout = secs(1));
    net.drain();
    assert_eq!(net.hosts[B].arrivals.len(), 1);
}

#[test]
fn a_request_that_nobody_decides_expires_once_its_sender_has_given_up() {
    let mut net = Net::roce();
    let (a, b) = net.requested();
    net.drain();
    assert_eq!(net.story(A, a), "Closed(TimedOut REQ), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(Undecided), Released");
    assert!(net.hosts[A].closed_at(a) < net.hosts[B].closed_at(b));
    assert!(net.hosts[B].closed_at(b) < secs(21 * 60));
    assert!(net.wire.ladder().ends_with("A:REQ B:MRA B:REJ28"));
}

#[test]
fn so_does_a_reply() {
    let mut net = Net::roce();
    let (a, b) = net.replied();
    net.drain();
    assert_eq!(net.story(A, a), "Replied, Closed(Undecided), Released");
    assert_eq!(net.story(B, b), "Requested, Closed(TimedOut REP), Released");
}

#[test]
fn a_claim_to_repeat_for_ever_is_believed_for_an_hour() {
    let mut net = Net::roce();
    net.wire.edit(|req: &mut Req| req.set_remote_cm_response_timeout(TimeoutExp::MAX));
    net.wire.lose(Kind::Req, ALL);
    let (_, b) = net.requested();
    net.drain();
    assert_eq!(net.hosts[B].closed_at(b), secs(3600));
}

#[test]
fn an_established_connection_has_no_timer() {
    let mut net = Net::roce();
    net.established();
    for host in &net.hosts {
        assert_eq!((host.cm.poll_timeout(), host.cm.is_busy()), (None, false));
    }
}
