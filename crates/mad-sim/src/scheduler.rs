//! Blocking, which is what moves the fabric on.
//!
//! Drivers and `poll` closures call back into the transport, so none is called or dropped under
//! the fabric's lock.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, io, panic, thread};

use mad_agent::Instant;
use mad_port::{Driver, Scheduler};
use parking_lot::{Mutex, MutexGuard};

use crate::tasks::{OUTER, TaskId, Tasks};
use crate::umad::ProcessId;
use crate::world::{Step, World};

/// The most steps in one wait. A connection takes about twenty from start to end.
const MAX_STEPS: u64 = 30_000_000;

/// What ends a wait, if its `poll` does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Until {
    Ready,
    Deadline(Instant),
    Settled,
}

/// Unwinds a spawned thread whose fabric is gone.
struct FabricDropped;

pub(crate) struct Shared(Mutex<World>);

type Guard<'a> = MutexGuard<'a, World>;

impl Shared {
    pub(crate) fn new(seed: u64) -> Arc<Self> {
        Arc::new_cyclic(|shared| Self(Mutex::new(World::new(seed, Tasks::new(shared.clone())))))
    }

    pub(crate) fn lock(&self) -> Guard<'_> {
        self.0.lock()
    }

    /// Says whether `poll` was ready.
    pub(crate) fn block(
        &self,
        until: Until,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool {
        let mut world = self.lock();
        let is_outer = usize::from(world.tasks.current == OUTER);
        world.tasks.outer_blocks += is_outer;
        let is_ready = Self::block_in(&mut world, until, poll);
        world.tasks.outer_blocks -= is_outer;
        is_ready
    }

    fn block_in(
        world: &mut Guard<'_>,
        until: Until,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool {
        let me = world.tasks.current;
        let waker = world.tasks.get(me).waker.clone();
        let last_step = world.steps + MAX_STEPS;
        let mut has_expired = false;
        loop {
            let wakes = world.tasks.get(me).wakes;
            if Guard::unlocked(world, || poll(&mut Context::from_waker(&waker))).is_ready() {
                return true;
            } else if has_expired {
                return false;
            } else if world.tasks.has_ended {
                return outlive_fabric(world, me, until);
            }
            let World { tasks, clock, .. } = &mut **world;
            if me == OUTER {
                tasks.last_step = last_step;
            }
            let is_woken = tasks.get(me).wakes != wakes;
            tasks.suspend(clock, me, until, is_woken);
            let failure = step_until_resumed(world, me).err();
            world.tasks.resumed(me);
            if let Some(failure) = failure {
                fail(world, failure);
            }
            has_expired = world.tasks.get(me).has_expired;
        }
    }

    /// Holds a new thread back until it is given the baton.
    pub(crate) fn start_task(&self, me: TaskId) {
        let mut world = self.lock();
        await_baton(&mut world, me);
        world.tasks.resumed(me);
        if world.tasks.has_ended {
            panic::resume_unwind(Box::new(FabricDropped));
        }
    }

    /// Drops the drivers and unwinds the threads. They hold the fabric, and it holds them.
    pub(crate) fn end(&self) {
        let mut world = self.lock();
        world.tasks.end();
        let drivers: Vec<_> = world.processes.iter_mut().filter_map(|p| p.driver.take()).collect();
        let losses = std::mem::take(&mut world.losses);
        drop(world);
        drop((drivers, losses));
    }
}

/// Steps the fabric until `me` should poll again. Only the outer thread is told of a failure.
fn step_until_resumed(world: &mut Guard<'_>, me: TaskId) -> Result<(), &'static str> {
    let next = loop {
        let failure = if world.steps > world.tasks.last_step {
            "the fabric is still busy after 30 million steps of one wait; \
             a driver, a future or a thread never rests"
        } else {
            match world.advance() {
                Step::Resume(task) => break task,
                Step::Turn(process) => {
                    give_turn(world, process);
                    continue;
                }
                Step::Idle => {
                    "a caller is blocked with no deadline and can never be woken: \
                     no MAD is in flight, no timer is set and no spawned thread can run"
                }
            }
        };
        if me == OUTER {
            return Err(failure);
        }
        break OUTER;
    };
    if next != me {
        world.tasks.pass_baton(next);
        await_baton(world, me);
    }
    Ok(())
}

fn await_baton(world: &mut Guard<'_>, me: TaskId) {
    let baton = Arc::clone(&world.tasks.get(me).baton);
    baton.wait_while(world, |world| world.tasks.current != me && !world.tasks.has_ended);
}

fn give_turn(world: &mut Guard<'_>, process: ProcessId) {
    let Some(mut driver) = world.processes[process].driver.take() else { return };
    let kept = Guard::unlocked(world, move || match driver() {
        ControlFlow::Continue(next) => Some((driver, next)),
        ControlFlow::Break(()) => None,
    });
    let Some((driver, next)) = kept else { return };
    world.processes[process].driver = Some(driver);
    let has_input = !world.processes[process].inbox.is_empty();
    if let Some(at) = if has_input { Some(world.clock.now) } else { next } {
        world.plan_turn(process, at);
    }
}

fn outlive_fabric(world: &mut World, me: TaskId, until: Until) -> bool {
    match until {
        _ if thread::panicking() => {}
        _ if me != OUTER => panic::resume_unwind(Box::new(FabricDropped)),
        Until::Deadline(at) => world.clock.now = world.clock.now.max(at),
        Until::Ready | Until::Settled => {
            fail(world, "the Fabric was dropped; keep it, or a Host, while its stacks are in use")
        }
    }
    false
}

fn fail(world: &World, failure: &str) -> ! {
    let (seed, time) = (world.seed, world.clock.now - Instant::ZERO);
    let note = if world.tasks.some_panicked { " (a spawned thread panicked earlier)" } else { "" };
    panic!("mad-sim, seed {seed}, at {time:?}: {failure}{note}")
}

/// The scheduler of one transport.
pub(crate) struct SimScheduler {
    pub(crate) shared: Arc<Shared>,
    pub(crate) process: ProcessId,
}

impl Scheduler for SimScheduler {
    fn now(&self) -> Instant {
        self.shared.lock().clock.now
    }

    fn start(&self, driver: Driver) -> io::Result<()> {
        let mut world = self.shared.lock();
        if world.tasks.has_ended {
            return Err(io::Error::other("the Fabric was dropped; keep it, or one of its Hosts"));
        } else if world.processes[self.process].driver.is_some() {
            return Err(io::Error::other("this transport has a driver already"));
        }
        world.processes[self.process].driver = Some(driver);
        world.plan_turn(self.process, Instant::ZERO);
        Ok(())
    }

    fn wake(&self) {
        self.shared.lock().plan_turn(self.process, Instant::ZERO);
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn on_await(&self, task: &Waker) {
        self.shared.on_await(task);
    }

    fn block(
        &self,
        deadline: Option<Instant>,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool {
        self.shared.block(deadline.map_or(Until::Ready, Until::Deadline), poll)
    }
}

impl fmt::Debug for SimScheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimScheduler").field("process", &self.process).finish_non_exhaustive()
    }
}
