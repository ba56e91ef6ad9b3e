//! Many results behind one descriptor.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Error, Result, Stack, without_awaiting};

/// A set of [`Pending`](crate::Pending)s or other futures, whose results are taken as they come.
///
/// Its descriptor is readable whenever [`Self::try_next`] may have one, so it fits into a loop
/// around `poll` or `epoll`. Such a loop needs no async runtime.
///
/// ```
/// # use std::time::Duration;
/// # let fabric = mad_sim::Fabric::new(1);
/// # let stack = madstack::Stack::open_on(fabric.add_host("host").transport())?;
/// let mut selector = madstack::Selector::new(&stack)?;
/// for seconds in [3, 1, 2] {
///     let sleep = stack.sleep(Duration::from_secs(seconds));
///     selector.add(async move {
///         sleep.await;
///         seconds
///     });
/// }
/// assert_eq!(std::iter::from_fn(|| selector.wait()).collect::<Vec<_>>(), [1, 2, 3]);
/// # Ok::<(), madstack::Error>(())
/// ```
pub struct Selector<'a, T> {
    futures: FuturesUnordered<BoxFuture<'a, T>>,
    signal: Arc<Signal>,
    stack: Stack,
}

impl<'a, T> Selector<'a, T> {
    /// An empty set, which waits on the clock of `stack`.
    pub fn new(stack: &Stack) -> Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|error| Error::system("make a selector", "open an eventfd", error))?;
        let signal = Arc::new(Signal { event, is_raised: AtomicBool::new(false) });
        Ok(Self { futures: FuturesUnordered::new(), signal, stack: stack.clone() })
    }

    /// Adds a future.
    pub fn add(&mut self, future: impl Future<Output = T> + Send + 'a) {
        self.futures.push(Box::pin(future));
        self.signal.wake_by_ref();
    }

    /// How many futures have yet to give their result.
    pub fn len(&self) -> usize {
        self.futures.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.futures.is_empty()
    }

    /// A result that is there now. Call it until it gives `None`, then poll the descriptor.
    pub fn try_next(&mut self) -> Option<T> {
        self.signal.clear();
        let waker = Waker::from(Arc::clone(&self.signal));
        match without_awaiting(|| self.futures.poll_next_unpin(&mut Context::from_waker(&waker))) {
            Poll::Ready(Some(result)) => {
                waker.wake();
                Some(result)
            }
            _ => None,
        }
    }

    /// Blocks until there is a result. `None` if the set is empty.
    pub fn wait(&mut self) -> Option<T> {
        self.wait_timeout(Duration::MAX)
    }

    /// Like [`Self::wait`], but also `None` after `timeout`.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<T> {
        // The futures now wake this thread, so the descriptor must lead back to `try_next`.
        self.signal.wake_by_ref();
        let deadline = (timeout != Duration::MAX).then(|| self.stack.now() + timeout);
        self.stack.block_until(deadline, Pin::new(&mut self.futures.next())).flatten()
    }
}

impl<T> AsFd for Selector<'_, T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.event.as_fd()
    }
}

impl<T> fmt::Debug for Selector<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selector").field("len", &self.len()).finish_non_exhaustive()
    }
}

struct Signal {
    event: EventFd,
    /// Saves the system call while the descriptor is readable already.
    is_raised: AtomicBool,
}

impl Signal {
    fn clear(&self) {
        // The only error is that it was not raised.
        let _ = self.event.read();
        self.is_raised.store(false, Ordering::SeqCst);
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_raised.swap(true, Ordering::SeqCst) {
            // The only error is a counter so high that it is readable anyway.
            let _ = self.event.write(1);
        }
    }
}
