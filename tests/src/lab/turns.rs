//! Keeps labs from crowding each other. A starved guest misses the protocol's deadlines.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

static BUSY_CPUS: Mutex<usize> = Mutex::new(0);
static TURN_ENDED: Condvar = Condvar::new();

/// The use of some of the host's CPUs, until this is dropped.
pub(super) struct Turn(usize);

impl Turn {
    /// Waits until this process's other labs leave that many CPUs, or all that there are.
    pub(super) fn wait_for(cpus: usize) -> Self {
        let total = thread::available_parallelism().map_or(1, usize::from);
        let cpus = cpus.min(total);
        let busy = BUSY_CPUS.lock().unwrap_or_else(PoisonError::into_inner);
        let busy = TURN_ENDED.wait_while(busy, |busy| *busy + cpus > total);
        *busy.unwrap_or_else(PoisonError::into_inner) += cpus;
        Self(cpus)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *BUSY_CPUS.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
        TURN_ENDED.notify_all();
    }
}
