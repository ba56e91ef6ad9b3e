//! The rules of sharing, each against a client that breaks it. Those between users are in the lab.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use mad_engine::protocol::{Cursor, Question, Request, Response, Token};
use mad_engine::{Decision, Handle, Notice};
use madstack::wire::cm::MessageKind;
use madstack::{Cause, CmError, End, Listener, Pending, RejReason, Reply, Service, Stack};

use crate::bench::{Bench, connect, offer, own, wait};
use crate::raw::{Raw, ask_for, frame, listen};

/// Checks that a new client can listen, connect and disconnect.
pub(crate) fn assert_serves_another(bench: &Bench) {
    let client = bench.client();
    let listener = client.listen(own(0)).unwrap();
    assert_closes_cleanly(connect(&client, &listener, 0x60_0000));
}

pub(crate) fn assert_closes_cleanly(ends: (madstack::Connection, madstack::Connection)) {
    let (active, passive) = ends;
    let closed = active.disconnect_with(b"ours", None).unwrap();
    let end = wait(passive.closed());
    assert!(matches!(&end, End::PeerDisconnected(data) if data.trimmed() == b"ours"), "{end}");
    drop(passive);
    assert!(wait(closed).is_clean());
}

fn ask_many(client: &Stack, port: u16, count: u32) -> Vec<Pending<madstack::Result<Reply>>> {
    (0..count).map(|number| client.connect(own(port), offer(0x1000 + number))).collect()
}

#[track_caller]
fn assert_no_resources(reply: Pending<madstack::Result<Reply>>) {
    assert_eq!(wait(reply).unwrap_err().rejection().unwrap().reason, RejReason::NO_RESOURCES);
}

#[track_caller]
fn assert_quota(error: &madstack::Error, name: &str) {
    assert!(matches!(error.kind(), Cause::Quota { what, .. } if what == name), "{error}");
}

#[test]
fn anothers_handles_are_out_of_reach() {
    let bench = Bench::new();
    let (mut owner, _) = Raw::listening(&bench, 7000);
    owner.send(&ask_for(3, 7000, offer(10)));
    let arrival = owner.arrival();

    let (mut thief, _) = Raw::welcomed(&bench);
    for handle in [Handle(1), Handle(3), arrival] {
        thief.decide(handle, Decision::Accept(offer(66)));
        thief.decide(handle, Decision::Reject(RejReason::CONSUMER, Vec::new()));
        thief.send(&Request::Close { handle });
        thief.send(&Request::Check { handle, phase: Default::default() });
    }
    let is_lost = |it: &Response| {
        matches!(it, Response::Notice { notice: Notice::Closed(End::Lost) | Notice::Done, .. })
    };
    let heard = thief.sync();
    assert!(heard.len() == 6 && heard.iter().all(is_lost), "{heard:?}");

    assert!(owner.sync().is_empty());
    let status = bench.status();
    assert_eq!([status.listeners, status.states["REQ_SENT"], status.states["REQ_RCVD"]], [1; 3]);
}

#[test]
fn a_session_needs_its_token_and_has_one_client() {
    let mut bench = Bench::new();
    let (_owner, token) = Raw::listening(&bench, 7000);
    assert!(Raw::claiming(&bench, Some(token)).goodbye().contains("another client's"));

    bench.restart();
    let mut guesser = Raw::claiming(&bench, Some(Token([token.0[0], !token.0[1]])));
    assert!(matches!(guesser.next(), Some(Response::Welcome { is_resumed: false, .. })));
    guesser.send(&listen(1, 7000));
    let cause = guesser.find(|it| if let Notice::Failed(cause) = it { Some(cause) } else { None });
    assert!(matches!(cause, Cause::Cm(CmError::InUse(_))), "{cause}");

    let heard = Raw::claiming(&bench, Some(token)).sync();
    let [Response::Welcome { is_resumed: true, .. }, Response::Listening { .. }] = heard[..] else {
        panic!("{heard:?}")
    };
}

#[test]
fn a_port_is_in_use_by_whatever_name() {
    let bench = Bench::new();
    let listener = bench.client().listen(own(7000)).unwrap();
    let (other, any) = (bench.client(), |ip: &str| format!("{ip}:7000").parse().unwrap());
    let by_address = ["0.0.0.0", "[::]", "127.0.0.1", "[::ffff:192.0.2.1]"].map(any);
    let names = by_address.map(|address: std::net::SocketAddr| Service::from(address));
    for name in names.into_iter().chain([listener.service().id().into()]) {
        let error = other.listen(name).unwrap_err();
        assert!(matches!(error.kind(), Cause::Cm(CmError::InUse(_))), "{name}: {error}");
    }
    drop(listener);
    bench.await_status(|status| status.listeners == 0);
    drop(other.listen(own(7000)).unwrap());
}

