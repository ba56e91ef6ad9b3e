//! The real clock, and the thread that waits for descriptors.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io, mem, thread};

use mad_agent::Instant;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use umad_sys::Readiness;

use super::device::Device;
use super::relay::{self, Relay};
use crate::{Driver, Scheduler};

/// Nothing can interrupt the preload's `poll`, so this is how late a wake can be there.
const PRELOAD_WAIT: Duration = Duration::from_millis(10);

// What the driver's thread is doing. Only a sleeping one costs a system call to wake.
const RUNNING: u8 = 0;
const SLEEPING: u8 = 1;
const WOKEN: u8 = 2;

/// The name under which a descriptor is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub(super) u64);

impl Token {
    const WAKE: Self = Self(0);
    pub(super) const NETLINK: Self = Self(1);
    pub(super) const FIRST_DEVICE: Self = Self(2);
}

/// The [`Scheduler`] of real time: a thread that gives its driver a turn when a descriptor is ready.
#[derive(Clone, Debug)]
pub struct Reactor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    epoch: std::time::Instant,
    epoll: Epoll,
    wake: EventFd,
    state: AtomicU8,
    /// Whoever holds this waits for the descriptors, and gives the driver its turn.
    wheel: Mutex<Option<Wheel>>,
    relay: Relay,
    ready: Mutex<Vec<(Token, Readiness)>>,
    /// The one device of ibsim's preload, which epoll does not know.
    preloaded: OnceLock<(Token, Arc<dyn Device>)>,
}

struct Wheel {
    driver: Driver,
    next_turn: Option<Instant>,
}

impl fmt::Debug for Wheel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel").field("next_turn", &self.next_turn).finish_non_exhaustive()
    }
}

impl Reactor {
    /// A reactor that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        // Each write is an edge, so the count never needs reading.
        let edge = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        epoll.add(&wake, EpollEvent::new(edge, Token::WAKE.0))?;
        Ok(Self(Arc::new(Shared {
            epoch: std::time::Instant::now(),
            epoll,
            wake,
            state: AtomicU8::new(RUNNING),
            wheel: Mutex::default(),
            relay: Relay::default(),
            ready: Mutex::default(),
            preloaded: OnceLock::new(),
        })))
    }

    pub(super) fn watch(&self, fd: BorrowedFd<'_>, token: Token) -> io::Result<()> {
        Ok(self.0.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token.0))?)
    }

    /// Gives the driver turns while `socket` is readable, or if `is_blocked`, writable.
    /// A second call changes that.
    pub fn watch_socket(&self, socket: BorrowedFd<'_>, is_blocked: bool) -> io::Result<()> {
        let output = if is_blocked { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
        let mut event = EpollEvent::new(EpollFlags::EPOLLIN | output, Token::WAKE.0);
        Ok(self.0.epoll.modify(socket, &mut event).or_else(|_| self.0.epoll.add(socket, event))?)
    }

    /// Stops watching a socket. Closing it is not enough: a forked child may hold it too.
    pub fn forget_socket(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        Ok(self.0.epoll.delete(socket)?)
    }

    pub(super) fn watch_device(&self, device: &Arc<dyn Device>, token: Token) -> io::Result<()> {
        match device.as_real_fd() {
            Some(fd) => self.watch(fd, token),
            None => (self.0.preloaded.set((token, Arc::clone(device))))
                .map_err(|_| io::Error::other("ibsim gives a process one port")),
        }
    }

    /// Closing is not enough: a forked child may hold the descriptor too.
    pub(super) fn forget(&self, device: &dyn Device) {
        if let Some(fd) = device.as_real_fd()
            && let Err(error) = self.0.epoll.delete(fd)
        {
            tracing::debug!(%error, "cannot stop watching a umad device");
        }
    }

    pub(super) fn is_preloaded(&self) -> bool {
        self.0.preloaded.get().is_some()
    }

    /// The descriptors that the latest wait found ready, once.
    pub(super) fn take_ready(&self) -> Vec<(Token, Readiness)> {
        mem::take(&mut self.0.ready.lock())
    }

    /// Waits for a descriptor or a wake. A signal may end the wait early.
    pub(super) fn wait(&self, timeout: Duration) {
        let ready = if let Some((token, device)) = self.0.preloaded.get() {
            match device.poll(timeout.min(PRELOAD_WAIT)) {
                Ok(Readiness::Idle) | Err(_) => Vec::new(),
                Ok(readiness) => vec![(*token, readiness)],
            }
        } else {
            let mut events = [EpollEvent::empty(); 64];
            let millis = timeout.as_nanos().div_ceil(1_000_000);
            let timeout = EpollTimeout::try_from(millis).unwrap_or(EpollTimeout::MAX);
            let count = self.0.epoll.wait(&mut events, timeout).unwrap_or(0);
            let describe = |event: &EpollEvent| match event.events() {
                EpollFlags::EPOLLIN => (Token(event.data()), Readiness::Readable),
                _ => (Token(event.data()), Readiness::Gone),
            };
            events[..count]
                .iter()
                .map(describe)
                .filter(|(token, _)| *token != Token::WAKE)
                .collect()
        };
        *self.0.ready.lock() = ready;
    }

    /// Waits until the driver's turn has come, but not past `limit`, and gives it that turn.
    /// `false` once it has ended.
    pub(super) fn lap(&self, limit: Option<Instant>) -> bool {
        let (state, mut wheel) = (&self.0.state, self.0.wheel.lock());
        let Some(Wheel { driver, next_turn }) = &mut *wheel else { return false };
        let is_woken = state.swap(SLEEPING, Ordering::AcqRel) == WOKEN;
        self.wait(match next_turn.iter().chain(&limit).min() {
            _ if is_woken => Duration::ZERO,
            Some(&at) => at - self.now(),
            None => Duration::MAX,
        });
        // A swap, so that the turn sees all that was done before a wake which it absorbs.
        state.swap(RUNNING, Ordering::AcqRel);
        match driver().continue_value() {
            Some(next) => *next_turn = next,
            None => *wheel = None,
        }
        wheel.is_some()
    }

    pub(super) fn relay(&self) -> &Relay {
        &self.0.relay
    }
}

