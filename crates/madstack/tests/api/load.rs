//! Many connections at once.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use madstack::{Cause, Connect, Connection, End, Listener, Stack};

use crate::pair::{Pair, SECOND, offer};

async fn open(stack: &Stack, to: SocketAddr, qpns: std::ops::Range<u32>) -> Vec<Connection> {
    let replies = qpns.map(|qpn| stack.connect(to, offer(qpn)));
    let opening = replies.map(|reply| async { reply.await.unwrap().establish(&[]).unwrap() });
    opening.collect::<FuturesUnordered<_>>().collect().await
}

async fn accept(
    stack: &Stack,
    listener: &Listener,
    count: u32,
    pause: Duration,
) -> Vec<Connection> {
    let mut accepting = Vec::new();
    for qpn in 0x80_0000..0x80_0000 + count {
        accepting.push(listener.next().await.unwrap().accept(offer(qpn)).unwrap());
        stack.sleep(pause).await;
    }
    join_all(accepting).await.into_iter().map(Result::unwrap).collect()
}

#[test]
fn ten_thousand_requests_reach_a_slow_listener_once_each() {
    let pair = Pair::new();
    pair.there.set_receive_queue(512, Duration::from_micros(200));
    let serving = accept(&pair.server, &pair.listener, 10_000, Duration::from_millis(2));
    let (active, passive) =
        pair.fabric.block_on(join(open(&pair.client, pair.address, 2..10_002), serving));
    let qpns: HashSet<_> = passive.iter().map(|connection| connection.remote().qpn).collect();
    assert_eq!([active.len(), qpns.len()], [10_000; 2]);
    assert!(pair.listener.next().wait_timeout(100 * SECOND).is_err());
    drop((active, passive));
    pair.assert_drains();
}

#[test]
fn two_hosts_open_thousands_to_each_other_without_a_repeat() {
    let pair = Pair::new();
    for host in [&pair.here, &pair.there] {
        host.set_receive_queue(512, Duration::from_micros(100));
    }
    let back = SocketAddr::from((pair.here.ipv4(), 7471));
    let listener = pair.client.listen(back).unwrap();
    let one_way = async |from, to, server, listener| {
        join(open(from, to, 2..3002), accept(server, listener, 3000, Duration::ZERO)).await
    };
    let (forth, back) = pair.fabric.block_on(join(
        one_way(&pair.client, pair.address, &pair.server, &pair.listener),
        one_way(&pair.server, back, &pair.client, &listener),
    ));
    assert_eq!([forth.1.len(), back.1.len()], [3000; 2]);
    assert_eq!(pair.client.stats().total().cm_tx_retries.total(), 0);
}

#[test]
fn a_hundred_thousand_timeouts_hold_up_no_other_connection() {
    let pair = Pair::new();
    let silent = SocketAddr::from((pair.fabric.add_host("silent").ipv4(), 1));
    let doomed: Vec<_> = (0x1000..0x1000 + 100_000)
        .map(|qpn| {
            let mut request = Connect::new(offer(qpn));
            request.timing.deadline = Some(SECOND);
            pair.client.connect(silent, request)
        })
        .collect();
    pair.fabric.run_for(SECOND - Duration::from_micros(1));
    let start = pair.client.now();
    let _served = pair.connect();
    assert!(pair.client.now() - start < SECOND / 100);
    let timed_out = |kind: &Cause| matches!(kind, Cause::Ended(End::TimedOut(_)));
    assert!(doomed.into_iter().all(|reply| timed_out(reply.wait().unwrap_err().kind())));
}
