//! A successor takes over.

use std::fs;
use std::thread;
use std::time::Duration;

use madstack::wire::cm::MessageKind;
use madstack::{Access, Cause, End, Stack};

use crate::bench::{Bench, connect, offer, own, wait};

#[test]
fn a_restart_between_any_two_steps_loses_nothing() {
    for when in 0..8 {
        let mut bench = Bench::new();
        let (client, server) = (bench.client(), bench.client());
        let listener = server.listen(own(0)).unwrap();
        let mut steps = 0..;
        // The step that follows is taken while the daemon is away, or has only just come.
        let mut step = |bench: &mut Bench| {
            if steps.next() == Some(when) {
                bench.restart();
            }
        };
        step(&mut bench);
        let reply = client.connect(listener.local_addr().unwrap(), offer(10).private_data("REQ"));
        step(&mut bench);
        let incoming = wait(listener.next()).unwrap();
        step(&mut bench);
        let accepting = incoming.accept(offer(11)).unwrap();
        step(&mut bench);
        let reply = wait(reply).unwrap();
        step(&mut bench);
        let active = reply.establish(&[]).unwrap();
        step(&mut bench);
        let passive = wait(accepting).unwrap();
        assert_eq!(active.qp_attributes().rts.sq_psn, passive.qp_attributes().rtr.rq_psn);
        step(&mut bench);
        let closed = active.disconnect_with(b"bye", None).unwrap();
        step(&mut bench);
        let end = wait(passive.closed());
        assert!(
            matches!(&end, End::PeerDisconnected(data) if data.trimmed() == b"bye"),
            "{when}: {end}"
        );
        drop(passive);
        assert!(wait(closed).is_clean(), "{when}");
        assert!(listener.next().wait_timeout(Duration::ZERO).is_err(), "{when}");
        bench.await_status(|status| status.tables.connections == 0 && status.failures == 0);
    }
}

#[test]
fn connections_and_counters_outlast_many_restarts_and_a_long_journal() {
    let mut bench = Bench::with_fixed_timers();
    let (client, server) = (bench.client(), bench.client());
    let listener = server.listen(own(7000)).unwrap();
    let mut open = Vec::new();
    for round in 0..5 {
        open.extend(
            (0..150).map(|number| connect(&client, &listener, 10 + 1000 * round + 2 * number)),
        );
        bench.restart();
    }
    bench.await_status(|status| status.states["ESTABLISHED"] == 1500 && status.clients == 2);
    assert_eq!(client.daemon().unwrap().entries().unwrap().len(), 1501);
    assert_eq!(bench.status().stats.total().cm_tx_msgs[MessageKind::Req], 750);
    assert_eq!(bench.status().stats.total().cm_tx_msgs[MessageKind::Dreq], 0);
    let journals = || {
        fs::read_dir(bench.dir.path())
            .unwrap()
            .filter(|file| {
                file.as_ref().unwrap().file_name().to_string_lossy().starts_with(".journal")
            })
            .count()
    };
    bench.await_status(|_| journals() == 1);
    for (active, passive) in open {
        drop(active);
        assert!(matches!(wait(passive.closed()), End::PeerDisconnected(_)));
    }
}

#[test]
fn a_port_stays_its_owners_until_that_returns() {
    let mut bench = Bench::new();
    let server = bench.client();
    let _listener = server.listen(own(7000)).unwrap();
    bench.restart();
    assert!(bench.client().listen(own(7000)).is_err());
}

#[test]
fn without_the_journal_listeners_return_and_connections_are_told() {
    let mut bench = Bench::new();
    let client = bench.client();
    let listener = client.listen(own(0)).unwrap();
    let (active, passive) = connect(&client, &listener, 10);
    bench.stop();
    fs::remove_dir_all(bench.dir.path()).unwrap();
    bench.start();
    assert_eq!([wait(active.closed()), wait(passive.closed())], [End::Lost, End::Lost]);
    // The new connection's listening end has the number that the lost one had.
    let (again, _passive) = connect(&client, &listener, 20);
    assert_eq!(wait(passive.disconnect()), End::Lost);
    let _later = connect(&client, &listener, 30);
    assert!(matches!(wait(again.disconnect()), End::Disconnected(_)));
}

#[test]
fn the_figures_of_a_daemon_that_does_not_answer_are_not_zero() {
    let mut bench = Bench::new();
    let client = bench.client();
    let _open = connect(&client, &client.listen(own(7000)).unwrap(), 10);
    let sent = client.stats().total().cm_tx_msgs.total();
    bench.stop();
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(client.try_tables().is_err()));
        scope.spawn(|| assert!(client.try_stats().is_err()));
        scope.spawn(|| assert_eq!(client.tables(), madstack::Tables::UNKNOWN));
        assert!(sent >= 3 && client.stats().total().cm_tx_msgs.total() == sent);
    });
}

#[test]
fn a_new_client_waits_for_the_successor_and_never_takes_the_port() {
    let mut bench = Bench::new();
    let old = bench.client();
    let listener = old.listen(own(7000)).unwrap();
    let (active, passive) = connect(&old, &listener, 10);
    bench.stop();

    let (asked, config) = (old.connect(own(7000), offer(20)), bench.config().access(Access::Auto));
    for error in [Stack::open_with(config.clone()).unwrap_err(), wait(asked).unwrap_err()] {
        assert!(matches!(error.kind(), Cause::DaemonAway { .. }), "{error}");
    }

    let waiting = thread::spawn(|| Stack::open_with(config));
    thread::sleep(Duration::from_millis(200));
    bench.start();
    let _new = connect(&waiting.join().unwrap().unwrap(), &listener, 30);
    drop(active);
    assert!(wait(passive.closed()).is_clean());
}
