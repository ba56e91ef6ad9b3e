//! `struct rdma_cm_event`, and what happens as the program takes one.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use madstack_verbs::address_vector;
use madstack_verbs::sys::ibv_ah_attr;

use super::{CmId, ConnParam};
use crate::cm::{Datagrams, Detail, Event, EventKind, Id, Request};
use crate::errors::{Errno, Result, require};

#[repr(C)]
pub(crate) struct CmEvent {
    pub(super) id: *mut CmId,
    listen_id: *mut CmId,
    event: EventKind,
    status: c_int,
    param: Param,

    // The program sees nothing from here on.
    private_data: [u8; 256],
    /// It cannot be destroyed until this is acknowledged. For a request, it is the listener.
    owner: Arc<Id>,
}

#[repr(C)]
union Param {
    conn: ConnParam,
    ud: UdParam,
    arg: u64,
}

/// `struct rdma_ud_param`, which begins as [`ConnParam`] does.
#[derive(Clone, Copy)]
#[repr(C)]
struct UdParam {
    private_data: *const c_void,
    private_data_len: u8,
    ah_attr: ibv_ah_attr,
    qp_num: u32,
    qkey: u32,
}

impl CmEvent {
    /// Does the library's part of an event. `None` if it is not for the program after all.
    pub(super) fn present(owner: Arc<Id>, event: Event) -> Option<*mut Self> {
        let id = ptr::with_exposed_provenance_mut(owner.owner.get().copied().unwrap_or(0));
        let mut shown = Box::new(Self {
            id,
            listen_id: ptr::null_mut(),
            event: event.kind,
            status: event.status,
            // SAFETY: it is made of integers and a raw pointer.
            param: unsafe { mem::zeroed() },
            private_data: [0; _],
            owner,
        });
        // SAFETY: an ID is not freed while one of its events awaits acknowledgement.
        match unsafe { id.as_ref() }
            .ok_or(Errno::EINVAL)
            .and_then(|id| shown.fill(id, event.detail))
        {
            Ok(()) => Some(Box::into_raw(shown)),
            Err(_) => None,
        }
    }

    /// # Safety
    ///
    /// `event` is null, or came from [`Self::present`] and is acknowledged once.
    pub(crate) unsafe fn acknowledge(event: *mut Self) -> Result {
        require(!event.is_null())?;
        // SAFETY: the caller vouches for it.
        drop(unsafe { Box::from_raw(event) });
        Ok(())
    }

    pub(super) const fn outcome(&self) -> (EventKind, c_int) {
        (self.event, self.status)
    }

    fn fill(&mut self, id: &CmId, detail: Detail) -> Result {
        match detail {
            Detail::None => {}
            Detail::Request(request) => return self.fill_request(id, request),
            Detail::Reply(remote) => {
                self.param.conn = ConnParam::matching(&remote, 0);
                self.set_private_data(&remote.private_data);
                match id.take_reply(&remote) {
                    Ok(kind) => self.event = kind,
                    Err(errno) => self.fail(EventKind::ConnectError, errno),
                }
            }
            Detail::User(arg) => self.param.arg = arg,
            Detail::Refusal(data) => self.set_private_data(&data),
            Detail::Found(to, data) => {
                self.set_destination(&to);
                self.set_private_data(&data);
            }
            Detail::Group(address, context, to) => {
                if let Some(to) = to {
                    self.set_destination(&to);
                    if let Err(errno) = id.attach(address) {
                        self.fail(EventKind::MulticastError, errno);
                    }
                }
                self.param.ud.private_data = ptr::with_exposed_provenance(context);
            }
        }
        match self.event {
            EventKind::AddrResolved => {
                id.show_ends().unwrap_or_else(|errno| self.fail(EventKind::AddrError, errno));
            }
            EventKind::RouteResolved => id.show_path()?,
            // If that fails, the queue pair is of no more use either.
            EventKind::Rejected => id.stop_qp().unwrap_or(()),
            _ => {}
        }
        Ok(())
    }

    fn fill_request(&mut self, listener: &CmId, request: Request) -> Result {
        let mut offered = None;
        match &request {
            Request::Connection(incoming) => {
                let request = incoming.request();
                self.param.conn = ConnParam::matching(&request.remote, request.retry_count);
                self.set_private_data(&request.remote.private_data);
                offered = Some(request.remote.clone());
            }
            Request::Lookup(lookup) => self.set_private_data(&lookup.request().private_data),
        }
        (self.listen_id, self.id) = (self.id, listener.adopt(request)?);
        // SAFETY: it was just made, and the program has not seen it.
        unsafe {
            offered.iter().for_each(|remote| (*self.id).take_request(remote));
            let shown = (*self.id).show_ends().and_then(|()| (*self.id).show_path());
            shown.or_else(|errno| CmId::destroy(self.id).and(Err(errno)))
        }
    }

    fn fail(&mut self, kind: EventKind, errno: Errno) {
        (self.event, self.status) = (kind, -(errno as c_int));
    }

    fn set_private_data(&mut self, data: &[u8]) {
        self.private_data[..data.len()].copy_from_slice(data);
        self.param.conn.private_data = self.private_data.as_ptr().cast();
        self.param.conn.private_data_len = data.len() as u8;
    }

    fn set_destination(&mut self, to: &Datagrams) {
        self.param.ud.ah_attr = address_vector(&to.address, to.rate);
        (self.param.ud.qp_num, self.param.ud.qkey) = (to.qpn.get(), to.qkey.0);
    }
}

impl Drop for CmEvent {
    fn drop(&mut self) {
        self.owner.acknowledge();
    }
}
