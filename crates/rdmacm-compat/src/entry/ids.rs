//! Devices, channels, events, IDs and their addresses.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::slice;
use std::time::Duration;

use madstack_verbs::sys::ibv_context;

use super::{given, on, pointer, status};
use crate::c::{CmEvent, CmId, EventChannel, Process, SockAddr, guard};
use crate::cm::{Detail, Event, EventKind};
use crate::errors::{Errno, require};

/// A place for a result.
pub(super) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn milliseconds(count: c_int) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

export! {
    "1.0" fn rdma_get_devices(mut count: Out<c_int>) -> *mut *mut ibv_context {
        count.iter_mut().for_each(|count| _ = count.write(0));
        pointer(guard(|| {
            let process = Process::current();
            let contexts = process.devices.contexts(&process.host()?.stack())?;
            // SAFETY: the list has room for each context, and for the null that ends it.
            let list = unsafe {
                let list: *mut *mut ibv_context =
                    libc::calloc(contexts.len() + 1, size_of::<usize>()).cast();
                list.as_mut().ok_or(Errno::ENOMEM)?;
                list.copy_from_nonoverlapping(contexts.as_ptr(), contexts.len());
                list
            };
            count.into_iter().for_each(|count| _ = count.write(contexts.len() as c_int));
            Ok(list)
        }))
    }

    "1.0" fn rdma_free_devices(list: *mut *mut ibv_context) {
        // SAFETY: the list came from `rdma_get_devices`.
        unsafe { libc::free(list.cast()) }
    }

    "1.0" fn rdma_create_event_channel() -> *mut EventChannel {
        pointer(guard(EventChannel::create))
    }

    "1.0" fn rdma_destroy_event_channel(channel: *mut EventChannel) {
        // SAFETY: the program is done with it.
        let destroy = |()| unsafe { EventChannel::destroy(channel) };
        let _ = guard(|| require(!channel.is_null()).map(destroy));
    }

    "1.0" fn rdma_get_cm_event(channel: Option<&EventChannel>, event: *mut *mut CmEvent) -> c_int {
        let taken = require(!event.is_null()).and_then(|()| given(channel)?.next_event());
        // SAFETY: it is the program's place for the event.
        status(taken.map(|taken| unsafe { event.write(taken) }))
    }

    "1.0" fn rdma_ack_cm_event(event: *mut CmEvent) -> c_int {
        // SAFETY: the program acknowledges each event once.
        status(guard(|| unsafe { CmEvent::acknowledge(event) }))
    }

    "1.4" fn rdma_write_cm_event(id: Option<&CmId>, kind: c_uint, status: c_int, arg: u64) -> c_int {
        on(id, |id| {
            require(kind == EventKind::User as c_uint)?;
            id.raise(Event { kind: EventKind::User, status, detail: Detail::User(arg) })
        })
    }

    "1.0" fn rdma_event_str(kind: c_uint) -> *const c_char {
        EventKind::NAMES.get(kind as usize).unwrap_or(&c"UNKNOWN EVENT").as_ptr()
    }

    "1.0" fn rdma_create_id(
        channel: Option<&EventChannel>,
        id: Out<*mut CmId>,
        context: *mut c_void,
        port_space: c_uint,
    ) -> c_int {
        status(guard(|| {
            given(id)?.write(CmId::create(channel, context, port_space, None)?);
            Ok(())
        }))
    }

    "1.0" fn rdma_destroy_id(id: *mut CmId) -> c_int {
        // SAFETY: the program is done with it.
        status(guard(|| require(!id.is_null()).and_then(|()| unsafe { CmId::destroy(id) })))
    }

    "1.0" fn rdma_migrate_id(id: Option<&CmId>, channel: Option<&EventChannel>) -> c_int {
        on(id, |id| id.migrate(channel))
    }

    "1.0" fn rdma_set_option(
        id: Option<&CmId>,
        level: c_int,
        name: c_int,
        value: *const u8,
        length: usize,
    ) -> c_int {
        on(id, |id| match (c_int::try_from(length), value.is_null()) {
            (Err(_), _) => Err(Errno::EINVAL),
            (Ok(0), _) => id.set_option(level, name, &[]),
            (_, true) => Err(Errno::EFAULT),
            // SAFETY: the program says that there are this many bytes.
            _ => id.set_option(level, name, unsafe { slice::from_raw_parts(value, length) }),
        })
    }

    "1.0" fn rdma_bind_addr(id: Option<&CmId>, address: SockAddr) -> c_int {
        on(id, |id| id.bind(address.read()?))
    }

    "1.0" fn rdma_resolve_addr(
        id: Option<&CmId>,
        source: SockAddr,
        destination: SockAddr,
        timeout_ms: c_int,
    ) -> c_int {
        status(CmId::call(id, |id| {
            id.resolve_address(source.read_if_any()?, destination.read()?, milliseconds(timeout_ms))
        }))
    }

    "1.0" fn rdma_resolve_route(id: Option<&CmId>, timeout_ms: c_int) -> c_int {
        status(CmId::call(id, |id| {
            require(timeout_ms != 0)?;
            id.with(|state| state.resolve_route(milliseconds(timeout_ms)))
        }))
    }

    "1.0" fn rdma_get_src_port(id: Option<&CmId>) -> u16 {
        id.map_or(0, |id| id.ports()[0])
    }

    "1.0" fn rdma_get_dst_port(id: Option<&CmId>) -> u16 {
        id.map_or(0, |id| id.ports()[1])
    }
}
