//! Moving the fabric on for an async runtime, whose tasks never block.
//!
//! Such tasks also wait for real timers and sockets, so the virtual clock must not jump ahead of
//! them. While one awaits a stack, it is woken each millisecond, and its poll lets as much virtual
//! time pass as real time has.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::Mutex;

use crate::scheduler::{Shared, Until};

const TICK: Duration = Duration::from_millis(1);
/// More real time than this between two polls was a pause in which nobody awaited anything.
const LONGEST_STEP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Awaiting {
    /// The tasks to wake at the next tick. There is a thread for that while there are any.
    tasks: Arc<Mutex<Vec<Waker>>>,
    last_step: Option<Instant>,
}

impl Shared {
    pub(crate) fn on_await(&self, task: &Waker) {
        let mut world = self.lock();
        // Whoever blocks moves the fabric on already.
        if world.tasks.outer_blocks > 0 {
            return;
        }
        assert!(
            !world.tasks.has_ended,
            "mad-sim: the Fabric was dropped; keep it, or a Host, while its stacks are in use"
        );
        let now = Instant::now();
        let passed = world.awaiting.last_step.replace(now).map_or(TICK, |last| now - last);
        let (until, tasks) =
            (world.clock.now + passed.min(LONGEST_STEP), Arc::clone(&world.awaiting.tasks));
        world.tasks.outer_blocks += 1;
        drop(world);
        self.block(Until::Deadline(until), &mut |_| Poll::Pending);
        self.lock().tasks.outer_blocks -= 1;

        let mut waiting = tasks.lock();
        if waiting.is_empty() {
            let tasks = Arc::clone(&tasks);
            thread::spawn(move || {
                thread::sleep(TICK);
                let due = mem::take(&mut *tasks.lock());
                due.into_iter().for_each(Waker::wake);
            });
        }
        // Each poll of a task leaves one here, so a burst of polls must not pile them up.
        if !waiting.last().is_some_and(|last| last.will_wake(task)) {
            waiting.push(task.clone());
        }
    }
}
