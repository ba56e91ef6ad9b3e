//! A device's thread. It tells the CM of the queue pairs' events, and the reverse, and it wakes the
//! tasks that wait for completions.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;
use std::thread;

use madstack::{Notifier, Qpn, Selector, Stack};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use parking_lot::Mutex;

use crate::error::failed;
use crate::{Context, Result, sys};

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The way to the thread, which ends when this is dropped.
pub(crate) struct Events {
    tables: Arc<Mutex<Tables>>,
    /// A byte on this wakes the thread.
    wake: UnixStream,
    /// The completion channels that tasks wait for.
    channels: Arc<Epoll>,
}

#[derive(Default)]
struct Tables {
    notifiers: HashMap<Qpn, Notifier>,
    /// A queue pair is here once its channel is in the epoll set.
    wakers: HashMap<Qpn, Option<Waker>>,
    new_tasks: Vec<Task>,
}

impl Events {
    pub(crate) fn start(stack: &Stack, context: Arc<Context>) -> Result<Self> {
        let (tables, tasks) = (Arc::default(), Selector::new(stack)?);
        let start = || -> io::Result<Self> {
            let (wake, woken) = UnixStream::pair()?;
            [wake.as_fd(), woken.as_fd(), async_fd(&context)].into_iter().try_for_each(unblock)?;
            let channels = Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
            let shared = (Arc::clone(&tables), Arc::clone(&channels));
            let worker = Worker { context, tables: shared.0, channels: shared.1, woken, tasks };
            thread::Builder::new().name("madstack-verbs".into()).spawn(|| worker.run())?;
            Ok(Self { tables, wake, channels })
        };
        start().map_err(failed("start the device's thread"))
    }

    pub(crate) fn subscribe(&self, qpn: Qpn, notifier: Notifier) {
        self.tables.lock().notifiers.insert(qpn, notifier);
    }

    pub(crate) fn unsubscribe(&self, qpn: Qpn) {
        self.tables.lock().notifiers.remove(&qpn);
    }

    /// Gives the waker back: it may hold the last of a task, and must not be dropped under the lock.
    pub(crate) fn forget_channel(&self, qpn: Qpn) -> Option<Waker> {
        self.tables.lock().wakers.remove(&qpn)?
    }

    pub(crate) fn wake_when_readable(
        &self,
        qpn: Qpn,
        channel: BorrowedFd<'_>,
        waker: &Waker,
    ) -> Result<()> {
        let earlier = self.tables.lock().wakers.insert(qpn, Some(waker.clone()));
        let mut event =
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, qpn.get().into());
        let watched = match earlier {
            Some(_) => self.channels.modify(channel, &mut event),
            None => self.channels.add(channel, event),
        };
        watched
            .inspect_err(|_| drop(self.forget_channel(qpn)))
            .map_err(failed("wait for a completion"))
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tables.lock().new_tasks.push(Box::pin(task));
        // If the socket is full, the thread has been woken already.
        let _ = (&self.wake).write(&[0]);
    }
}

struct Worker {
    context: Arc<Context>,
    tables: Arc<Mutex<Tables>>,
    channels: Arc<Epoll>,
    woken: UnixStream,
    tasks: Selector<'static, ()>,
}

impl Worker {
    fn run(mut self) {
        let mut has_device = true;
        while !matches!(self.woken.read(&mut [0; 256]), Ok(0)) {
            let new_tasks = std::mem::take(&mut self.tables.lock().new_tasks);
            new_tasks.into_iter().for_each(|task| self.tasks.add(task));
            while self.tasks.try_next().is_some() {}
            has_device = has_device && self.pass_events_on();

            let (channels, events) = (self.channels.0.as_fd(), async_fd(&self.context));
            let sources = [channels, self.woken.as_fd(), self.tasks.as_fd(), events];
            let mut sources = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let sources = &mut sources[..3 + usize::from(has_device)];
            // Completions are frequent, and need nothing of the rest. A signal makes for one more round.
            while poll(sources, PollTimeout::NONE).is_ok() {
                self.wake_tasks();
                if sources[1..].iter().any(|source| source.any() != Some(false)) {
                    break;
                }
            }
        }
    }

    fn wake_tasks(&self) {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.channels.wait(&mut events, PollTimeout::ZERO).unwrap_or(0);
        for qpn in events[..count].iter().map(|event| Qpn::from_low_bits(event.data() as u32)) {
            let waker = self.tables.lock().wakers.get_mut(&qpn).and_then(Option::take);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    /// Returns whether the device is still there.
    fn pass_events_on(&self) -> bool {
        loop {
            let mut event = sys::ibv_async_event::default();
            // SAFETY: the context is open, and the event is ours to be written.
            if unsafe { sys::ibv_get_async_event(self.context.as_ptr(), &raw mut event) } != 0 {
                let cause = io::Error::last_os_error().kind();
                return matches!(cause, ErrorKind::WouldBlock | ErrorKind::Interrupted);
            }
            let tell: Option<fn(&Notifier)> = match event.event_type {
                sys::IBV_EVENT_COMM_EST => Some(Notifier::established),
                sys::IBV_EVENT_PATH_MIG => Some(Notifier::migrated),
                _ => None,
            };
            // SAFETY: those two are events of a queue pair, which lives until they are acknowledged.
            let qpn = tell.map(|_| unsafe { (*event.element.cast::<sys::ibv_qp>()).qp_num });
            let notifier =
                qpn.and_then(|qpn| self.tables.lock().notifiers.get(&Qpn::new(qpn)?).cloned());
            // SAFETY: the event is acknowledged once, and its name is a static string.
            let name = unsafe {
                sys::ibv_ack_async_event(&raw mut event);
                CStr::from_ptr(sys::ibv_event_type_str(event.event_type))
            };
            tracing::debug!(qpn, "the device reports: {}", name.to_string_lossy());
            if let Some((tell, notifier)) = tell.zip(notifier) {
                tell(&notifier);
            }
        }
    }
}

fn async_fd(context: &Context) -> BorrowedFd<'_> {
    // SAFETY: the descriptor is open for as long as the context is.
    unsafe { BorrowedFd::borrow_raw((*context.as_ptr()).async_fd) }
}

pub(crate) fn unblock(fd: BorrowedFd<'_>) -> io::Result<()> {
    fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}
