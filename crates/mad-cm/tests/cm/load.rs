//! Thousands of connections at once.

use crate::harness::*;

fn close_all(net: &mut Net) {
    for id in net.hosts[A].cm.ids() {
        net.hosts[A].cm.abandon(net.now, id);
    }
    net.drain();
}

/// Hosts that answer by themselves, each behind a receive queue like the kernel's.
fn busy_hosts(window: usize) -> Net {
    let mut net = Net::roce_with(|config| config.window = window);
    for host in [A, B] {
        net.hosts[host].is_automatic = true;
        net.wire.limit_queue(host, 512, Duration::from_micros(20));
    }
    net
}

/// Returns how many MADs overflowed a receive queue.
fn storm_a_slow_listener(window: usize, count: usize) -> usize {
    let mut net = busy_hosts(window);
    net.hosts[B].accept_time = ms(1);
    net.connect_many((A, B), count, Timing::default());
    net.run_out();
    assert_eq!([A, B].map(|host| net.hosts[host].established()), [count; 2]);
    assert_eq!(net.hosts[B].arrivals.len(), count);
    close_all(&mut net);
    net.wire.overflows
}

#[test]
fn the_window_keeps_10_000_requests_from_overflowing_a_slow_listeners_queue() {
    assert_eq!(storm_a_slow_listener(Config::default().window, 10_000), 0);
}

#[test]
fn without_a_window_they_overflow_it_and_still_connect_exactly_once() {
    // Like Linux's, the tries then leave together, so each of the 16 gets only 512 through.
    assert!(storm_a_slow_listener(usize::MAX, 16 * 512) > 7000);
}

#[test]
fn two_hosts_each_open_thousands_to_the_other_without_one_retry() {
    let mut net = busy_hosts(Config::default().window);
    net.listen(A, service(A), 1024);
    // The hosts' own offers use their IDs as QPNs, which are far from these.
    net.connect_many((A, B), 3000, Timing::default());
    net.connect_many((B, A), 3000, Timing::default());
    net.run_out();
    assert_eq!([A, B].map(|host| net.hosts[host].established()), [6000; 2]);
    close_all(&mut net);
    assert_eq!([A, B].map(|host| net.counters(host).cm_tx_retries.total()), [0; 2]);
}

#[test]
fn a_reply_leaves_before_requests_that_were_ready_earlier() {
    let mut net = Net::roce();
    let (_, b) = net.requested();
    net.connect_many((B, A), 1000, Timing::default());
    net.accept(b);
    assert!(net.wire.ladder().starts_with("B:REP B:REQ"));
}

#[test]
fn others_are_served_while_100_000_requests_time_out_together() {
    let mut net = Net::roce();
    let mut timing = Timing::default();
    timing.deadline = Some(secs(1));
    net.wire.lose(Kind::Req, ALL);
    net.connect_many((A, C), 100_000, timing);
    net.wait(ms(999));
    net.wire.heal();
    let (a, b) = net.replied();

    let (cm, now) = (&mut net.hosts[A].cm, Instant::ZERO + secs(1));
    cm.handle_timeout(now);
    assert!(cm.tables().connections > 99_000, "one call must do only a slice of the work");
    assert_eq!(cm.poll_timeout(), Some(now));
    cm.establish(now, a, &[]).unwrap();
    assert_eq!(cm.poll_transmit().unwrap().mad.body::<Rtu>().remote_comm_id(), b);

    net.now = now;
    net.wait(Duration::ZERO);
    assert_eq!(net.counters(A).cm_timeouts[Kind::Req], 100_000);
    assert_eq!(net.hosts[A].cm.ids(), [a]);
    close_all(&mut net);
}
