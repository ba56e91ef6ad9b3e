//! The real clock, and the thread that waits for descriptors.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io, thread};

use mad_agent::{Instant, Namespace};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use parking_lot::Mutex;
use umad_sys::Readiness;

use super::device::Device;
use super::leader::{self, Leadership};
use crate::{CloseOnFork, Driver, Scheduler};

/// Nothing can interrupt the preload's `poll`, so this is how late a wake can be there.
const PRELOAD_WAIT: Duration = Duration::from_millis(10);

/// The most descriptors that one wait reports. Epoll gives the others their turn in the next.
const EVENTS: usize = 64;
/// The deadline of a reactor that nobody wants woken.
const NEVER: u64 = u64::MAX;

/// The name under which a descriptor is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub(super) u64);

impl Token {
    const WAKE: Self = Self(0);
    const TIMER: Self = Self(1);
    pub(super) const FIRST_DEVICE: Self = Self(2);
    /// The bit that marks the notifications of a namespace.
    const NETLINK: u64 = 1 << 62;
    /// The bit that marks a name of the caller's.
    const NAMED: u64 = 1 << 63;

    pub(super) const fn of_namespace(namespace: Namespace) -> Self {
        Self(Self::NETLINK | namespace.0)
    }

    pub(super) fn namespace(self) -> Option<Namespace> {
        self.0.checked_sub(Self::NETLINK).map(Namespace)
    }
}

/// What a descriptor is watched for. Its end is always reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    /// That it can be read.
    pub input: bool,
    /// That it can be written.
    pub output: bool,
}

impl Interest {
    /// Only that it can be read.
    pub const INPUT: Self = Self { input: true, output: false };
}

/// The [`Scheduler`] of real time: a thread that gives its driver a turn when a descriptor is ready.
#[derive(Clone, Debug)]
pub struct Reactor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    _close_on_fork: [CloseOnFork; 3],
    epoch: std::time::Instant,
    epoll: Epoll,
    wake: EventFd,
    /// It ends the waits. A timeout of `epoll` would set and cancel a kernel timer for each one.
    timer: TimerFd,
    /// When that fires, in nanoseconds. It is never put off, since an early turn does no harm.
    armed: Mutex<u64>,
    /// The earliest deadline given to [`Scheduler::wake_by`] since the last wait, in nanoseconds.
    due: AtomicU64,
    /// Only a sleeping thread costs a system call to wake.
    is_sleeping: AtomicBool,
    /// Whoever holds this waits for the descriptors, and gives the driver its turn.
    event_loop: Mutex<Option<EventLoop>>,
    leadership: Leadership,
    own_thread: OnceLock<thread::ThreadId>,
    to_join: Mutex<Option<thread::JoinHandle<()>>>,
    ready: Mutex<Ready>,
    has_named: AtomicBool,
    /// The one device of ibsim's preload, which epoll does not know.
    preloaded: OnceLock<(Token, Arc<dyn Device>)>,
}

/// What the latest wait found.
#[derive(Debug, Default)]
struct Ready {
    own: VecDeque<(Token, Readiness)>,
    named: VecDeque<u64>,
}

struct EventLoop {
    driver: Driver,
    next_turn: Option<Instant>,
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventLoop").field("next_turn", &self.next_turn).finish_non_exhaustive()
    }
}