#[test]
fn the_quotas_of_clients_and_listeners_hold_over_all_of_a_users_clients() {
    let bench = Bench::with(|it| (it.quotas.clients, it.quotas.listeners) = (2, 2));
    let (first, second) = (bench.client(), bench.client());
    let error = Stack::open_with(bench.config()).unwrap_err().to_string();
    assert!(error.contains("2 clients") && error.contains("quota"), "{error}");

    let listeners: Vec<Listener> = (0..2).map(|_| first.listen(own(0)).unwrap()).collect();
    assert_quota(&second.listen(own(0)).unwrap_err(), "listeners");
    drop((listeners, first));
    bench.await_status(|status| status.clients == 1 && status.listeners == 0);
    assert_serves_another(&bench);
}

#[test]
fn the_last_quarter_of_the_ephemeral_ports_is_kept_for_users_with_few() {
    let bench = Bench::with(|it| it.stack.cm.ephemeral_ports = 5000..=5099);
    let client = bench.client();
    let held: Vec<_> = std::iter::from_fn(|| client.bind(own(0)).ok()).collect();
    let free = client.source_ports(madstack::PortSpace::TCP, 1)[0];
    let refusal = client.bind(own(free)).unwrap_err().to_string();
    assert!(held.len() == 75 && refusal.contains("fewer than 64 listeners"), "{refusal}");
    assert_closes_cleanly(connect(&client, &client.listen(own(7000)).unwrap(), 10));
}

#[test]
fn the_quota_of_ids_refuses_calls_and_peers() {
    let bench = Bench::with(|it| it.quotas.ids = 4);
    let client = bench.client();
    let listener = client.listen(own(7000)).unwrap();
    let ends = connect(&client, &listener, 10);
    assert_no_resources(client.connect(own(7000), offer(20)));
    wait(client.flush());
    let _fourth = client.listen(own(7001)).unwrap();
    assert_quota(&wait(client.connect(own(7000), offer(30))).unwrap_err(), "IDs");
    assert_quota(&client.listen(own(7002)).unwrap_err(), "IDs");
    assert_closes_cleanly(ends);
}

#[test]
fn a_client_that_stops_reading_gets_no_more_requests_and_loses_no_event() {
    let bench = Bench::with(|it| (it.quotas.queued_events, it.stack.cm.window) = (800, 4096));
    let (mut deaf, _) = Raw::listening(&bench, 7000);
    let client = bench.client();
    let mut taken = Vec::new();
    // In bursts of less than its share, so only what it has not read counts against it.
    while bench.status().refusals == 0 {
        assert!(taken.len() < 20_000);
        let first = 0x1000 + taken.len() as u32;
        taken.extend((first..first + 50).map(|qpn| client.connect(own(7000), offer(qpn))));
        bench.await_status(|it| it.states["REQ_RCVD"] + it.refusals as usize == taken.len());
    }
    assert_no_resources(taken.pop().unwrap());
    assert_serves_another(&bench);

    let undecided = bench.status().states["REQ_RCVD"];
    assert_eq!(deaf.sync().len(), undecided);
    let _again = client.connect(own(7000), offer(10));
    deaf.arrival();
}

#[test]
fn a_client_that_keeps_up_is_served_though_its_user_is_over_the_quota_of_events() {
    let bench = Bench::with(|it| it.quotas.queued_events = 16);
    let (mut deaf, _) = Raw::listening(&bench, 7000);
    let question = frame(&Request::Ask { handle: Handle(3), question: Question::Status });
    deaf.write(&question.repeat(2000));
    let client = bench.client();
    // Until its socket is full, a request still reaches it.
    let mut asked = Vec::new();
    while bench.status().refusals == 0 {
        assert!(asked.len() < 1000);
        asked.push(client.connect(own(7000), offer(0x1000 + asked.len() as u32)));
        bench.await_status(|it| it.states["REQ_RCVD"] + it.refusals as usize == asked.len());
    }
    // Each of these rounds takes one more of its questions.
    (0..100).for_each(|_| drop(client.daemon().unwrap().status()));
    assert_serves_another(&bench);
}

