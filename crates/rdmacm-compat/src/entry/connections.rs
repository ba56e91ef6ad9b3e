//! Connections, lookups and multicast groups.

use std::ffi::{c_int, c_uint, c_void};
use std::slice;

use madstack::RejReason;
use madstack_verbs::sys::{IBV_EVENT_COMM_EST, ibv_ece, ibv_qp_attr};

use super::ids::Out;
use super::{given, on, status};
use crate::c::{CmId, ConnParam, SockAddr};
use crate::cm::State;
use crate::errors::{Errno, Result, require};

/// `struct rdma_cm_join_mc_attr_ex`.
#[repr(C)]
struct Join {
    comp_mask: u32,
    join_flags: u32,
    address: SockAddr,
}

impl Join {
    const ADDRESS_AND_FLAGS: u32 = 0b11;
    const SEND_ONLY: u32 = 1;

    fn is_send_only(&self) -> Result<bool> {
        if self.comp_mask > Self::ADDRESS_AND_FLAGS {
            return Err(Errno::ENOTSUP);
        }
        require(self.comp_mask == Self::ADDRESS_AND_FLAGS && self.join_flags <= Self::SEND_ONLY)?;
        Ok(self.join_flags == Self::SEND_ONLY)
    }
}

fn join(id: &CmId, group: SockAddr, is_send_only: bool, context: *mut c_void) -> Result {
    id.with(|state| state.join(group.read()?, is_send_only, context.expose_provenance()))
}

/// # Safety
///
/// `data` is null, or has `length` bytes.
unsafe fn reject(id: Option<&CmId>, reason: RejReason, data: *const u8, length: u8) -> c_int {
    let data = match data.is_null() {
        true => &[],
        // SAFETY: the caller vouches for it.
        false => unsafe { slice::from_raw_parts(data, length.into()) },
    };
    on(id, |id| id.with(|state| state.reject(reason, data)))
}

export! {
    "1.0" fn rdma_listen(id: Option<&CmId>, backlog: c_int) -> c_int {
        on(id, |id| id.listen(backlog))
    }

    "1.0" fn rdma_connect(id: Option<&CmId>, parameters: Option<&ConnParam>) -> c_int {
        status(CmId::call(id, |id| id.connect(parameters)))
    }

    "1.0" fn rdma_accept(id: Option<&CmId>, parameters: *const ConnParam) -> c_int {
        // SAFETY: it is null or the program's. It may lie in an event that this call acknowledges.
        let parameters = unsafe { parameters.as_ref() }.copied();
        status(given(id).and_then(|id| id.accept(parameters.as_ref())))
    }

    "1.0" fn rdma_reject(id: Option<&CmId>, data: *const u8, length: u8) -> c_int {
        // SAFETY: the program says that there are this many bytes.
        unsafe { reject(id, RejReason::CONSUMER, data, length) }
    }

    "1.3" fn rdma_reject_ece(id: Option<&CmId>, data: *const u8, length: u8) -> c_int {
        // SAFETY: the program says that there are this many bytes.
        unsafe { reject(id, RejReason(35), data, length) }
    }

    "1.2" fn rdma_establish(id: Option<&CmId>) -> c_int {
        on(id, CmId::establish)
    }

    "1.0" fn rdma_notify(id: Option<&CmId>, event: c_uint) -> c_int {
        on(id, |id| {
            require(event == IBV_EVENT_COMM_EST).and_then(|()| id.with(State::notify_established))
        })
    }

    "1.0" fn rdma_disconnect(id: Option<&CmId>) -> c_int {
        status(CmId::call(id, CmId::disconnect))
    }

    "1.2" fn rdma_init_qp_attr(id: Option<&CmId>, attr: *mut ibv_qp_attr, mask: Out<c_int>) -> c_int {
        on(id, |id| {
            require(!attr.is_null())?;
            // SAFETY: the program has set this field, if no other.
            let qp_state = unsafe { (*attr).qp_state };
            let step = id.transition(qp_state)?;
            given(mask)?.write(step.mask.cast_signed());
            // Older programs have no `rate_limit`, and the original leaves it alone too.
            let size = std::mem::offset_of!(ibv_qp_attr, rate_limit);
            // SAFETY: both are at least that long.
            unsafe { attr.cast::<u8>().copy_from((&raw const step.attr).cast(), size) };
            Ok(())
        })
    }

    "1.3" fn rdma_set_local_ece(id: Option<&CmId>, ece: Option<&ibv_ece>) -> c_int {
        on(id, |id| id.set_local_ece(given(ece)?))
    }

    "1.3" fn rdma_get_remote_ece(id: Option<&CmId>, ece: Out<ibv_ece>) -> c_int {
        on(id, |id| {
            given(ece)?.write(id.remote_ece()?);
            Ok(())
        })
    }

    "1.0" fn rdma_join_multicast(id: Option<&CmId>, group: SockAddr, context: *mut c_void) -> c_int {
        status(CmId::call(id, |id| join(id, group, false, context)))
    }

    "1.1" fn rdma_join_multicast_ex(
        id: Option<&CmId>,
        how: Option<&Join>,
        context: *mut c_void,
    ) -> c_int {
        status(CmId::call(id, |id| {
            let is_send_only = given(how)?.is_send_only()?;
            join(id, given(how)?.address, is_send_only, context)
        }))
    }

    "1.0" fn rdma_leave_multicast(id: Option<&CmId>, group: SockAddr) -> c_int {
        on(id, |id| id.leave_group(group.read()?))
    }
}
