//! Drivers, blocked callers and spawned threads.

use std::future::{pending, poll_fn};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;

use mad_agent::Instant;
use mad_port::Transport;
use mad_sim::Fabric;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_driver_wakes_a_blocked_caller_at_its_deadline() {
    let fabric = Fabric::new(0);
    let transport = fabric.add_host("host").transport();
    let (scheduler, due) = (transport.scheduler(), Instant::ZERO + 60 * SECOND);
    let waker = Arc::new(Mutex::new(Waker::noop().clone()));
    let to_wake = Arc::clone(&waker);
    let driver = move || {
        if transport.scheduler().now() < due {
            return ControlFlow::Continue(Some(due));
        }
        to_wake.lock().unwrap().wake_by_ref();
        ControlFlow::Break(())
    };
    scheduler.start(Box::new(driver)).unwrap();

    let mut poll = |context: &mut std::task::Context<'_>| {
        waker.lock().unwrap().clone_from(context.waker());
        if fabric.now() < due { Poll::Pending } else { Poll::Ready(()) }
    };
    assert!(!scheduler.block(Some(Instant::ZERO + SECOND), &mut poll));
    assert_eq!(fabric.now(), Instant::ZERO + SECOND);
    assert!(scheduler.block(None, &mut poll));
    assert_eq!((fabric.now(), Arc::strong_count(&waker)), (due, 1));
}

#[test]
fn a_wake_is_not_lost_to_a_wait_within_the_future() {
    let (fabric, mut polls) = (Fabric::new(0), 0);
    fabric.block_on(poll_fn(|context| {
        polls += 1;
        context.waker().wake_by_ref();
        fabric.run_for(SECOND);
        if polls < 3 { Poll::Pending } else { Poll::Ready(()) }
    }));
    assert_eq!(fabric.now(), Instant::ZERO + 3 * SECOND);
}

#[test]
fn threads_take_turns_by_the_virtual_clock() {
    let (fabric, log) = (Fabric::new(0), Arc::new(Mutex::new(String::new())));
    let threads = [('a', 2), ('b', 3)].map(|(name, period)| {
        let (inner, log) = (fabric.clone(), Arc::clone(&log));
        fabric.spawn(move || {
            for _ in 0..4 {
                inner.run_for(period * SECOND);
                log.lock().unwrap().push(name);
            }
            name
        })
    });
    fabric.settle();
    assert_eq!(fabric.now(), Instant::ZERO);
    assert_eq!(threads.map(|thread| thread.join()), ['a', 'b']);
    assert_eq!(*log.lock().unwrap(), "ababaabb");
}

#[test]
#[should_panic(expected = "from the thread")]
fn a_panic_reaches_join() {
    Fabric::new(0).spawn(|| panic!("from the thread")).join()
}

#[test]
#[should_panic(expected = "seed 41, at 0ns: a caller is blocked with no deadline")]
fn a_wait_that_cannot_end_names_the_seed() {
    let fabric = Fabric::new(41);
    let inner = fabric.clone();
    fabric.spawn(move || inner.block_on(pending::<()>())).join();
}

#[test]
#[should_panic(expected = "never rests")]
fn settling_is_bounded() {
    let fabric = Fabric::new(0);
    let scheduler = fabric.add_host("host").transport().scheduler();
    scheduler.start(Box::new(|| ControlFlow::Continue(Some(Instant::ZERO)))).unwrap();
    fabric.settle();
}

#[test]
fn dropping_the_fabric_frees_its_drivers_and_threads() {
    let fabric = Fabric::new(0);
    let transport = fabric.add_host("host").transport();
    let (scheduler, (held, freed)) = (transport.scheduler(), mpsc::channel::<()>());
    let by_driver = (transport, held.clone());
    let driver = move || {
        let _held = &by_driver;
        ControlFlow::Continue(None)
    };
    scheduler.start(Box::new(driver)).unwrap();
    fabric.spawn(move || (scheduler.block(None, &mut |_| Poll::Pending), held));
    fabric.settle();
    drop(fabric);
    assert_eq!(freed.recv(), Err(mpsc::RecvError));
}
