//! How the windows of peers and ports follow the loss, and keep peers apart.

use crate::harness::*;

fn automatic() -> Net {
    let mut net = Net::roce();
    net.listen(C, service(C), 1024);
    net.hosts.iter_mut().for_each(|host| host.is_automatic = true);
    net
}

/// Asks `count` addresses that nobody has for `each` connections.
fn ask_strangers(net: &mut Net, count: u8, each: usize) {
    let (service, mut route) = net.target(A, B);
    for stranger in 0..count {
        route.path.remote_gid = ip(&format!("10.0.7.{stranger}")).into();
        for _ in 0..each {
            let connect = Connect::new(net.offer());
            net.hosts[A].cm.connect(net.now, service, &route, &connect).unwrap();
        }
    }
}

/// How many REQs leave at once. They are then taken back, unheard.
fn sent_at_once(net: &mut Net, ask: impl FnOnce(&mut Net)) -> usize {
    let before = net.hosts[A].cm.ids();
    ask(net);
    let cm = &mut net.hosts[A].cm;
    let sent = std::iter::from_fn(|| cm.poll_transmit()).count();
    for id in cm.ids().into_iter().filter(|id| before.binary_search(id).is_err()) {
        cm.abandon(net.now, id);
    }
    while cm.poll_transmit().is_some() {}
    sent
}

fn window_of(net: &mut Net, peer: usize) -> usize {
    sent_at_once(net, |net| net.connect_many((A, peer), 200, Timing::default()))
}

fn port_window(net: &mut Net) -> usize {
    sent_at_once(net, |net| ask_strangers(net, 5, 100))
}

fn lose_requests(net: &mut Net, count: usize) {
    for _ in 0..count {
        net.wire.lose(Kind::Req, 1);
        net.connect();
        net.wait(secs(2));
    }
}

#[test]
fn each_loss_takes_a_place_and_8_prompt_answers_win_one_back() {
    let mut net = automatic();
    assert_eq!((window_of(&mut net, B), port_window(&mut net)), (128, 384));
    lose_requests(&mut net, 3);
    assert_eq!((window_of(&mut net, B), port_window(&mut net)), (125, 381));
    assert_eq!(window_of(&mut net, C), 128);
    (0..15).for_each(|_| _ = net.connect());
    assert_eq!(window_of(&mut net, B), 126);
    (0..100).for_each(|_| _ = net.connect());
    assert_eq!((window_of(&mut net, B), port_window(&mut net)), (128, 384));
}

#[test]
fn however_much_one_peer_loses_another_has_its_whole_window() {
    let mut net = automatic();
    lose_requests(&mut net, 300);
    assert_eq!((window_of(&mut net, B), port_window(&mut net)), (16, 144));
    let both = |net: &mut Net| [B, C].map(|to| net.connect_many((A, to), 200, Timing::default()));
    assert_eq!(sent_at_once(&mut net, |net| _ = both(net)), 16 + 128);
}

#[test]
fn neither_a_slow_application_nor_a_dead_peer_shrinks_a_window() {
    let mut net = Net::roce();
    let (_, b) = net.requested();
    ask_strangers(&mut net, 1, 10);
    net.wait(secs(100));
    net.accept(b);
    assert_eq!((window_of(&mut net, B), port_window(&mut net)), (128, 384));
}

#[test]
fn with_linuxs_timers_the_peers_window_is_fixed_and_the_port_has_none() {
    let mut net = Net::fixed_roce();
    net.hosts[B].is_automatic = true;
    lose_requests(&mut net, 1);
    net.wait(secs(6));
    assert_eq!((window_of(&mut net, B), port_window(&mut net)), (128, 500));
}

#[test]
fn dead_peers_hold_the_ports_window_once_and_for_one_wait() {
    let mut net = automatic();
    ask_strangers(&mut net, 5, 1000);
    let first = net.connect();
    assert_eq!(net.state(A, first), Some(State::ReqSent));
    net.wait(ms(125));
    assert_eq!(net.state(A, first), Some(State::Established));
    net.wait(ms(125));
    for _ in 0..40 {
        net.wait(ms(50));
        let later = net.connect();
        assert_eq!(net.state(A, later), Some(State::Established));
    }
}

#[test]
fn peers_take_turns_in_the_ports_window() {
    let mut net = automatic();
    ask_strangers(&mut net, 3, 128);
    [B, C].into_iter().for_each(|to| net.connect_many((A, to), 3, Timing::default()));
    net.wait(ms(125));
    let heard = net.wire.all(Kind::Req).filter_map(|req| Some(req.arrival?.0));
    assert_eq!(heard.collect::<Vec<_>>(), [B, C, B, C, B, C]);
}

