//! The three ways to wait.

use std::os::fd::AsFd;

use madstack::Selector;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::pair::{Pair, SECOND, offer};

#[test]
fn a_blocking_server_runs_beside_a_blocking_client() {
    let Pair { fabric, client, listener, address, .. } = Pair::new();
    let server = fabric.spawn(move || {
        let connection = listener.next().wait()?.accept(offer(2))?.wait()?;
        Ok::<_, madstack::Error>(connection.closed().wait())
    });
    let connection = client.connect(address, offer(1)).wait().unwrap().establish(&[]).unwrap();
    assert!(connection.disconnect().wait().is_clean());
    assert!(server.join().unwrap().is_clean());
}

#[test]
fn futures_run_on_an_executor_that_knows_nothing_of_the_stack() {
    let pair = Pair::new();
    let client = async { Ok(pair.client.connect(pair.address, offer(1)).await?.establish(&[])?) };
    let server = async { pair.listener.next().await?.accept(offer(2))?.await };
    let (active, passive) =
        pair.fabric.block_on(futures_util::future::try_join(client, server)).unwrap();
    assert_eq!([active.remote().qpn.get(), passive.remote().qpn.get()], [2, 1]);
}

#[test]
fn a_selectors_descriptor_is_readable_when_a_result_is_there() {
    let is_readable = |selector: &Selector<'_, _>| {
        poll(&mut [PollFd::new(selector.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    };
    let pair = Pair::new();
    let mut selector = Selector::new(&pair.server).unwrap();
    assert!(!is_readable(&selector));
    selector.add(pair.listener.next());
    selector.add(pair.listener.next());
    assert!(selector.wait_timeout(SECOND).is_none());
    while is_readable(&selector) {
        assert!(selector.try_next().is_none());
    }

    let _replies = [1, 2].map(|qpn| pair.client.connect(pair.address, offer(qpn)));
    pair.fabric.run_for(SECOND);
    let mut qpns = Vec::new();
    while is_readable(&selector) {
        qpns.extend(
            selector.try_next().map(|incoming| incoming.unwrap().request().remote.qpn.get()),
        );
    }
    assert_eq!(qpns, [1, 2]);
    assert!(selector.is_empty());
}

#[test]
fn a_wait_that_is_given_up_loses_no_request() {
    let pair = Pair::new();
    let given_up = pair.listener.next().wait_timeout(SECOND).unwrap_err();
    let _reply = pair.client.connect(pair.address, offer(1));
    pair.fabric.run_for(SECOND);
    drop(given_up);
    assert_eq!(pair.listener.next().wait().unwrap().request().remote.qpn.get(), 1);
}

#[test]
fn handles_cross_threads() {
    fn is_shareable<T: Send + Sync>() {}
    fn is_sendable<T: Send>() {}
    is_shareable::<(madstack::Stack, madstack::Listener, madstack::Connection, madstack::Client)>();
    is_shareable::<(madstack::Error, madstack::Returned<madstack::Incoming>)>();
    is_sendable::<(madstack::Pending<()>, Selector<'static, ()>)>();
    let pair = Pair::new();
    let (active, passive) = pair.connect();
    std::thread::spawn(move || drop(active)).join().unwrap();
    assert!(passive.closed().wait().is_clean());
}

#[tokio::test]
async fn tokio_moves_the_fabric_on_and_its_own_timers_keep_pace() {
    let Pair { fabric, client, server, address, listener, .. } = Pair::new();
    drop(listener);
    let listener = server.listen_async(address).await.unwrap();
    fabric.lose_next::<madstack::wire::cm::Req>();
    let serving = tokio::spawn(async move {
        let incoming = listener.next().await.unwrap();
        let addresses = (incoming.peer_addr(), incoming.local_addr());
        // A clock that jumped would have the requester give up meanwhile.
        tokio::time::sleep(SECOND / 20).await;
        (incoming.accept(offer(2)).unwrap().await.unwrap(), addresses)
    });
    let reply = client.connect(address, offer(1)).await.unwrap();
    let addresses = (reply.local_addr(), reply.peer_addr());
    let _active = reply.establish(&[]).unwrap();
    assert_eq!((serving.await.unwrap().1, addresses.1), (addresses, Some(address)));
    assert!(client.stats_async().await.unwrap().total().cm_tx_retries.total() > 0);
}

#[test]
fn a_listener_learns_that_a_request_was_taken_back() {
    let pair = Pair::new();
    let request =
        madstack::Connect::new(offer(1)).timing(madstack::Timing::default().deadline(SECOND));
    let _reply = pair.client.connect(pair.address, request);
    let incoming = pair.listener.next().wait().unwrap();
    assert!(matches!(incoming.closed().wait_timeout(2 * SECOND), Ok(madstack::End::Rejected(_))));
}
