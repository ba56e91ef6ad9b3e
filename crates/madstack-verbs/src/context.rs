//! Finding and opening the verbs device of a port.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::slice;

use madstack::Guid;

use crate::error::{done, made};
use crate::{Error, Result, sys};

/// An open verbs device, and nothing more: nobody reads its asynchronous events.
#[derive(Debug)]
pub struct Context(NonNull<sys::ibv_context>);

// SAFETY: libibverbs allows calls on a context from any thread, and from several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// The GUID in the [`madstack::PortId`] of a device's ports.
///
/// # Safety
///
/// `device` is in a list that has not been freed.
pub unsafe fn guid_of(device: *mut sys::ibv_device) -> Guid {
    // SAFETY: the caller vouches for the device, which holds its name.
    unsafe {
        match u64::from_be(sys::ibv_get_device_guid(device)) {
            0 => madstack::stand_in_guid(
                &CStr::from_ptr(sys::ibv_get_device_name(device)).to_string_lossy(),
            ),
            guid => Guid(guid),
        }
    }
}

impl Context {
    /// Opens the device with this node GUID, which is the `guid` of a [`madstack::PortId`].
    /// A name would not do, since devices are renamed while they are in use.
    pub fn open(guid: Guid) -> Result<Self> {
        let mut count = 0;
        // SAFETY: `count` is a place for the length.
        let list = unsafe { sys::ibv_get_device_list(ptr::from_mut(&mut count)) };
        let list = NonNull::new(list).ok_or(Error::NoDevice(guid))?;
        // SAFETY: the list has `count` devices, which live until it is freed. An open one stays.
        unsafe {
            let devices = slice::from_raw_parts(list.as_ptr(), count.try_into().unwrap_or(0));
            let found = devices.iter().find(|&&it| guid_of(it) == guid);
            let opened = found.map(|&it| made("open the verbs device", sys::ibv_open_device(it)));
            sys::ibv_free_device_list(list.as_ptr());
            opened.unwrap_or(Err(Error::NoDevice(guid))).map(Self)
        }
    }

    /// The `struct ibv_context`, to be cast for another binding. It is closed when this is dropped.
    pub const fn as_ptr(&self) -> *mut sys::ibv_context {
        self.0.as_ptr()
    }

    /// The device's limits.
    pub fn attributes(&self) -> Result<sys::ibv_device_attr> {
        let mut attributes = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and the attributes are ours to be written.
        let status = unsafe { sys::ibv_query_device(self.as_ptr(), &raw mut attributes) };
        done("read the device's limits", status).map(|()| attributes)
    }

    /// The state and limits of one of its ports.
    pub(crate) fn port_attributes(&self, number: u8) -> Result<sys::ibv_port_attr> {
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the context is open, and the attributes are ours to be written.
        let status = unsafe { sys::ibv_query_port(self.as_ptr(), number, &raw mut attributes) };
        done("read the port's state", status).map(|()| attributes)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is open, and this is its last use.
        unsafe { sys::ibv_close_device(self.as_ptr()) };
    }
}