impl Reactor {
    /// A reactor that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        // Each write and each expiry is an edge, so the counts never need reading.
        let edge = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        epoll.add(&wake, EpollEvent::new(edge, Token::WAKE.0))?;
        epoll.add(&timer, EpollEvent::new(edge, Token::TIMER.0))?;
        Ok(Self(Arc::new(Shared {
            _close_on_fork: [epoll.0.as_fd(), wake.as_fd(), timer.as_fd()].map(CloseOnFork::new),
            epoch: std::time::Instant::now(),
            epoll,
            wake,
            timer,
            armed: Mutex::new(NEVER),
            due: AtomicU64::new(NEVER),
            is_sleeping: AtomicBool::new(false),
            event_loop: Mutex::default(),
            leadership: Leadership::default(),
            own_thread: OnceLock::new(),
            to_join: Mutex::default(),
            ready: Mutex::default(),
            has_named: AtomicBool::new(false),
            preloaded: OnceLock::new(),
        })))
    }

    pub(super) fn watch(&self, fd: BorrowedFd<'_>, token: Token) -> io::Result<()> {
        Ok(self.0.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token.0))?)
    }

    /// Gives the driver turns while `socket` is readable, or if `is_blocked`, writable.
    /// A second call changes that.
    pub fn watch_socket(&self, socket: BorrowedFd<'_>, is_blocked: bool) -> io::Result<()> {
        self.watch_as(socket, Token::WAKE, Interest { input: true, output: is_blocked })
    }

    /// Has [`Self::pop_named`] give `name`, which is below 2⁶³, after each wait that finds `fd`
    /// ready. A second call changes that.
    pub fn watch_named(&self, fd: BorrowedFd<'_>, name: u64, interest: Interest) -> io::Result<()> {
        self.0.has_named.store(true, Ordering::Relaxed);
        self.watch_as(fd, Token(name | Token::NAMED), interest)
    }

    fn watch_as(&self, fd: BorrowedFd<'_>, token: Token, interest: Interest) -> io::Result<()> {
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, interest.input);
        flags.set(EpollFlags::EPOLLOUT, interest.output);
        let mut event = EpollEvent::new(flags, token.0);
        Ok(self.0.epoll.modify(fd, &mut event).or_else(|_| self.0.epoll.add(fd, event))?)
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

    /// The next of the transport's descriptors that the latest wait found ready.
    pub(super) fn pop_ready(&self) -> Option<(Token, Readiness)> {
        self.0.ready.lock().own.pop_front()
    }

    /// The next of the caller's.
    pub fn pop_named(&self) -> Option<u64> {
        self.0.ready.lock().named.pop_front()
    }

    /// Waits for a descriptor, a wake or `deadline`. A signal may end the wait early.
    ///
    /// This is for a program that has a loop of its own in place of [`Scheduler::start`]. It says
    /// whether the driver needs a turn for any other reason than `deadline`.
    pub fn wait_until(&self, deadline: Option<Instant>) -> bool {
        // Whoever lowers `due` after it is read here sees that we sleep.
        self.0.is_sleeping.store(true, Ordering::SeqCst);
        let due = self.0.due.load(Ordering::SeqCst).min(deadline.map_or(NEVER, nanos));
        let has_input = self.wait(match due {
            0 => Duration::ZERO,
            _ if !self.is_preloaded() && self.arm(due) => Duration::MAX,
            _ => self.time_until(due),
        });
        self.0.is_sleeping.store(false, Ordering::SeqCst);
        // A swap, so that the turn sees all that was done before a wake which it absorbs.
        self.0.due.swap(NEVER, Ordering::SeqCst) != NEVER || has_input
    }

    fn time_until(&self, due: u64) -> Duration {
        Duration::from_nanos(due).saturating_sub(self.0.epoch.elapsed())
    }

    /// Has the timer fire by `due`, and says whether it will. It does not if that is past.
    fn arm(&self, due: u64) -> bool {
        let mut armed = self.0.armed.lock();
        if due < *armed {
            // Whole milliseconds let deadlines that are close share a turn.
            let left =
                Duration::from_millis(self.time_until(due).as_nanos().div_ceil(1_000_000) as u64);
            let once = Expiration::OneShot(TimeSpec::from_duration(left));
            if left.is_zero() || self.0.timer.set(once, TimerSetTimeFlags::empty()).is_err() {
                return false;
            }
            *armed = due;
        }
        true
    }

    /// Says whether one of the transport's descriptors is ready.
    pub(super) fn wait(&self, timeout: Duration) -> bool {
        let (mut events, mut preloaded) = ([EpollEvent::empty(); EVENTS], None);
        let epoll_timeout = match self.0.preloaded.get() {
            Some((token, device)) => {
                let found = device.poll(timeout.min(PRELOAD_WAIT)).unwrap_or(Readiness::Idle);
                preloaded = (found != Readiness::Idle).then_some((*token, found));
                self.0.has_named.load(Ordering::Relaxed).then_some(EpollTimeout::ZERO)
            }
            None if timeout == Duration::MAX => Some(EpollTimeout::NONE),
            None => {
                let millis = timeout.as_nanos().div_ceil(1_000_000);
                Some(EpollTimeout::try_from(millis).unwrap_or(EpollTimeout::MAX))
            }
        };
        let count = epoll_timeout.and_then(|timeout| self.0.epoll.wait(&mut events, timeout).ok());

        let Ready { own, named } = &mut *self.0.ready.lock();
        own.clear();
        named.clear();
        own.extend(preloaded);
        for event in &events[..count.unwrap_or(0)] {
            match (Token(event.data()), event.events()) {
                (Token::WAKE, _) => {}
                (Token::TIMER, _) => *self.0.armed.lock() = NEVER,
                (Token(name @ Token::NAMED..), _) => named.push_back(name - Token::NAMED),
                // The host's network has nothing to do with ibsim's fabric.
                _ if self.is_preloaded() => {}
                (token, EpollFlags::EPOLLIN) => own.push_back((token, Readiness::Readable)),
                (token, _) => own.push_back((token, Readiness::Gone)),
            }
        }
        !own.is_empty()
    }

    /// Waits until the driver's turn has come, but not past `limit`, and gives it that turn.
    /// `false` once it has ended.
    pub(super) fn run_once(&self, limit: Option<Instant>) -> bool {
        let mut event_loop = self.0.event_loop.lock();
        let Some(EventLoop { driver, next_turn }) = &mut *event_loop else { return false };
        self.wait_until(Instant::earliest([*next_turn, limit]));
        match driver().continue_value() {
            Some(next) => *next_turn = next,
            None => *event_loop = None,
        }
        event_loop.is_some()
    }

    /// Whether the driver's present turn is on the reactor's own thread. If not, the next one is.
    pub fn return_to_own_thread(&self) -> bool {
        let current = thread::current();
        self.0.leadership.resign(&current);
        self.0.own_thread.get() == Some(&current.id())
    }

    pub(super) fn leadership(&self) -> &Leadership {
        &self.0.leadership
    }
}

