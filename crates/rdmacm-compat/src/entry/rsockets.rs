//! rsockets, which are not built. They are exported so that every program loads.

use std::sync::Once;

use super::status;
use crate::c::guard;
use crate::errors::unsupported;

/// None reads its arguments, and in C's calling conventions the caller clears those away.
macro_rules! unsupported {
    ($($result:ty: $($name:ident)*;)*) => {
        export! {$($(
            "1.0" fn $name() -> $result {
                static ONCE: Once = Once::new();
                status(guard(|| Err(unsupported(&ONCE, stringify!($name))))) as $result
            }
        )*)*}
    };
}

unsupported! {
    libc::c_int: rsocket rbind rlisten raccept rconnect rshutdown rclose rpoll rselect rgetpeername
        rgetsockname rsetsockopt rgetsockopt rfcntl riounmap;
    libc::ssize_t: rrecv rrecvfrom rrecvmsg rsend rsendto rsendmsg rread rreadv rwrite rwritev
        riowrite;
    libc::off_t: riomap;
}