impl Scheduler for Reactor {
    fn now(&self) -> Instant {
        Instant::ZERO + self.0.epoch.elapsed()
    }

    fn start(&self, driver: Driver) -> io::Result<()> {
        let reactor = self.clone();
        let run = move || {
            *reactor.0.wheel.lock() = Some(Wheel { driver, next_turn: Some(Instant::ZERO) });
            while reactor.lap(None) {
                reactor.relay().stand_by(&reactor);
            }
        };
        thread::Builder::new().name("madstack".into()).spawn(run).map(drop)
    }

    fn wake(&self) {
        if self.0.state.swap(WOKEN, Ordering::AcqRel) == SLEEPING
            && !self.is_preloaded()
            && let Err(error) = self.0.wake.write(1)
        {
            tracing::warn!(%error, "cannot wake the driver");
        }
    }

    fn block(
        &self,
        deadline: Option<Instant>,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool {
        relay::block(self, deadline, poll)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn no_wake_is_lost_whether_the_driver_runs_or_sleeps() {
        let (reactor, (turns, seen)) = (Reactor::new().unwrap(), mpsc::channel());
        let driver = move || match turns.send(()) {
            Ok(()) => ControlFlow::Continue(None),
            Err(_) => ControlFlow::Break(()),
        };
        reactor.start(Box::new(driver)).unwrap();
        for _ in 0..2000 {
            seen.recv_timeout(Duration::from_secs(60)).unwrap();
            reactor.wake();
        }
        drop(seen);
        reactor.wake();
    }

    #[test]
    fn blocking_ends_by_the_waker_or_at_the_deadline() {
        let reactor = Reactor::new().unwrap();
        let deadline = reactor.now() + Duration::from_millis(5);
        assert!(!reactor.block(Some(deadline), &mut |_| Poll::Pending));
        assert!(reactor.now() >= deadline);
        assert!(reactor.block(Some(deadline), &mut |_| Poll::Ready(())));

        let mut waking = None;
        assert!(reactor.block(None, &mut |context| {
            let waker = context.waker().clone();
            let earlier = waking.replace(thread::spawn(|| waker.wake()));
            if earlier.is_some() { Poll::Ready(()) } else { Poll::Pending }
        }));
    }
}