#[test]
fn disconnects_keep_to_the_window_too() {
    let mut net = automatic();
    net.connect_many((A, B), 200, Timing::default());
    net.wait(ms(1));
    let cm = &mut net.hosts[A].cm;
    cm.ids().into_iter().for_each(|id| cm.abandon(net.now, id));
    assert_eq!(std::iter::from_fn(|| cm.poll_transmit()).count(), 128);
}

#[test]
fn a_listener_with_a_short_queue_is_soon_sent_no_more_than_it_takes() {
    let mut net = automatic();
    net.wire.limit_queue(B, 64, Duration::from_micros(100));
    net.connect_many((A, B), 3000, Timing::default());
    net.wait(secs(1));
    assert_eq!(net.hosts[A].established(), 3000);
    assert!(net.wire.overflows < 1000, "{}", net.wire.overflows);
}

#[test]
fn a_peer_that_is_slow_but_steady_is_sent_no_more_than_it_answers() {
    for each_mad in [3, 10] {
        let mut net = automatic();
        net.wire.limit_queue(B, 512, ms(each_mad));
        net.connect_many((A, B), 2000, Timing::default());
        net.wait(ms(each_mad) * 4400);
        let repeats = [A, B].map(|host| net.counters(host).cm_tx_retries.total());
        assert_eq!((net.hosts[B].established(), net.wire.overflows), (2000, 0), "{repeats:?}");
        assert!(repeats.iter().all(|&count| count < 10), "{repeats:?}");
    }
}

#[test]
fn callers_take_turns_in_a_peers_window() {
    let mut net = Net::roce_with(|config| config.window = 1);
    let mut asked = Vec::new();
    let mut ask_as = |net: &mut Net, callers: &[u64]| {
        for &caller in callers {
            net.hosts[A].cm.queue_as(caller);
            asked.push((net.connect(), caller));
        }
    };
    let answer = |net: &mut Net, count| (0..count).for_each(|_| net.accept(net.hosts[B].newest()));
    ask_as(&mut net, &[1, 1, 1, 1, 1, 1, 2, 2]);
    answer(&mut net, 5);
    // One that comes late joins the next round, and gets no credit for those that it missed.
    ask_as(&mut net, &[3, 3, 1, 2]);
    answer(&mut net, 6);
    let caller_of = |req: &Packet| {
        asked.iter().find(|(id, _)| *id == req.mad.body::<Req>().local_comm_id()).unwrap().1
    };
    let order: Vec<_> = net.wire.all(Kind::Req).map(caller_of).collect();
    assert_eq!(order, [1, 1, 2, 1, 2, 1, 1, 3, 2, 1, 3, 1]);
}

#[test]
fn an_answer_to_a_request_that_has_not_left_is_no_loss() {
    let mut net = automatic();
    net.connect();
    net.wire.lose(Kind::Req, ALL);
    net.connect_many((A, B), 128, Timing::default());
    let waiting = net.connect();
    net.replay_as(|rep: &mut Rep| {
        rep.set_remote_comm_id(waiting).set_local_comm_id(CommId(9)).set_local_qpn(offer(9).qpn)
    });
    assert_eq!(net.state(A, waiting), Some(State::Established));
    assert_eq!(port_window(&mut net), 384 - 128);
}

#[test]
fn each_port_has_its_own_window() {
    let mut net = Net::infiniband();
    let ask = |net: &mut Net| {
        for (port, lid) in [1, 2].into_iter().flat_map(|port| (1..=400).map(move |lid| (port, lid)))
        {
            let (mut path, connect) = (infiniband_path(A, B, port), Connect::new(net.offer()));
            path.remote_lid = Lid(0x1000 + lid);
            net.hosts[A].cm.connect(net.now, BY_ID, &Route::new(path), &connect).unwrap();
        }
    };
    assert_eq!(sent_at_once(&mut net, ask), 2 * 384);
}

#[test]
fn a_drep_counts_as_a_loss_only_if_it_follows_a_repeat_promptly() {
    // One sample of 2 ms gives a usual limit of 6 ms.
    for (after_repeat, window) in [(6, 127), (7, 128)] {
        let mut net = Net::roce();
        let (a, b) = net.requested();
        net.wait(ms(2));
        net.accept(b);
        net.establish(a);
        net.disconnect(A, a);
        net.wait(net.hosts[A].cm.poll_timeout().unwrap() - net.now + ms(after_repeat));
        net.disconnect(B, b);
        assert_eq!(net.wire.ladder(), "B:REP A:RTU A:DREQ A:DREQ B:DREP");
        assert_eq!(window_of(&mut net, B), window);
    }
}
