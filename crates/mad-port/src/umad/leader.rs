//! Blocking, and letting a caller that stays blocked do the driver's work.
//!
//! While one thread takes MADs and another acts on them, each MAD costs two switches between
//! them, and they contend for the stack. So a caller that waits again and again within one call
//! takes the place of the driver's thread, until it returns or falls idle. This is the pattern
//! known as leader/followers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use mad_agent::Instant;
use parking_lot::{Condvar, Mutex};

use super::reactor::Reactor;
use crate::Scheduler;

/// A caller volunteers when it has waited this often. For fewer, the change costs more than it saves.
const WAITS_BEFORE_VOLUNTEERING: u32 = 3;
/// A caller that makes no turn in this long is idle, or stuck in its own code, and is relieved.
const RELIEF_TIME: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Leadership {
    leader: Mutex<Option<Leader>>,
    has_resigned: Condvar,
    turns: AtomicU64,
}

#[derive(Debug)]
struct Leader {
    thread: Thread,
    /// Whether the driver's thread has made way for it.
    is_driving: bool,
}

impl Leadership {
    /// Has the driver's thread make way for a volunteer, if there is one, for as long as that drives.
    pub(super) fn follow(&self, reactor: &Reactor) {
        let mut leader = self.leader.lock();
        let Some(volunteer) = &mut *leader else { return };
        volunteer.is_driving = true;
        volunteer.thread.unpark();
        while leader.as_ref().is_some_and(|leader| leader.is_driving) {
            let turns = self.turns.load(Ordering::Relaxed);
            let is_late = self.has_resigned.wait_for(&mut leader, RELIEF_TIME).timed_out();
            if is_late && turns == self.turns.load(Ordering::Relaxed) {
                *leader = None;
                reactor.wake();
            }
        }
    }

    /// Offers `thread`, unless another has, and says whether it is to drive now.
    fn volunteer(&self, thread: &Thread) -> bool {
        let mut leader = self.leader.lock();
        let leader =
            leader.get_or_insert_with(|| Leader { thread: thread.clone(), is_driving: false });
        leader.is_driving && leader.thread.id() == thread.id()
    }

    pub(super) fn resign(&self, thread: &Thread) {
        if self.leader.lock().take_if(|leader| leader.thread.id() == thread.id()).is_some() {
            self.has_resigned.notify_one();
        }
    }
}

struct Caller {
    thread: Thread,
    reactor: Reactor,
    is_woken: AtomicBool,
    /// Whether it may be waiting in `epoll`, which unparking does not end.
    is_polling: AtomicBool,
}

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        if !self.is_polling.load(Ordering::SeqCst) {
            self.thread.unpark();
        } else if thread::current().id() != self.thread.id() {
            self.reactor.wake();
        }
    }
}

/// [`Scheduler::block`] on a reactor.
pub(super) fn block(
    reactor: &Reactor,
    deadline: Option<Instant>,
    poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
) -> bool {
    let (leadership, thread) = (reactor.leadership(), thread::current());
    let (is_woken, is_polling) = Default::default();
    let caller =
        Arc::new(Caller { thread: thread.clone(), reactor: reactor.clone(), is_woken, is_polling });
    let waker = Waker::from(Arc::clone(&caller));
    // This thread may be driving for a call further out, which it cannot get back to meanwhile.
    leadership.resign(&thread);
    let mut waits = 0_u32;
    let is_ready = loop {
        caller.is_woken.store(false, Ordering::SeqCst);
        if poll(&mut Context::from_waker(&waker)).is_ready() {
            break true;
        }
        let left = deadline.map(|deadline| deadline - reactor.now());
        if left == Some(Duration::ZERO) {
            break false;
        }
        waits = waits.saturating_add(1);
        // Under ibsim's preload, another thread's wake reaches a driving caller up to 10 ms late.
        if waits >= WAITS_BEFORE_VOLUNTEERING && leadership.volunteer(&thread) {
            caller.is_polling.store(true, Ordering::SeqCst);
            let now = caller.is_woken.load(Ordering::SeqCst).then_some(Instant::ZERO);
            if !reactor.run_once(now.or(deadline)) {
                leadership.resign(&thread);
            }
            caller.is_polling.store(false, Ordering::SeqCst);
            leadership.turns.fetch_add(1, Ordering::Relaxed);
        } else if !caller.is_woken.load(Ordering::SeqCst) {
            left.map_or_else(thread::park, thread::park_timeout);
        }
    };
    leadership.resign(&thread);
    is_ready
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_caller_that_stays_blocked_drives_and_is_relieved_while_it_is_stuck() {
        let (reactor, (turns, turned)) = (Reactor::new().unwrap(), mpsc::channel());
        let waiter = Arc::new(Mutex::new(None::<Waker>));
        let woken = Arc::clone(&waiter);
        let driver = move || {
            woken.lock().take().into_iter().for_each(Waker::wake);
            turns
                .send(thread::current().id())
                .map_or(ControlFlow::Break(()), |()| ControlFlow::Continue(None))
        };
        reactor.start(Box::new(driver)).unwrap();

        let (limit, me) = (Duration::from_secs(60), thread::current().id());
        let await_turn_of_another = || {
            reactor.wake();
            while turned.recv_timeout(limit).unwrap() == me {}
        };
        for gets_stuck in [true, false] {
            assert!(reactor.block(Some(reactor.now() + limit), &mut |context| {
                if turned.try_iter().last() == Some(me) {
                    gets_stuck.then(await_turn_of_another);
                    return Poll::Ready(());
                }
                *waiter.lock() = Some(context.waker().clone());
                reactor.wake();
                Poll::Pending
            }));
            await_turn_of_another();
        }
        drop(turned);
        reactor.wake();
    }
}
