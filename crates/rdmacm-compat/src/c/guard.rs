//! Keeping Rust's panics out of C, and C's thread cancellation out of Rust.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::errors::{Errno, Result};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    safe fn pthread_setcancelstate(state: c_int, earlier: &mut c_int) -> c_int;
}

/// Runs `work`, in which the thread cannot be cancelled, and turns a panic into EIO.
///
/// All work is done in here, except the wait for an event. Cancelling a thread unwinds its stack,
/// so the code around a guard holds nothing that needs dropping.
pub(crate) fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut earlier = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut earlier);
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno::EIO));
    pthread_setcancelstate(earlier, &mut 0);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(guard::<()>(|| panic!("on purpose")), Err(Errno::EIO));
    }
}
