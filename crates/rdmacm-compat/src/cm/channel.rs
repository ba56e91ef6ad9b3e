//! A queue of events, and a descriptor that is readable exactly while it holds one.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::mem;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::{Event, EventKind, Host, Id};

/// A response passes the waiting events if there are this many. Its listener repeats the REP until
/// the program gets to it, which behind thousands of resolved routes takes seconds.
const LONG_QUEUE: usize = 256;

/// The descriptor: a counter that is readable while it is above zero.
///
/// A program waits by reading it, so `O_NONBLOCK`, signals and thread cancellation all work as they
/// do on the kernel's channel.
pub(crate) trait Readiness: Debug + Send + Sync {
    /// Adds one.
    fn signal(&self);

    /// Sets it to zero without ever waiting, and returns what it was.
    fn clear(&self) -> u64;
}

#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) host: Arc<Host>,
    queue: Mutex<Queue>,
    /// Read-locked by those who have counted a signal, and have yet to make it.
    signalling: RwLock<()>,
}

/// An event may hold a handle whose `Drop` raises other events, so none is dropped under the lock.
#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<(Arc<Id>, Event)>,
    /// How many at the front have passed the others.
    passed: usize,
    descriptor: Option<Arc<dyn Readiness>>,
    is_closed: bool,
    /// The signals that nobody has reported reading.
    signals: u64,
    members: HashMap<usize, Weak<Id>>,
}

impl Channel {
    pub(crate) fn new(host: Arc<Host>, descriptor: Arc<dyn Readiness>) -> Arc<Self> {
        let queue = Queue { descriptor: Some(descriptor), ..Queue::default() };
        Arc::new(Self { host, queue: Mutex::new(queue), signalling: RwLock::default() })
    }

    /// One that only keeps events.
    pub(super) fn without_descriptor(host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self { host, queue: Mutex::default(), signalling: RwLock::default() })
    }

    /// Signals the events that were [put](Self::put), with no lock held that the program needs.
    /// The thread that this wakes often takes the CPU from ours at once.
    ///
    /// It signals even if the descriptor is readable already, since `EPOLLET` needs an edge.
    pub(super) fn announce(&self) {
        let mut queue = self.queue.lock();
        if !queue.events.is_empty()
            && let Some(descriptor) = queue.descriptor.clone()
        {
            queue.signals += 1;
            let _signalling = self.signalling.read();
            drop(queue);
            descriptor.signal();
            drop(descriptor);
        }
    }

    /// While signals remain that we cannot clear, a thread that read them is about to come here.
    fn update_descriptor(&self, queue: &mut Queue) {
        let Some(descriptor) = &queue.descriptor else { return };
        match (queue.events.is_empty(), queue.signals) {
            (false, 0) => {
                descriptor.signal();
                queue.signals = 1;
            }
            (true, 1..) => {
                let mut cleared = descriptor.clear();
                if cleared < queue.signals {
                    drop(self.signalling.write());
                    cleared += descriptor.clear();
                }
                queue.signals = queue.signals.saturating_sub(cleared);
            }
            _ => {}
        }
    }

    /// The oldest event, which must be [acknowledged](Id::acknowledge). `count` is what the caller
    /// has read from the descriptor.
    pub(crate) fn take(&self, count: u64) -> Option<(Arc<Id>, Event)> {
        let mut queue = self.queue.lock();
        queue.signals = queue.signals.saturating_sub(count);
        let taken = queue.events.pop_front();
        queue.passed = queue.passed.saturating_sub(1);
        if let Some((id, _)) = &taken {
            id.queued.fetch_sub(1, Ordering::Relaxed);
            id.expect_acknowledgement();
        }
        self.update_descriptor(&mut queue);
        taken
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.queue.lock().is_closed
    }

    /// Closes the descriptor, and every ID that is still on the channel.
    pub(crate) fn close(&self) {
        let closed = Queue { is_closed: true, ..Queue::default() };
        let open = mem::replace(&mut *self.queue.lock(), closed);
        // The descriptor must be closed when this returns.
        drop(self.signalling.write());
        open.members.values().filter_map(Weak::upgrade).for_each(|id| id.close());
    }

    pub(super) fn add_id(&self, id: &Arc<Id>) {
        self.queue.lock().members.insert(Arc::as_ptr(id).addr(), Arc::downgrade(id));
    }

    /// Forgets `id`, and returns its events.
    pub(super) fn remove_id(&self, id: &Arc<Id>) -> Vec<Event> {
        self.queue.lock().members.remove(&Arc::as_ptr(id).addr());
        self.withdraw(id, |_| true)
    }

    /// [`Self::announce`] must follow.
    pub(super) fn put(&self, id: &Arc<Id>, event: Event) {
        let mut queue = self.queue.lock();
        if queue.is_closed {
            return drop((queue, event));
        }
        // The events of one ID keep their order.
        let is_first = id.queued.fetch_add(1, Ordering::Relaxed) == 0;
        let may_pass = is_first && event.kind == EventKind::ConnectResponse;
        let Queue { events, passed, .. } = &mut *queue;
        if may_pass && events.len() - *passed >= LONG_QUEUE {
            events.insert(*passed, (Arc::clone(id), event));
            *passed += 1;
        } else {
            events.push_back((Arc::clone(id), event));
        }
    }

    /// Takes back those events of `id` that are `unwanted`.
    pub(super) fn withdraw(&self, id: &Arc<Id>, unwanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let mut queue = self.queue.lock();
        let (mut withdrawn, mut unseen, mut at) = (vec![], id.queued.load(Ordering::Relaxed), 0);
        while let Some((owner, event)) = queue.events.get(at).filter(|_| unseen > 0) {
            let is_ours = Arc::ptr_eq(owner, id);
            unseen -= usize::from(is_ours);
            if is_ours && unwanted(event) {
                withdrawn.extend(queue.events.remove(at).map(|(_, event)| event));
                queue.passed -= usize::from(at < queue.passed);
            } else {
                at += 1;
            }
        }
        id.queued.fetch_sub(withdrawn.len(), Ordering::Relaxed);
        self.update_descriptor(&mut queue);
        withdrawn
    }
}
