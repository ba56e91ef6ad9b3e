//! Leaving ibsim's preload in order.
//!
//! The preload tears itself down at exit, and hangs if MADs are still coming or if another thread
//! is inside it. So an exit handler, which runs before that, shuts the other threads out, ends the
//! port's mark as a subnet manager's, and reads what is still to come.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockReadGuard};

use libc::c_int;

use crate::abi::LEGACY_HEADER_SIZE;
use crate::descriptor::Descriptor;
use crate::refuse_unclaimed;

/// ibsim answers within microseconds or never.
const PATIENCE_MS: c_int = 200;
/// The wait for requests that were on their way when the mark ended. ibsim also gets this long to
/// pass on our last MADs, which it throws away once we have left.
const QUIET_MS: c_int = 50;
/// No more than ibsim's and the preload's queues can hold of those requests.
const MAX_LATE_REQUESTS: usize = 4096;

/// The invented umad descriptors. They are never closed, since a late MAD would crash the process.
static OPEN: RwLock<Vec<Arc<Descriptor>>> = RwLock::new(Vec::new());
/// The requests whose response has not been read.
static AWAITED: AtomicUsize = AtomicUsize::new(0);
/// The invented issm descriptors, or `None` if the port was never marked.
static MARKS: Mutex<Option<Vec<Descriptor>>> = Mutex::new(None);

/// Keeps `descriptor` open, and drains it at exit.
pub(crate) fn keep(descriptor: Arc<Descriptor>) {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler is a plain function that does not unwind.
    HANDLER.call_once(|| _ = unsafe { libc::atexit(drain) });
    OPEN.write().unwrap_or_else(PoisonError::into_inner).push(descriptor);
}

pub(crate) fn keep_mark(issm: Descriptor) {
    MARKS.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default().push(issm);
}

pub(crate) fn release_mark() {
    let _preloaded = hold_off();
    if let Some(marks) = &mut *MARKS.lock().unwrap_or_else(PoisonError::into_inner)
        && let Some(issm) = marks.pop()
        && !marks.is_empty()
    {
        // All have one number, and closing it would end the mark for the other holders too.
        std::mem::forget(issm);
    }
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
    let method = packet[LEGACY_HEADER_SIZE + 3];
    if has_come_back(packet) || method & 0x80 != 0 {
        AWAITED.update(Ordering::Relaxed, Ordering::Relaxed, |count| count.saturating_sub(1));
    }
}

extern "C" fn drain() {
    let open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
    let was_marked = MARKS.lock().unwrap_or_else(PoisonError::into_inner).take().is_some();
    for descriptor in open.iter() {
        let late_requests = if was_marked { MAX_LATE_REQUESTS } else { 0 };
        for _ in 0..AWAITED.load(Ordering::Relaxed) + late_requests {
            let wait = if AWAITED.load(Ordering::Relaxed) > 0 { PATIENCE_MS } else { QUIET_MS };
            if !descriptor.poll(wait).is_ok_and(|events| events != 0) || !take_one(descriptor) {
                break;
            }
        }
    }
    std::mem::forget(open);
}

/// Reads a packet, refuses it if it is a request, and says whether all went well.
fn take_one(descriptor: &Descriptor) -> bool {
    let Ok(mut packet) = descriptor.read() else { return false };
    let packet = &mut packet[..LEGACY_HEADER_SIZE + 256];
    note_read(packet);
    let is_refused =
        !has_come_back(packet) && packet.last_chunk_mut().is_some_and(refuse_unclaimed);
    !is_refused || descriptor.write(packet).is_ok()
}

fn has_come_back(packet: &[u8]) -> bool {
    packet[4..8] != [0; 4]
}