#[test]
fn requests_do_not_pile_up_for_a_client_that_is_away() {
    let mut bench = Bench::with(|it| it.quotas.queued_events = 80);
    let _absent = Raw::listening(&bench, 7000);
    bench.restart();
    let mut asked = ask_many(&bench.client(), 7000, 30);
    asked.drain(10..).for_each(assert_no_resources);
    assert_eq!(bench.status().states["REQ_RCVD"], 10);
}

#[test]
fn catching_up_after_a_restart_counts_against_no_quota() {
    let mut bench = Bench::with(|it| it.stack.cm.window = 4096);
    let (_busy, token) = Raw::listening(&bench, 7000);
    let client = bench.client();
    let _asked = ask_many(&client, 7000, 500);
    bench.await_status(|status| status.states["REQ_RCVD"] == 500);
    bench.settings.quotas.queued_events = 80;
    bench.restart();

    let _returned = Raw::claiming(&bench, Some(token));
    bench.await_status(|status| status.clients_away == 0);
    let _next = client.connect(own(7000), offer(10));
    bench.await_status(|status| status.states["REQ_RCVD"] == 501 || status.refusals > 0);
    assert_eq!(bench.status().refusals, 0);
}

#[test]
fn others_are_served_while_a_client_floods_the_socket() {
    let bench = Bench::new();
    let (mut flooder, _) = Raw::welcomed(&bench);
    let (mut output, is_enough) = (flooder.socket.try_clone().unwrap(), AtomicBool::new(false));
    let question = Question::Entries(Cursor::default());
    let flood = [
        Request::Check { handle: Handle(1), phase: Default::default() },
        Request::Ask { handle: Handle(3), question },
    ];
    let flood: Vec<u8> = flood.iter().flat_map(|request| frame(request).repeat(500)).collect();
    thread::scope(|scope| {
        scope.spawn(|| {
            let began = std::time::Instant::now();
            while !is_enough.load(Ordering::Relaxed) && began.elapsed() < crate::bench::LIMIT {
                output.write_all(&flood).unwrap();
            }
            output.shutdown(std::net::Shutdown::Write).unwrap();
        });
        flooder.next().unwrap();
        scope.spawn(|| while flooder.next().is_some() {});
        assert_serves_another(&bench);
        is_enough.store(true, Ordering::Relaxed);
    });
    assert_eq!(bench.status().clients_ended, 0);
}

#[test]
fn one_clients_requests_do_not_hold_up_anothers_to_the_same_peer() {
    // Requests that get no answer leave at 16 a second, so the last would wait for two minutes.
    let bench = Bench::with(|it| it.stack.cm.window = 8);
    let (mut flooder, _) = Raw::listening(&bench, 7000);
    (0..2000).for_each(|n| flooder.send(&ask_for(3 + 2 * n, 7000, offer(0x1000 + n as u32))));
    flooder.sync();
    assert_serves_another(&bench);
    assert!(bench.status().states["REQ_RCVD"] < 2000);
}

#[test]
fn a_flood_of_reqs_fills_only_bounded_tables_and_connections_are_still_served() {
    let bench = Bench::with(|it| {
        (it.quotas.backlog, it.stack.cm.max_remembered, it.stack.cm.window) = (50, 100, 4096);
    });
    let client = bench.client();
    let listener = client.listen(own(7001)).unwrap();
    let ends = connect(&client, &listener, 10);
    let _undecided = Raw::listening(&bench, 7000);
    let flooder = bench.client();
    let (_dropped, rejected) = (ask_many(&flooder, 7000, 400), own(7002));
    let rejected: Vec<_> = (0..400).map(|n| flooder.connect(rejected, offer(0x2000 + n))).collect();
    assert_closes_cleanly(ends);
    rejected.into_iter().for_each(|reply| drop(wait(reply).unwrap_err()));

    let status = bench.status();
    assert!(status.stats.total().cm_rx_msgs[MessageKind::Req] > 800);
    assert_eq!((status.states["REQ_RCVD"], status.tables.remembered), (50, 100));
    assert_eq!(flooder.daemon().unwrap().failures().unwrap().len(), 256);
}

#[test]
fn a_client_that_does_not_return_in_time_loses_its_port() {
    let mut bench = Bench::with(|it| it.return_time = Duration::from_millis(1));
    let (_absent, token) = Raw::listening(&bench, 7000);
    bench.restart();
    bench.await_status(|status| status.listeners == 0);
    let _taken = bench.client().listen(own(7000)).unwrap();
    let heard = Raw::claiming(&bench, Some(token)).sync();
    assert!(matches!(heard[..], [Response::Welcome { is_resumed: false, .. }]), "{heard:?}");
}
