//! Each order of teardown, and what each dropped handle sends.

use std::net::SocketAddr;
use std::time::Duration;

use madstack::wire::cm::Dreq;
use madstack::{Cause, End, RejReason, Stack};

use crate::pair::{Pair, SECOND, offer};

#[test]
fn either_end_disconnects_and_both_are_closed_then_released() {
    for (server_begins, messages) in [(false, ">DREQ <DREP"), (true, "<DREQ >DREP")] {
        let pair = Pair::new();
        let (active, passive) = pair.connect();
        let (first, second) = if server_begins { (passive, active) } else { (active, passive) };
        assert_eq!(pair.messages(), ">REQ <REP >RTU");

        let closed = first.disconnect_with(b"bye", None).unwrap();
        let End::PeerDisconnected(data) = second.closed().wait() else { panic!() };
        assert_eq!(data.trimmed(), b"bye");
        assert!(matches!(second.disconnect().wait(), End::PeerDisconnected(_)));
        assert!(matches!(closed.wait(), End::Disconnected(_)));
        assert_eq!(pair.messages(), messages);

        let in_timewait = first.released().wait_timeout(SECOND / 10).unwrap_err();
        drop(first);
        in_timewait.wait();
        second.released().wait();
        pair.assert_drains();
    }
}

#[test]
fn crossed_disconnects_are_clean_at_both_ends() {
    let pair = Pair::new();
    let (active, passive) = pair.connect();
    let ends = [active.disconnect(), passive.disconnect()].map(|closed| closed.wait());
    assert!(matches!(ends, [End::Disconnected(_), End::Disconnected(_)]), "{ends:?}");
    pair.assert_drains();
}

#[test]
fn a_peer_application_that_ignores_the_dreq_holds_up_neither_end() {
    let pair = Pair::new();
    let (active, passive) = pair.connect();
    assert!(active.disconnect().wait_timeout(SECOND).unwrap().is_clean());
    pair.assert_drains();
    assert!(passive.closed().wait().is_clean());
}

#[test]
fn disconnecting_from_a_dead_peer_ends_by_the_deadline() {
    let pair = Pair::new();
    let (active, _passive) = pair.connect();
    pair.there.restart();
    let start = pair.client.now();
    let end = active.disconnect_with(&[], Some(2 * SECOND)).unwrap().wait();
    assert!(matches!(end, End::TimedOut(silence) if silence.by_deadline), "{end}");
    assert_eq!(pair.client.now() - start, 2 * SECOND);
    pair.assert_drains();
    assert_eq!(active.closed().wait(), end);
}

#[test]
fn a_dropped_connect_takes_its_request_back() {
    let pair = Pair::new();
    let reply = pair.client.connect(pair.address, offer(1));
    let incoming = pair.listener.next().wait().unwrap();
    drop(reply);
    pair.fabric.run_for(SECOND);
    let error = incoming.accept(offer(2)).unwrap().wait().unwrap_err();
    assert_eq!(error.rejection().unwrap().reason, RejReason::TIMEOUT);
    assert_eq!(pair.messages(), ">REQ >REJ");
    pair.assert_drains();
}

#[test]
fn a_reject_that_crosses_a_cancel_is_no_error() {
    let pair = Pair::new();
    let reply = pair.client.connect(pair.address, offer(1));
    let incoming = pair.listener.next().wait().unwrap();
    drop(reply);
    incoming.reject(RejReason::CONSUMER, &[]).unwrap();
    pair.assert_drains();
    assert_eq!(pair.messages(), ">REQ >REJ <REJ");
}

#[test]
fn a_request_that_was_given_up_never_reaches_the_application() {
    let pair = Pair::new();
    for qpn in 1..100 {
        let reply = pair.client.connect(pair.address, offer(qpn));
        assert!(reply.wait_timeout(SECOND).is_err());
    }
    let _reply = pair.client.connect(pair.address, offer(100));
    pair.fabric.run_for(SECOND);
    assert_eq!(pair.listener.next().wait().unwrap().request().remote.qpn.get(), 100);
}

#[test]
fn a_dropped_request_or_reply_is_rejected() {
    let pair = Pair::new();
    let reply = pair.client.connect(pair.address, offer(1));
    drop(pair.listener.next().wait());
    assert_eq!(reply.wait().unwrap_err().rejection().unwrap().reason, RejReason::CONSUMER);

    let reply = pair.client.connect(pair.address, offer(1));
    let accepting = pair.listener.next().wait().unwrap().accept(offer(2)).unwrap();
    drop(reply.wait());
    assert_eq!(accepting.wait().unwrap_err().rejection().unwrap().reason, RejReason::CONSUMER);

    let reply = pair.client.connect(pair.address, offer(3));
    drop(pair.listener.next().wait().unwrap().accept(offer(4)));
    pair.fabric.run_for(SECOND);
    let returned = reply.wait().unwrap().establish(&[]).unwrap_err();
    assert_eq!(returned.error.rejection().unwrap().reason, RejReason::CONSUMER);
    pair.assert_drains();
}

#[test]
fn a_listener_dropped_with_requests_pending_rejects_them_and_frees_its_port() {
    let Pair { fabric, client, server, listener, address, .. } = Pair::new();
    let reply = client.connect(address, offer(1));
    fabric.run_for(SECOND);
    let (before, next) = (fabric.now(), listener.next());
    drop(listener);
    assert_eq!(fabric.now(), before);
    assert_eq!(next.wait().unwrap_err().kind(), &Cause::Closed);
    assert_eq!(reply.wait().unwrap_err().rejection().unwrap().reason, RejReason::CONSUMER);
    let later = client.connect(address, offer(1)).wait().unwrap_err();
    assert_eq!(later.rejection().unwrap().reason, RejReason::INVALID_SERVICE_ID);
    drop(server.listen(address).unwrap());
}

#[test]
fn a_stack_repeats_its_dreq_after_its_last_handle_has_gone() {
    let pair = Pair::new();
    let (active, passive) = pair.connect();
    let Pair { fabric, client, here, .. } = pair;
    fabric.lose_next::<Dreq>();
    drop((active, client));
    assert!(passive.closed().wait().is_clean());
    fabric.run_for(SECOND);
    let successor = Stack::open_on(here.transport()).unwrap();
    successor.claim_cm(here.port()).unwrap();
}

#[test]
fn shutdown_closes_every_handle_and_frees_the_cm_class() {
    let pair = Pair::new();
    let (active, passive) = pair.connect();
    let successor = Stack::open_on(pair.there.transport()).unwrap();
    assert!(successor.listen(SocketAddr::from(([0; 4], 1))).is_err());

    pair.server.clone().shutdown().wait();
    assert!(matches!(passive.closed().wait_timeout(Duration::ZERO), Ok(End::Disconnected(_))));
    assert!(matches!(active.closed().wait(), End::PeerDisconnected(_)));
    assert_eq!(pair.listener.next().wait().unwrap_err().kind(), &Cause::Closed);
    drop(successor.listen(SocketAddr::from(([0; 4], 1))).unwrap());
}
