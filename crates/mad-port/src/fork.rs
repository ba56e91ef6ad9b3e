//! The descriptors that a forked child must close. Linux has no `O_CLOFORK`.
//!
//! A child has no use for them, and would keep its parent's session or ports open after the
//! parent has gone. Our librdmacm closes them, since its programs do not know of them.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

// Unlike parking_lot's, this mutex can be unlocked in a child.
static DESCRIPTORS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

/// Lists a descriptor for as long as it lives. It must be dropped before that is closed.
#[derive(Debug)]
pub struct CloseOnFork(RawFd);

impl CloseOnFork {
    /// Lists `descriptor`.
    pub fn new(descriptor: impl AsFd) -> Self {
        let number = descriptor.as_fd().as_raw_fd();
        Self::list().insert(number);
        Self(number)
    }

    /// All that are listed. None is closed while this is held.
    pub fn list() -> MutexGuard<'static, BTreeSet<RawFd>> {
        DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for CloseOnFork {
    fn drop(&mut self) {
        Self::list().remove(&self.0);
    }
}
