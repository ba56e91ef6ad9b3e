//! The part of `rdma_cma.h` that the target uses.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::sockaddr;
use rdmacm_linked as _;

#[repr(C)]
pub(super) struct Channel {
    pub(super) fd: c_int,
}

pub(super) enum Id {}

#[repr(C)]
pub(super) struct ConnParam {
    pub(super) private_data: *const u8,
    pub(super) private_data_len: u8,
    /// The two depths, flow control, the two retry counts, and whether there is an SRQ.
    pub(super) settings: [u8; 6],
    pub(super) qp_num: u32,
}

/// Its beginning.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Event {
    pub(super) id: *mut Id,
    pub(super) listen_id: *mut Id,
    pub(super) kind: c_uint,
    pub(super) status: c_int,
}

pub(super) const CONNECT_REQUEST: c_uint = 4;
pub(super) const CONNECT_RESPONSE: c_uint = 5;
pub(super) const ESTABLISHED: c_uint = 9;
pub(super) const DISCONNECTED: c_uint = 10;
pub(super) const TIMEWAIT_EXIT: c_uint = 15;
pub(super) const USER: c_uint = 18;

unsafe extern "C" {
    pub(super) fn rdma_create_event_channel() -> *mut Channel;
    pub(super) fn rdma_destroy_event_channel(channel: *mut Channel);
    pub(super) fn rdma_get_cm_event(channel: *mut Channel, event: *mut *mut Event) -> c_int;
    pub(super) fn rdma_ack_cm_event(event: *mut Event) -> c_int;
    pub(super) fn rdma_write_cm_event(id: *mut Id, kind: c_uint, status: c_int, arg: u64) -> c_int;
    pub(super) fn rdma_create_id(
        channel: *mut Channel,
        id: *mut *mut Id,
        context: *mut c_void,
        port_space: c_uint,
    ) -> c_int;
    pub(super) fn rdma_destroy_id(id: *mut Id) -> c_int;
    pub(super) fn rdma_migrate_id(id: *mut Id, channel: *mut Channel) -> c_int;
    pub(super) fn rdma_set_option(
        id: *mut Id,
        level: c_int,
        name: c_int,
        value: *const u8,
        length: usize,
    ) -> c_int;
    pub(super) fn rdma_bind_addr(id: *mut Id, address: *const sockaddr) -> c_int;
    pub(super) fn rdma_listen(id: *mut Id, backlog: c_int) -> c_int;
    pub(super) fn rdma_resolve_addr(
        id: *mut Id,
        source: *const sockaddr,
        destination: *const sockaddr,
        timeout_ms: c_int,
    ) -> c_int;
    pub(super) fn rdma_resolve_route(id: *mut Id, timeout_ms: c_int) -> c_int;
    pub(super) fn rdma_resolve_addrinfo(
        id: *mut Id,
        node: *const c_char,
        service: *const c_char,
        hints: *const c_void,
    ) -> c_int;
    pub(super) fn rdma_connect(id: *mut Id, parameters: *const ConnParam) -> c_int;
    pub(super) fn rdma_accept(id: *mut Id, parameters: *const ConnParam) -> c_int;
    pub(super) fn rdma_reject(id: *mut Id, data: *const u8, length: u8) -> c_int;
    pub(super) fn rdma_establish(id: *mut Id) -> c_int;
    pub(super) fn rdma_notify(id: *mut Id, event: c_uint) -> c_int;
    pub(super) fn rdma_disconnect(id: *mut Id) -> c_int;
    pub(super) fn rdma_init_qp_attr(id: *mut Id, attr: *mut u64, mask: *mut c_int) -> c_int;
}
