//! Names, endpoints, and the queues that the library makes.

use std::ffi::{c_char, c_int};

use madstack_verbs::sys::*;

use super::ids::Out;
use super::{given, on, status};
use crate::c::{AddrInfo, CmId, guard};
use crate::errors::require;

export! {
    "1.0" fn rdma_getaddrinfo(
        node: *const c_char,
        service: *const c_char,
        hints: Option<&AddrInfo>,
        result: Out<*mut AddrInfo>,
    ) -> c_int {
        let found = guard(|| {
            let result = given(result)?;
            // SAFETY: the names are null or C strings.
            let found = unsafe { AddrInfo::get(node, service, hints)? };
            Ok(found.map(|found| result.write(found)).err().unwrap_or(0))
        });
        found.unwrap_or_else(|errno| status(Err(errno)))
    }

    "1.4" fn rdma_resolve_addrinfo(
        id: Option<&CmId>,
        node: *const c_char,
        service: *const c_char,
        hints: Option<&AddrInfo>,
    ) -> c_int {
        // SAFETY: the names are null or C strings.
        status(CmId::call(id, |id| unsafe { id.resolve_addrinfo(node, service, hints) }))
    }

    "1.4" fn rdma_query_addrinfo(id: Option<&CmId>, result: Out<*mut AddrInfo>) -> c_int {
        on(id, |id| {
            given(result)?.write(id.take_addrinfo()?);
            Ok(())
        })
    }

    "1.0" fn rdma_freeaddrinfo(list: *mut AddrInfo) {
        // SAFETY: the list came from `rdma_getaddrinfo`.
        unsafe { AddrInfo::free(list) }
    }

    "1.0" fn rdma_create_ep(
        id: Out<*mut CmId>,
        info: Option<&AddrInfo>,
        pd: *mut ibv_pd,
        qp: Option<&mut ibv_qp_init_attr>,
    ) -> c_int {
        status(given(id).and_then(|id| {
            id.write(given(info)?.create_endpoint(pd, qp)?);
            Ok(())
        }))
    }

    "1.0" fn rdma_destroy_ep(id: *mut CmId) {
        // SAFETY: the program is done with it.
        let _ = guard(|| unsafe {
            require(!id.is_null())?;
            (*id).with(|_| Ok(()))?;
            (*id).destroy_qp();
            (*id).destroy_srq();
            CmId::destroy(id)
        });
    }

    "1.0" fn rdma_get_request(listener: Option<&CmId>, id: Out<*mut CmId>) -> c_int {
        status(given(id).and_then(|id| {
            id.write(given(listener)?.next_request()?);
            Ok(())
        }))
    }

    "1.0" fn rdma_create_qp(
        id: Option<&CmId>,
        pd: *mut ibv_pd,
        attr: Option<&mut ibv_qp_init_attr>,
    ) -> c_int {
        on(id, |id| id.create_qp(pd, given(attr)?))
    }

    "1.0" fn rdma_create_qp_ex(id: Option<&CmId>, attr: Option<&mut ibv_qp_init_attr_ex>) -> c_int {
        on(id, |id| id.create_qp_ex(given(attr)?))
    }

    "1.0" fn rdma_destroy_qp(id: Option<&CmId>) {
        let _ = guard(|| given(id).map(CmId::destroy_qp));
    }

    "1.0" fn rdma_create_srq(
        id: Option<&CmId>,
        pd: *mut ibv_pd,
        attr: Option<&mut ibv_srq_init_attr>,
    ) -> c_int {
        on(id, |id| id.create_srq(pd, given(attr)?))
    }

    "1.0" fn rdma_create_srq_ex(id: Option<&CmId>, attr: Option<&mut ibv_srq_init_attr_ex>) -> c_int {
        on(id, |id| id.create_srq_ex(given(attr)?))
    }

    "1.0" fn rdma_destroy_srq(id: Option<&CmId>) {
        let _ = guard(|| given(id).map(CmId::destroy_srq));
    }
}
