//! Leaving ibsim's preload in order.
//!
//! The preload tears itself down at exit, and hangs if responses are still coming or if another
//! thread is inside it. So an exit handler, which runs before that, shuts the other threads out
//! and reads what is still to come.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, PoisonError, RwLock, RwLockReadGuard};

use libc::c_int;

use crate::abi::LEGACY_HEADER_SIZE;
use crate::descriptor::Descriptor;

/// ibsim answers within microseconds or never.
const PATIENCE_MS: c_int = 200;

/// The invented umad descriptors. They are never closed, since a late MAD would crash the process.
static OPEN: RwLock<Vec<Arc<Descriptor>>> = RwLock::new(Vec::new());
/// The requests whose response has not been read.
static AWAITED: AtomicUsize = AtomicUsize::new(0);

/// Keeps `descriptor` open, and drains it at exit.
pub(crate) fn keep(descriptor: Arc<Descriptor>) {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler is a plain function that does not unwind.
    HANDLER.call_once(|| _ = unsafe { libc::atexit(drain) });
    OPEN.write().unwrap_or_else(PoisonError::into_inner).push(descriptor);
}

/// Holds off the exit while the guard lives. Once the exit has begun, this never returns.
pub(crate) fn hold_off() -> RwLockReadGuard<'static, impl Sized> {
    OPEN.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn note_request() {
    AWAITED.fetch_add(1, Ordering::Relaxed);
}

/// Counts `packet` if it is a response, or a request of ours that has come back.
pub(crate) fn note_read(packet: &[u8]) {
    let (status, method) = (&packet[4..8], packet[LEGACY_HEADER_SIZE + 3]);
    if status != [0; 4] || method & 0x80 != 0 {
        AWAITED.update(Ordering::Relaxed, Ordering::Relaxed, |count| count.saturating_sub(1));
    }
}

extern "C" fn drain() {
    let open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
    let mut packet = [0; LEGACY_HEADER_SIZE + 256];
    for descriptor in open.iter() {
        for _ in 0..AWAITED.load(Ordering::Relaxed) {
            let has_come = descriptor.poll(PATIENCE_MS).is_ok_and(|events| events != 0);
            if !has_come || descriptor.read(&mut packet).is_err() {
                break;
            }
            note_read(&packet);
        }
    }
    std::mem::forget(open);
}
