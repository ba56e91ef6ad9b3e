//! What a forked child gives up. It has none of its parent's threads, and must not speak on the
//! parent's socket or keep that open. So it closes our descriptors, and starts afresh.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem;
use std::os::fd::RawFd;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering};

use madstack::transport::CloseOnFork;

use super::Process;

thread_local! {
    /// Held across the fork, so that each number in the child's list is still ours.
    static LOCKED: Cell<Option<MutexGuard<'static, BTreeSet<RawFd>>>> = const { Cell::new(None) };
}

extern "C" fn before() {
    let _ = LOCKED.try_with(|locked| locked.set(Some(CloseOnFork::list())));
}

extern "C" fn in_parent() {
    let _ = LOCKED.try_with(Cell::take);
}

extern "C" fn in_child() {
    Process::forget();
    let list = LOCKED.try_with(Cell::take).ok().flatten();
    for descriptor in list.map(|mut list| mem::take(&mut *list)).unwrap_or_default() {
        // SAFETY: its owner belongs to the parent's `Process`, which the child never drops.
        unsafe { libc::close(descriptor) };
    }
}

/// Sets the handlers up, once.
pub(super) fn watch() {
    // A child would wait for ever on a `Once` that another thread was in.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Ordering::AcqRel) {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}
