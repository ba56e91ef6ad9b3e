//! Discarding what a client has sent, which may include a socket with `SO_LINGER`.
//!
//! The kernel closes such a socket on our thread, and waits there until its data is delivered or a
//! signal comes.

use std::ffi::c_int;
use std::time::Duration;

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// It is ignored by default, so a handler that does nothing changes nothing else.
const SIGNAL: Signal = Signal::SIGURG;
const DELAY: Duration = Duration::from_millis(1);
/// In case the first signal came too early. Under a tracer, a short one would leave us no time to run.
const INTERVAL: Duration = Duration::from_millis(100);

/// Runs `work`, in which no socket lingers for more than a moment.
pub(crate) fn without_lingering<T>(work: impl FnOnce() -> T) -> T {
    let _timer = interrupt_this_thread()
        .inspect_err(|error| tracing::debug!(%error, "cannot set a timer against lingering"));
    work()
}

fn interrupt_this_thread() -> nix::Result<Timer> {
    extern "C" fn do_nothing(_: c_int) {}

    let action =
        SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler touches nothing, and the action that it replaces is not used.
    unsafe { sigaction(SIGNAL, &action) }?;
    let thread_id = nix::unistd::gettid().as_raw();
    let event =
        SigEvent::new(SigevNotify::SigevThreadId { signal: SIGNAL, thread_id, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(
        Expiration::IntervalDelayed(DELAY.into(), INTERVAL.into()),
        TimerSetTimeFlags::empty(),
    )?;
    Ok(timer)
}
