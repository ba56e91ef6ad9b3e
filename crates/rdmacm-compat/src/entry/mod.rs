//! The exported functions. The manual pages of librdmacm describe each, and what it demands of its
//! pointers. Where the original would follow a null pointer, these fail with EINVAL.

use std::ffi::c_int;

use crate::c::CmId;
use crate::errors::{Errno, Result};

/// Defines functions, and exports each under the symbol version before its name.
///
/// `#[no_mangle]` would export them with no version. They may unwind, since cancelling a thread
/// that waits for an event does; a panic ends at [`guard`](crate::c::guard).
macro_rules! export {
    ($($version:literal fn $name:ident($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        unsafe extern "C-unwind" fn $name($($parameter)*) $(-> $result)? $body

        std::arch::global_asm!(
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(".set ", stringify!($name), ", {}"),
            concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@@RDMACM_", $version),
            sym $name,
        );
    )*};
}

mod connections;
mod endpoints;
mod ids;
mod rsockets;

/// C's way to report: 0, or -1 and errno.
fn status(result: Result) -> c_int {
    result.inspect_err(|errno| errno.set()).map_or(-1, |()| 0)
}

/// The same for a function that returns a pointer.
fn pointer<T>(result: Result<*mut T>) -> *mut T {
    result.inspect_err(|errno| errno.set()).unwrap_or_default()
}

fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or(Errno::EINVAL)
}

/// A call on an ID that has no event to wait for.
fn on(id: Option<&CmId>, work: impl FnOnce(&CmId) -> Result) -> c_int {
    status(given(id).and_then(|id| id.enter(work)))
}
