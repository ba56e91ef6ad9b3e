//! Opening all of `ping`'s connections, and closing them, a window at a time.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;
use std::{iter, mem};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use madstack::{Connection, End, MadeUpQpns, Qpn, RejReason, Stack, Target};

use super::Args;
use super::report::Report;

/// While a wide window fills, the replies are taken after each so many requests.
const BURST: u32 = 64;

pub(super) struct Round<'a> {
    pub(super) args: &'a Args,
    pub(super) stack: &'a Stack,
    pub(super) target: Target,
    pub(super) report: Report,
}

impl Round<'_> {
    pub(super) async fn probe(&mut self, qpn: Qpn) {
        // An interrupt leaves it at that.
        self.report.failures = 1;
        let (began, reply) =
            (self.stack.now(), self.stack.connect(self.target, self.args.request(qpn)));
        let taken_back = reply.await.and_then(|reply| Ok(reply.reject(RejReason::CONSUMER, &[])?));
        let took = micros_each(self.stack.now() - began, 1);
        match taken_back {
            Ok(()) => {
                let it = &mut self.report;
                (it.failures, it.connect_us, it.max_ms) = (0, took, took.round() / 1e3);
                (it.p50_ms, it.p99_ms) = (it.max_ms, it.max_ms);
            }
            Err(error) => self.report.count_error(&error),
        }
    }

    pub(super) async fn open(
        &mut self,
        qpns: &mut MadeUpQpns,
        open: &mut Vec<Connection>,
    ) -> Result<()> {
        let (args, stack, start) = (self.args, self.stack, self.stack.now());
        let (mut opening, mut times, mut left) = (FuturesUnordered::new(), Vec::new(), args.count);
        while left > 0 || !opening.is_empty() {
            let room = left.min(args.window - opening.len() as u32);
            for _ in 0..room.min(BURST) {
                let (began, reply) =
                    (stack.now(), stack.connect(self.target, args.request(qpns.take()?)));
                opening.push(async move {
                    Ok::<_, madstack::Error>((reply.await?.establish(&[])?, stack.now() - began))
                });
                left -= 1;
            }
            let mut take = |outcome| match outcome {
                Ok((connection, took)) => {
                    open.push(connection);
                    times.push(took);
                }
                Err(error) => {
                    self.report.count_error(&error);
                    // The rest would fail in the same way, and might each take a minute over it.
                    left = if open.is_empty() { 0 } else { left };
                }
            };
            if room > BURST {
                yield_now().await;
                iter::from_fn(|| opening.next().now_or_never()?).for_each(take);
            } else if let Some(outcome) = opening.next().await {
                take(outcome);
            }
        }
        self.report.connect_us = micros_each(stack.now() - start, args.count as usize);
        times.sort_unstable();
        let millis = |at: usize| times.get(at).map_or(0.0, |time| time.as_micros() as f64 / 1e3);
        (self.report.p50_ms, self.report.p99_ms) =
            (millis(times.len() / 2), millis(times.len() * 99 / 100));
        self.report.max_ms = millis(times.len().saturating_sub(1));
        Ok(())
    }

    pub(super) async fn close(&mut self, open: Vec<Connection>) {
        let (args, start, count) = (self.args, self.stack.now(), open.len());
        let closing = futures_util::stream::iter(open).map(|connection| async move {
            match connection.disconnect_with(&[], args.deadline) {
                Ok(closed) => closed.await,
                Err(_) => connection.disconnect().await,
            }
        });
        let mut ends = closing.buffer_unordered(args.window as usize);
        while let Some(end) = ends.next().await {
            match end {
                End::TimedOut(_) => self.report.unconfirmed_disconnects += 1,
                end if end.is_clean() => {}
                end => {
                    self.report.failures += 1;
                    let message = format!("lost a connection to {}: {end}", self.target);
                    *self.report.errors.entry(message).or_default() += 1;
                }
            }
        }
        self.report.disconnect_us = micros_each(self.stack.now() - start, count);
    }
}

/// Lets the stack read its MADs, which may be this thread's job.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn micros_each(total: Duration, count: usize) -> f64 {
    (total.as_nanos() / 100 / count.max(1) as u128) as f64 / 10.0
}
