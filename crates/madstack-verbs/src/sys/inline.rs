//! The calls that C's header makes inline, through the provider's table of functions.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of its manual page")]

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use super::*;

pub unsafe fn ibv_poll_cq(cq: *mut ibv_cq, entries: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: the caller's queue is live, and so is its context.
    unsafe { (*(*cq).context).ops.poll_cq.map_or(-libc::EOPNOTSUPP, |poll| poll(cq, entries, wc)) }
}

pub unsafe fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the caller's queue is live, and so is its context.
    unsafe {
        (*(*cq).context).ops.req_notify_cq.map_or(libc::EOPNOTSUPP, |arm| arm(cq, solicited_only))
    }
}

pub unsafe fn ibv_post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's queue pair is live, and so is its context.
    unsafe { (*(*qp).context).ops.post_send.map_or(libc::EOPNOTSUPP, |post| post(qp, wr, bad)) }
}

pub unsafe fn ibv_post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller's queue pair is live, and so is its context.
    unsafe { (*(*qp).context).ops.post_recv.map_or(libc::EOPNOTSUPP, |post| post(qp, wr, bad)) }
}

pub unsafe fn ibv_create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the caller's pointers are valid, and the plain attributes are the start of these.
    unsafe {
        if (*attr).comp_mask == IBV_QP_INIT_ATTR_PD {
            return ibv_create_qp((*attr).pd, attr.cast());
        }
        let create = extended(context).and_then(|extended| (*extended).create_qp_ex);
        create.map_or_else(unsupported, |create| create(context, attr))
    }
}

pub unsafe fn ibv_create_srq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    // SAFETY: the caller's pointers are valid, and the plain attributes are the start of these.
    unsafe {
        let mask = (*attr).comp_mask;
        let is_basic = mask & IBV_SRQ_INIT_ATTR_TYPE == 0 || (*attr).srq_type == IBV_SRQT_BASIC;
        if is_basic && mask & !IBV_SRQ_INIT_ATTR_TYPE == IBV_SRQ_INIT_ATTR_PD {
            return ibv_create_srq((*attr).pd, attr.cast());
        }
        let create = extended(context).and_then(|extended| (*extended).create_srq_ex);
        create.map_or_else(unsupported, |create| create(context, attr))
    }
}

pub unsafe fn ibv_open_xrcd(
    context: *mut ibv_context,
    attr: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        let open = extended(context).and_then(|extended| (*extended).open_xrcd);
        open.map_or_else(unsupported, |open| open(context, attr))
    }
}

/// That field of `ibv_query_device_ex`, or zero if the provider does not give it.
pub unsafe fn device_cap_flags_ex(context: *mut ibv_context) -> u64 {
    let mut attr = ibv_device_attr_ex::default();
    // SAFETY: the caller's context is live, and the provider writes no more than the size given.
    let status = unsafe {
        let query = extended(context).and_then(|extended| (*extended).query_device_ex);
        query.map(|query| query(context, ptr::null(), &raw mut attr, size_of_val(&attr)))
    };
    if status == Some(0) { attr.device_cap_flags_ex } else { 0 }
}

/// The extended context around `context`, if its provider has one with all of our fields.
unsafe fn extended(context: *mut ibv_context) -> Option<*mut verbs_context> {
    let outer = context.wrapping_byte_sub(offset_of!(verbs_context, context));
    let outer = outer.cast::<verbs_context>();
    // SAFETY: the context is live, and this mark says that `sz` lies before it.
    let is_whole = unsafe {
        (*context).abi_compat.addr() == usize::MAX && (*outer).sz >= size_of::<verbs_context>()
    };
    is_whole.then_some(outer)
}

fn unsupported<T>() -> *mut T {
    // SAFETY: each thread has its own errno.
    unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
    ptr::null_mut()
}
