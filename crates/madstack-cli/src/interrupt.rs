//! Ctrl-C and SIGTERM, so that a command can say goodbye to its peers.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use anyhow::{Context, Result};
use futures_util::future::{Either, select};
use futures_util::task::AtomicWaker;

use crate::exit;

static HAS_COME: AtomicBool = AtomicBool::new(false);
static WAITER: AtomicWaker = AtomicWaker::new();

/// From now on the first signal ends [`unless_interrupted`], and the second the process.
pub(crate) fn catch() -> Result<()> {
    let handler = || {
        if HAS_COME.swap(true, Ordering::SeqCst) {
            std::process::exit(exit::INTERRUPTED);
        }
        WAITER.wake();
    };
    ctrlc::set_handler(handler).context("cannot catch signals")
}

/// Runs `work`, unless a signal has come or comes first. One task at a time may use this.
pub(crate) async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Option<T> {
    let signal = poll_fn(|context| {
        WAITER.register(context.waker());
        if HAS_COME.load(Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    });
    match select(signal, std::pin::pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((result, _)) => Some(result),
    }
}
