//! A result that comes later.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::Stack;

/// The result of work that is under way. Block with [`Self::wait`], `.await` it on any runtime,
/// or add it to a [`Selector`](crate::Selector).
///
/// The work has begun, and goes on whether or not anyone waits. Only work of several steps, such
/// as a request to an address that must first be resolved, rests between them until it is waited
/// for. Unless its method says otherwise, dropping this cancels the work.
#[must_use = "dropping this cancels the work; `.wait()` or `.await` it"]
pub struct Pending<T> {
    future: BoxFuture<'static, T>,
    stack: Stack,
}

impl Stack {
    /// Makes any future one that can also be [waited for](Pending::wait).
    pub fn pending<T>(&self, future: impl Future<Output = T> + Send + 'static) -> Pending<T> {
        Pending { future: Box::pin(future), stack: self.clone() }
    }
}

impl<T> Pending<T> {
    /// Blocks until the result is there.
    pub fn wait(self) -> T {
        self.stack.block_on(self.future)
    }

    /// Blocks for at most `timeout`, which may be zero. If the result is not there by then, the
    /// work goes on, and this comes back to be waited for again.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T, Self> {
        let deadline = self.stack.now() + timeout;
        self.stack.block_until(Some(deadline), self.future.as_mut()).ok_or(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let polled = self.future.as_mut().poll(context);
        // A waker with no data wakes nobody, so its user only looks, as `now_or_never` does.
        if polled.is_pending() && !context.waker().data().is_null() && !ONLY_LOOKS.get() {
            self.stack.0.scheduler.on_await(context.waker());
        }
        polled
    }
}

thread_local! {
    static ONLY_LOOKS: Cell<bool> = const { Cell::new(false) };
}

/// Polls futures in a way that does not move a simulated fabric on.
///
/// This is for [`Selector`](crate::Selector) and our librdmacm, and no part of the API.
#[doc(hidden)]
pub fn without_awaiting<T>(poll: impl FnOnce() -> T) -> T {
    let before = ONLY_LOOKS.replace(true);
    let polled = poll();
    ONLY_LOOKS.set(before);
    polled
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
