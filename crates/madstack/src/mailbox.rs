//! Where the notices of one handle wait to be taken.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::discriminant;
use std::sync::Arc;
use std::task::{Poll, Waker};

use mad_cm::{Confirmation, End};
use mad_engine::{Handle, Message, Notice, Standing};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

/// The most requests that wait for a server, and the most bytes in their RMPP bodies.
const MAX_INBOUND: usize = 4096;
const MAX_INBOUND_BYTES: usize = 256 << 20;

/// Those to wake once the lock is given up. One MAD wakes few.
pub(crate) type Woken = SmallVec<[Waker; 4]>;

/// It has a lock of its own, so that waiting for a handle never contends with the engine.
#[derive(Debug, Default)]
pub(crate) struct Mailbox(Mutex<Inbox>);

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    /// What is taken once. A request for a listener comes with the mailbox of its own handle.
    notices: VecDeque<(Notice, Option<Arc<Mailbox>>)>,
    /// How a connection or lookup ended. Any number of callers may ask.
    pub(crate) end: Option<End>,
    /// Whether the last notice has come.
    pub(crate) is_over: bool,
    prune_at: usize,
    waiters: SmallVec<[(u64, Waker); 1]>,
    last_waiter: u64,
}

impl Inbox {
    /// Takes the first notice that is `wanted`.
    pub(crate) fn take(&mut self, wanted: impl Fn(&Notice) -> bool) -> Option<Notice> {
        let at = self.notices.iter().position(|(notice, _)| wanted(notice))?;
        self.notices.remove(at).map(|(notice, _)| notice)
    }

    /// Takes a listener's first request that its sender has not given up.
    pub(crate) fn take_request(&mut self) -> Option<(Notice, Arc<Mailbox>)> {
        while let Some(queued) = self.notices.pop_front() {
            if let (notice, Some(mailbox)) = queued
                && mailbox.is_open()
            {
                return Some((notice, mailbox));
            }
        }
        None
    }

    /// How a holding last stood.
    pub(crate) fn standing(&self) -> Option<&Standing> {
        self.notices.iter().find_map(|(notice, _)| match notice {
            Notice::Held(standing) => Some(&**standing),
            _ => None,
        })
    }

    pub(crate) fn has_room_for(&self, request: &Message) -> bool {
        let size = |message: &Message| message.data().map_or(0, <[u8]>::len);
        let sizes = self.notices.iter().map(|(notice, _)| match notice {
            Notice::Inbound(message) => size(message),
            _ => 0,
        });
        let is_small = size(request) <= mad_wire::Mad::SIZE;
        let waiting = self.notices.len() - usize::from(self.standing().is_some());
        waiting < MAX_INBOUND && (is_small || sizes.sum::<usize>() < MAX_INBOUND_BYTES)
    }

    /// Files a notice, and hands over the wakers of those who wait.
    ///
    /// It wakes all of them, even for a request that only one can take: a wait that is kept may not
    /// be polled again for long, and the others must not depend on it.
    pub(crate) fn put(&mut self, notice: Notice, child: Option<Arc<Mailbox>>, woken: &mut Woken) {
        // The requester knows that already.
        if let Notice::Established(Confirmation::RtuSent) = notice {
            return;
        }
        woken.extend(self.waiters.drain(..).map(|(_, waker)| waker));
        self.is_over |= notice.is_last();
        match notice {
            Notice::Closed(end) => return self.end = Some(end),
            Notice::Done => return,
            // Only the latest counts, so a peer cannot pile them up.
            Notice::PathProposed(_) | Notice::Held(_) => {
                self.take(|earlier| discriminant(earlier) == discriminant(&notice));
            }
            // A request that was given up has left the backlog, so nothing else bounds them.
            _ if child.is_some() && self.notices.len() > self.prune_at => {
                self.notices
                    .retain(|(_, child)| child.as_ref().is_none_or(|child| child.is_open()));
                self.prune_at = 2 * self.notices.len();
            }
            _ => {}
        }
        if self.notices.is_empty() {
            self.notices.reserve_exact(1);
        }
        self.notices.push_back((notice, child));
    }

    /// Empties a closed listener's queue, and returns the handles of its requests.
    pub(crate) fn orphans(&mut self) -> Vec<Handle> {
        let is_listeners = self.notices.front().is_some_and(|(_, child)| child.is_some());
        let requests = std::iter::from_fn(|| is_listeners.then(|| self.take_request())?);
        requests.filter_map(|(notice, _)| notice.arrival()).collect()
    }
}

impl Mailbox {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.0.lock()
    }

    fn is_open(&self) -> bool {
        self.lock().end.is_none()
    }

    /// Waits until `look` finds something.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        let mut waiter = Waiter { mailbox: self, id: None };
        poll_fn(|context| {
            let mut inbox = self.lock();
            waiter.leave(&mut inbox);
            if let Some(found) = look(&mut inbox) {
                return Poll::Ready(found);
            }
            inbox.last_waiter += 1;
            let id = *waiter.id.insert(inbox.last_waiter);
            inbox.waiters.push((id, context.waker().clone()));
            Poll::Pending
        })
        .await
    }
}

/// Takes its waker away again, so that futures that are dropped leave nothing behind.
struct Waiter<'a> {
    mailbox: &'a Mailbox,
    id: Option<u64>,
}

impl Waiter<'_> {
    fn leave(&mut self, inbox: &mut Inbox) {
        if let Some(ours) = self.id.take() {
            inbox.waiters.retain(|(id, _)| *id != ours);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.id.is_some() {
            self.leave(&mut self.mailbox.lock());
        }
    }
}
