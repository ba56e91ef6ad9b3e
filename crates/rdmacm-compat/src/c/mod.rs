//! What librdmacm itself does: the structs that C sees, and the verbs objects in them.
//!
//! The program may read and write those structs between calls, so their fields are cells. Each
//! pointer in them is null or, as the manual pages demand, points to a live object.

mod addrinfo;
mod channel;
mod connect;
mod device;
mod event;
mod fork;
mod guard;
mod id;
mod process;
mod queues;
mod route;

pub(crate) use self::addrinfo::AddrInfo;
pub(crate) use self::channel::EventChannel;
pub(crate) use self::connect::ConnParam;
pub(crate) use self::event::CmEvent;
pub(crate) use self::guard::guard;
pub(crate) use self::id::CmId;
pub(crate) use self::process::{HostRef, Process};
pub(crate) use self::route::SockAddr;

use crate::errors::{Errno, Result};

/// The result of a verb that returns an errno.
fn done(status: std::ffi::c_int) -> Result {
    match status {
        0 => Ok(()),
        -1 => Err(Errno::last()),
        errno => Err(Errno::from_raw(errno.abs())),
    }
}

/// The result of a verb that returns an object.
fn made<T>(object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(Errno::last()) } else { Ok(object) }
}
