//! The threads of a run, of which only the one that holds the baton is awake.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};
use std::task::{Poll, Wake, Waker};
use std::thread;

use parking_lot::{Condvar, Mutex};

use crate::Fabric;
use crate::agenda::{Agenda, Clock, Slot};
use crate::scheduler::{Shared, Until};

pub(crate) type TaskId = u64;

/// Whichever thread the fabric did not spawn. It is blocked whenever another one runs.
pub(crate) const OUTER: TaskId = 0;

pub(crate) struct Task {
    pub(crate) waker: Waker,
    pub(crate) baton: Arc<Condvar>,
    /// How often it was woken. A flag would be used up by a wait within a `poll`.
    pub(crate) wakes: u64,
    /// Whether it was last resumed because what it waited until has come.
    pub(crate) has_expired: bool,
    resume: Option<Slot>,
    joiner: Option<Waker>,
}

pub(crate) struct Tasks {
    all: BTreeMap<TaskId, Task>,
    issued: TaskId,
    resumes: Agenda<TaskId>,
    /// Those that wait for the fabric to settle.
    settling: Vec<TaskId>,
    /// The holder of the baton.
    pub(crate) current: TaskId,
    /// The step at which the outer thread's wait is given up.
    pub(crate) last_step: u64,
    /// How many waits the outer thread is in.
    pub(crate) outer_blocks: usize,
    pub(crate) has_ended: bool,
    pub(crate) some_panicked: bool,
}

struct TaskWaker(Weak<Shared>, TaskId);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade() {
            let world = &mut *shared.lock();
            world.tasks.wake(&mut world.clock, self.1);
        }
    }
}

impl Tasks {
    pub(crate) fn new(shared: Weak<Shared>) -> Self {
        let mut tasks = Self {
            all: BTreeMap::new(),
            issued: OUTER,
            resumes: Agenda::new(),
            settling: Vec::new(),
            current: OUTER,
            last_step: 0,
            outer_blocks: 0,
            has_ended: false,
            some_panicked: false,
        };
        tasks.add(shared);
        tasks
    }

    fn add(&mut self, shared: Weak<Shared>) -> TaskId {
        let id = self.issued;
        self.issued += 1;
        let waker = Arc::new(TaskWaker(shared, id)).into();
        let baton = Arc::default();
        let task = Task { waker, baton, wakes: 0, has_expired: false, resume: None, joiner: None };
        self.all.insert(id, task);
        id
    }

    pub(crate) fn get(&mut self, id: TaskId) -> &mut Task {
        self.all.get_mut(&id).expect("a task is listed until its thread ends")
    }

    pub(crate) fn wake(&mut self, clock: &mut Clock, id: TaskId) {
        let Some(task) = self.all.get_mut(&id) else { return };
        task.wakes += 1;
        if task.resume.is_none_or(|slot| slot.is_deadline) {
            self.set_resume(id, Some(clock.slot(clock.now)));
        }
    }

    /// Notes what ends the wait of `id`, beside its waker.
    pub(crate) fn suspend(&mut self, clock: &mut Clock, id: TaskId, until: Until, is_woken: bool) {
        self.get(id).has_expired = false;
        let slot = match until {
            _ if is_woken => Some(clock.slot(clock.now)),
            Until::Deadline(at) => Some(clock.deadline(at)),
            Until::Ready | Until::Settled => None,
        };
        self.set_resume(id, slot);
        if until == Until::Settled {
            self.settling.push(id);
        }
    }

    fn set_resume(&mut self, id: TaskId, slot: Option<Slot>) {
        if let Some(old) = std::mem::replace(&mut self.get(id).resume, slot) {
            self.resumes.remove(&old);
        }
        self.resumes.extend(slot.map(|slot| (slot, id)));
    }

    /// Forgets what `id` waited for.
    pub(crate) fn resumed(&mut self, id: TaskId) {
        self.set_resume(id, None);
        self.settling.retain(|&other| other != id);
    }

    /// The task whose time comes before `next_event`, with the clock moved to that time.
    pub(crate) fn take_due(
        &mut self,
        clock: &mut Clock,
        next_event: Option<Slot>,
    ) -> Option<TaskId> {
        let first = self.resumes.first_key_value().map(|(&slot, &id)| (slot, id));
        let is_settled = next_event.is_none() && first.is_none_or(|(slot, _)| slot.at > clock.now);
        let (id, has_expired) = match self.settling.first() {
            Some(&id) if is_settled => (id, true),
            _ => {
                let (slot, id) = first.filter(|(slot, _)| next_event.is_none_or(|e| *slot < e))?;
                clock.now = slot.at;
                (id, slot.is_deadline)
            }
        };
        self.get(id).has_expired = has_expired;
        Some(id)
    }

    pub(crate) fn pass_baton(&mut self, to: TaskId) {
        self.current = to;
        self.get(to).baton.notify_one();
    }

    /// Wakes every thread, to unwind.
    pub(crate) fn end(&mut self) {
        self.has_ended = true;
        self.current = OUTER;
        for task in self.all.values() {
            task.baton.notify_one();
        }
    }

    /// Removes a task whose thread ends, and returns the waker of its joiner.
    fn remove(&mut self, id: TaskId) -> Option<Waker> {
        self.resumed(id);
        self.all.remove(&id)?.joiner
    }
}

/// A thread that [`Fabric::spawn`] started.
///
/// Dropping the handle lets the thread go on. If it is still blocked when the fabric is dropped, it
/// is unwound.
pub struct JoinHandle<T> {
    fabric: Fabric,
    id: TaskId,
    outcome: Arc<Mutex<Option<thread::Result<T>>>>,
}

impl<T: Send + 'static> JoinHandle<T> {
    pub(crate) fn spawn(fabric: &Fabric, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let shared = Arc::clone(fabric.shared());
        let id = shared.lock().tasks.add(Arc::downgrade(&shared));
        let outcome = Arc::new(Mutex::new(None));
        let handle = Self { fabric: fabric.clone(), id, outcome: Arc::clone(&outcome) };
        let run = move || {
            let result = panic::catch_unwind(AssertUnwindSafe(|| {
                shared.start_task(id);
                work()
            }));
            shared.lock().tasks.some_panicked |= result.is_err();
            *outcome.lock() = Some(result);
            // With the handle gone, this drops the result, which may call into the fabric.
            drop(outcome);
            let joiner = shared.lock().tasks.remove(id);
            joiner.into_iter().for_each(Waker::wake);
            shared.lock().tasks.pass_baton(OUTER);
        };
        let builder = thread::Builder::new().name(format!("mad-sim-{id}"));
        builder.spawn(run).expect("the system should allow another thread");
        let world = &mut *fabric.lock();
        world.tasks.wake(&mut world.clock, id);
        handle
    }

    /// Whether the thread has ended.
    pub fn is_finished(&self) -> bool {
        !self.fabric.lock().tasks.all.contains_key(&self.id)
    }

    /// Runs the fabric until the thread ends, and returns its result.
    ///
    /// # Panics
    ///
    /// With the thread's own panic, if it had one.
    pub fn join(self) -> T {
        self.fabric.shared().block(Until::Ready, &mut |context| {
            let mut world = self.fabric.lock();
            let Some(task) = world.tasks.all.get_mut(&self.id) else { return Poll::Ready(()) };
            task.joiner = Some(context.waker().clone());
            Poll::Pending
        });
        let outcome = self.outcome.lock().take().expect("the thread has ended");
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("id", &self.id).finish_non_exhaustive()
    }
}
