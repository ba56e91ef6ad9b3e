//! Memory that the adapter can reach.

mod buffer;
mod region;

use std::ffi::c_uint;
use std::io::ErrorKind;
use std::ptr::NonNull;

pub use self::buffer::Buffer;
pub(crate) use self::buffer::GRH_SIZE;
pub use self::region::{Region, RemoteAccess, RemoteMemory};
use crate::error::{done, failed, made, within};
use crate::{Device, Result, sys};

/// Zeroed bytes, and their registration.
struct Registered {
    /// Owns them. While they are registered, they are reached only through `start`.
    bytes: Vec<u8>,
    start: *mut u8,
    /// `None` once the adapter has let go.
    mr: Option<NonNull<sys::ibv_mr>>,
    local_key: u32,
    remote: RemoteMemory,
    device: Device,
}

// SAFETY: a memory region belongs to no thread, and is changed only through `&mut self`.
unsafe impl Send for Registered {}
// SAFETY: as above.
unsafe impl Sync for Registered {}

impl Registered {
    fn new(device: &Device, size: usize, access: c_uint) -> Result<Self> {
        within("bytes of registered memory", size as u64, device.limits().max_mr_size)?;
        // Nothing of no length can be registered.
        let (mut bytes, room) = (Vec::new(), size.max(1));
        let reserved = bytes.try_reserve_exact(room).map_err(|_| ErrorKind::OutOfMemory);
        reserved.map_err(failed("allocate memory to register"))?;
        bytes.resize(room, 0u8);
        bytes.truncate(size);
        let (start, access) = (bytes.as_mut_ptr(), access.cast_signed());
        // SAFETY: the bytes stay where they are until they have been deregistered.
        let mr = unsafe { sys::ibv_reg_mr(device.pd(), start.cast(), room, access) };
        let mr = made("register memory", mr)?;
        // SAFETY: it has just been made.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { mr.read() };
        let remote = RemoteMemory { address: start.expose_provenance() as u64, key: rkey };
        Ok(Self { bytes, start, mr: Some(mr), local_key: lkey, remote, device: device.clone() })
    }

    fn deregister(&mut self) -> Result<()> {
        if let Some(mr) = self.mr {
            // SAFETY: the region is live, and is forgotten if this succeeds.
            done("deregister memory", unsafe { sys::ibv_dereg_mr(mr.as_ptr()) })?;
            self.mr = None;
        }
        Ok(())
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.deregister().is_err() {
            // The adapter may still write there.
            std::mem::forget(std::mem::take(&mut self.bytes));
        }
    }
}