fn nanos(at: Instant) -> u64 {
    (at - Instant::ZERO).as_nanos() as u64
}

impl Scheduler for Reactor {
    fn now(&self) -> Instant {
        Instant::ZERO + self.0.epoch.elapsed()
    }

    fn start(&self, driver: Driver) -> io::Result<()> {
        let reactor = self.clone();
        let run = move || {
            reactor.0.own_thread.get_or_init(|| thread::current().id());
            *reactor.0.event_loop.lock() =
                Some(EventLoop { driver, next_turn: Some(Instant::ZERO) });
            while reactor.run_once(None) {
                reactor.leadership().follow(&reactor);
            }
        };
        *self.0.to_join.lock() = Some(thread::Builder::new().name("madstack".into()).spawn(run)?);
        Ok(())
    }

    fn join(&self) {
        let thread = self.0.to_join.lock().take();
        // A panic has been printed already.
        let _ = thread.map(thread::JoinHandle::join);
    }

    fn wake(&self) {
        self.wake_by(Instant::ZERO);
    }

    fn wake_by(&self, deadline: Instant) {
        self.0.due.fetch_min(nanos(deadline), Ordering::SeqCst);
        if self.0.is_sleeping.load(Ordering::SeqCst)
            && !self.is_preloaded()
            && (deadline == Instant::ZERO || !self.arm(nanos(deadline)))
            && self.0.is_sleeping.swap(false, Ordering::SeqCst)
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
        leader::block(self, deadline, poll)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;
    use std::os::unix::net::UnixStream;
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
    fn a_wait_ends_by_the_earliest_deadline_that_was_given_before_it() {
        let reactor = Reactor::new().unwrap();
        let (soon, late) = (Duration::from_millis(5), Duration::from_secs(60));
        let [soon, late] = [soon, late].map(|time| reactor.now() + time);
        [soon, late].into_iter().for_each(|deadline| reactor.wake_by(deadline));
        reactor.wait_until(None);
        assert!((soon..late).contains(&reactor.now()));
    }

    #[test]
    fn a_named_descriptor_is_reported_for_what_it_is_watched_for() {
        let (reactor, (socket, _peer)) = (Reactor::new().unwrap(), UnixStream::pair().unwrap());
        for (output, expected) in [(false, None), (true, Some(1))] {
            reactor.watch_named(socket.as_fd(), 1, Interest { input: true, output }).unwrap();
            reactor.wait_until(Some(Instant::ZERO));
            assert_eq!((reactor.pop_named(), reactor.pop_ready()), (expected, None));
        }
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
