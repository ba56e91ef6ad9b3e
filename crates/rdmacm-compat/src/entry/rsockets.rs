//! rsockets, which are not built. They are exported so that every program loads.

use std::sync::Once;

use super::status;
use crate::c::guard;
use crate::errors::unsupported;

/// None reads its arguments, and in C's calling conventions the caller clears those away.
macro_rules! unsupported {
    ($($version:literal $result:ty: $($name:ident)*;)*) => {
        export! {$($(
            $version fn $name() -> $result {
                static ONCE: Once = Once::new();
                status(guard(|| Err(unsupported(&ONCE, stringify!($name))))) as $result
            }
        )*)*}
    };
}

unsupported! {
    "1.0" libc::c_int: rsocket rbind rlisten raccept rconnect rshutdown rclose rpoll rselect rgetpeername
        rgetsockname rsetsockopt rgetsockopt rfcntl riounmap;
    "1.0" libc::ssize_t: rrecv rrecvfrom rrecvmsg rsend rsendto rsendmsg rread rreadv rwrite rwritev
        riowrite;
    "1.0" libc::off_t: riomap;
    "1.5" libc::c_int: repoll_create repoll_ctl repoll_wait;
}
