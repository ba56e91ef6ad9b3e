//! The verbs devices, each opened once for the whole process.

use std::path::Path;
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use madstack::wire::TimeoutExp;
use madstack::{Guid, PortId, Stack};
use madstack_verbs::guid_of;
use madstack_verbs::sys::*;
use parking_lot::Mutex;

use super::{done, made};
use crate::errors::{Errno, Result, note, unserved};

/// How long a device is trusted to be there. One that was removed may return with the same GUID.
const TRUST: Duration = Duration::from_millis(100);

// Global and persistent flushes, which libibverbs 44 has no names for.
const DEVICE_FLUSH: u64 = 0b11 << 38;
const ACCESS_FLUSH: u32 = 0b11 << 8;

/// It is never closed, since the program may have made objects of its own on it.
pub(super) struct Device {
    pub(super) context: *mut ibv_context,
    guid: Guid,
    pub(super) max_responder_resources: u8,
    pub(super) max_initiator_depth: u8,
    pub(super) ack_delay: TimeoutExp,
    /// The access that Linux grants along with remote reads, where the device has RDMA FLUSH.
    pub(super) flush_access: u32,
    pd: Mutex<*mut ibv_pd>,
    xrcd: Mutex<*mut ibv_xrcd>,
    /// When it last answered. `None` once it has gone.
    seen: Mutex<Option<Instant>>,
}

// SAFETY: libibverbs allows calls on its objects from any thread, and from several at once.
unsafe impl Sync for Device {}

#[derive(Default)]
pub(crate) struct Devices {
    opened: Mutex<Vec<&'static Device>>,
    is_simulated: OnceLock<()>,
}

impl Devices {
    /// Has libibverbs load its providers. The original does that with its first channel, so that the
    /// first connection does not wait for it.
    pub(super) fn load_providers() {
        // SAFETY: the length is optional, and a list is freed once.
        unsafe {
            if let Ok(list) = made(ibv_get_device_list(ptr::null_mut())) {
                ibv_free_device_list(list);
            }
        }
    }

    /// The context of every device that the daemon serves, in the kernel's order.
    pub(crate) fn contexts(&self, stack: &Stack) -> Result<Vec<*mut ibv_context>> {
        let ports = stack.port_statuses();
        let served = || ports.iter().filter(|status| status.refusal.is_none());
        if let (None, Some(cause)) =
            (served().next(), ports.iter().find_map(|it| it.refusal.as_ref()))
        {
            return Err(unserved(cause));
        }
        let devices = self.open(|guid| served().any(|status| status.port.id.guid == guid))?;
        Ok(devices.into_iter().flatten().map(|device| device.context).collect())
    }

    /// The device of a port. `None` if the daemon only simulates it.
    pub(super) fn of(&self, port: PortId, stack: &Stack) -> Result<Option<&'static Device>> {
        let opened = self.opened.lock().iter().rfind(|device| device.guid == port.guid).copied();
        if let Some(device) = opened.filter(|device| device.is_present()) {
            return Ok(Some(device));
        } else if self.is_simulated.get().is_some() {
            return Ok(None);
        }
        let missing =
            match self.open(|guid| guid == port.guid).and_then(|mut all| all.swap_remove(0)) {
                Ok(device) => return Ok(Some(device)),
                Err(errno) => errno,
            };
        let port = stack.ports().into_iter().find(|known| known.id == port).ok_or(missing)?;
        if Path::new("/sys/class/infiniband").join(&port.device).exists() {
            return Err(missing);
        }
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            note(format_args!("{port} is simulated, so its IDs have no verbs device"))
        });
        self.is_simulated.get_or_init(|| ());
        Ok(None)
    }

    /// Opens the devices that are `wanted`, of which there must be one, unless they are open.
    fn open(&self, wanted: impl Fn(Guid) -> bool) -> Result<Vec<Result<&'static Device>>> {
        let (mut opened, mut count) = (self.opened.lock(), 0);
        // SAFETY: `count` is a place for the length.
        let list = made(unsafe { ibv_get_device_list(&raw mut count) }).or(Err(Errno::ENODEV))?;
        // SAFETY: the list has `count` devices, which live until it is freed. An open one stays, so
        // no other can have its address.
        let devices: Vec<_> = unsafe {
            let listed = slice::from_raw_parts_mut(list, count.try_into().unwrap_or(0));
            let mut listed = listed.to_vec();
            listed.retain(|&device| wanted(guid_of(device)));
            listed.sort_by_key(|&device| ibv_get_device_index(device));
            let devices = listed.into_iter().map(|listed| {
                match opened.iter().find(|device| (*device.context).device == listed) {
                    Some(device) => Ok(*device),
                    None => Device::open(listed).inspect(|device| opened.push(device)),
                }
            });
            let devices = devices.collect();
            ibv_free_device_list(list);
            devices
        };
        if devices.is_empty() { Err(Errno::ENODEV) } else { Ok(devices) }
    }
}

impl Device {
    /// # Safety
    ///
    /// `device` is in a list that has not been freed.
    unsafe fn open(device: *mut ibv_device) -> Result<&'static Self> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: the caller vouches for the device, and the context is ours alone.
        let context = unsafe {
            let context = made(ibv_open_device(device)).or(Err(Errno::ENODEV))?;
            done(ibv_query_device(context, &raw mut limits)).inspect_err(|_| {
                ibv_close_device(context);
            })?;
            context
        };
        // SAFETY: the context is open, and the caller vouches for the device.
        let (flags, guid) = unsafe { (device_cap_flags_ex(context), guid_of(device)) };
        let depth = |limit: i32| limit.clamp(0, u8::MAX.into()) as u8;
        Ok(Box::leak(Box::new(Self {
            context,
            guid,
            max_responder_resources: depth(limits.max_qp_rd_atom),
            max_initiator_depth: depth(limits.max_qp_init_rd_atom),
            ack_delay: TimeoutExp::saturating(limits.local_ca_ack_delay),
            flush_access: if flags & DEVICE_FLUSH == 0 { 0 } else { ACCESS_FLUSH },
            pd: Mutex::new(ptr::null_mut()),
            xrcd: Mutex::new(ptr::null_mut()),
            seen: Mutex::new(Some(Instant::now())),
        })))
    }

    fn is_present(&self) -> bool {
        let mut seen = self.seen.lock();
        if seen.is_some_and(|seen| seen.elapsed() > TRUST) {
            // SAFETY: the context is open, and the attributes are ours to be written.
            let status = unsafe { ibv_query_device(self.context, &mut ibv_device_attr::default()) };
            *seen = (status == 0).then(Instant::now);
        }
        seen.is_some()
    }

    /// The protection domain of IDs whose program brings none.
    pub(super) fn default_pd(&self) -> Result<*mut ibv_pd> {
        let mut pd = self.pd.lock();
        if pd.is_null() {
            // SAFETY: the context is open.
            *pd = made(unsafe { ibv_alloc_pd(self.context) })?;
        }
        Ok(*pd)
    }

    /// The same for XRC.
    pub(super) fn default_xrcd(&self) -> Result<*mut ibv_xrcd> {
        let mut xrcd = self.xrcd.lock();
        if xrcd.is_null() {
            let comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
            let mut private = ibv_xrcd_init_attr { comp_mask, fd: -1, oflags: libc::O_CREAT };
            // SAFETY: the context is open.
            *xrcd = made(unsafe { ibv_open_xrcd(self.context, &raw mut private) })?;
        }
        Ok(*xrcd)
    }
}
