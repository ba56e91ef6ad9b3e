//! Time and waiting, real or simulated.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::task::{Context, Poll, Waker};

use mad_agent::Instant;

/// One turn of a stack's work, which never waits. It returns when it wants its next turn, which
/// may be at once, or breaks to be dropped.
pub type Driver = Box<dyn FnMut() -> ControlFlow<(), Option<Instant>> + Send>;

/// The clock of a [`Transport`](crate::Transport), and all its waiting.
///
/// On a real device the driver gets a thread. In simulation it has none: whoever blocks moves the
/// whole fabric on, so that a run depends on its seed alone.
pub trait Scheduler: fmt::Debug + Send + Sync + 'static {
    /// The time.
    fn now(&self) -> Instant;

    /// Gives `driver` a turn now, and then whenever the transport has input, the time that the
    /// driver asked for has come, or [`Self::wake`] is called. A stack calls this once.
    fn start(&self, driver: Driver) -> io::Result<()>;

    /// Gives the driver a turn soon. It never runs within this call, which never waits.
    fn wake(&self);

    /// Like [`Self::wake`], but the turn need not come before `deadline`.
    fn wake_by(&self, deadline: Instant) {
        let _ = deadline;
        self.wake();
    }

    /// Waits for the end of the driver's thread, if there is one. The driver must be about to break.
    #[doc(hidden)]
    fn join(&self) {}

    /// Whether its time is virtual.
    #[doc(hidden)]
    fn is_simulated(&self) -> bool {
        false
    }

    /// A task awaits a result. A driver that has no thread may need that task to give it turns.
    #[doc(hidden)]
    fn on_await(&self, _task: &Waker) {}

    /// Blocks until `poll` is ready, or else until `deadline`, and says whether it was ready.
    /// `poll` is called at least once, and again after each use of the context's waker.
    fn block(
        &self,
        deadline: Option<Instant>,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool;
}
