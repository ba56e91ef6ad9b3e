//! The queue pairs, shared receive queues and completion queues that the library makes.

use std::cell::Cell;
use std::net::SocketAddr;
use std::ptr;

use madstack_verbs::sys::*;

use super::{CmId, done, made};
use crate::errors::{Errno, Result, require};

/// A completion queue of an ID, and its channel.
type Completions<'a> = (&'a Cell<*mut ibv_cq>, &'a Cell<*mut ibv_comp_channel>);

impl CmId {
    pub(crate) fn create_qp(&self, pd: *mut ibv_pd, attr: &mut ibv_qp_init_attr) -> Result {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
            *attr;
        let mut wide = ibv_qp_init_attr_ex {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all,
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd,
            ..Default::default()
        };
        let created = self.create_qp_ex(&mut wide);
        (attr.send_cq, attr.recv_cq) = (wide.send_cq, wide.recv_cq);
        (attr.srq, attr.cap) = (wide.srq, wide.cap);
        created
    }

    pub(crate) fn create_qp_ex(&self, attr: &mut ibv_qp_init_attr_ex) -> Result {
        let device = self.device.get().ok_or(Errno::EINVAL)?;
        require(self.qp().is_none())?;
        if attr.comp_mask & IBV_QP_INIT_ATTR_PD == 0 || attr.pd.is_null() {
            (attr.comp_mask, attr.pd) = (attr.comp_mask | IBV_QP_INIT_ATTR_PD, self.pd.get());
        }
        // SAFETY: the domain is the program's or ours, and live in either case.
        require(unsafe { attr.pd.as_ref() }.is_some_and(|pd| pd.context == self.verbs.get()))?;
        for (ours, given) in [(&self.send_cq, attr.send_cq), (&self.recv_cq, attr.recv_cq)] {
            require(ours.get().is_null() || given.is_null() || ours.get() == given)?;
        }
        let has_xrcd = attr.comp_mask & IBV_QP_INIT_ATTR_XRCD != 0 && !attr.xrcd.is_null();
        if self.qp_type.get() == IBV_QPT_XRC_RECV && !has_xrcd {
            attr.xrcd = device.default_xrcd()?;
            attr.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
        }
        if attr.srq.is_null() {
            attr.srq = self.srq.get();
        }
        let created = (|| {
            self.provide(self.receives(), &mut attr.recv_cq, attr.cap.max_recv_wr)?;
            self.provide(self.sends(), &mut attr.send_cq, attr.cap.max_send_wr)?;
            // SAFETY: the attributes name live objects, and the new queue pair is ours alone.
            unsafe {
                let qp = made(ibv_create_qp_ex(self.verbs.get(), attr))?;
                self.start_qp(qp).inspect_err(|_| _ = ibv_destroy_qp(qp))?;
                self.pd.set((*qp).pd);
                self.qp.set(qp);
            }
            Ok(())
        })();
        created.inspect_err(|_| self.destroy_cqs())
    }

    pub(crate) fn destroy_qp(&self) {
        if self.qp().is_some() {
            // SAFETY: there is a queue pair, and the field forgets it.
            unsafe { ibv_destroy_qp(self.qp.take()) };
        }
        self.destroy_cqs();
    }

    pub(crate) fn create_srq(&self, pd: *mut ibv_pd, attr: &mut ibv_srq_init_attr) -> Result {
        let is_xrc = self.qp_type.get() == IBV_QPT_XRC_RECV;
        let mut wide = ibv_srq_init_attr_ex {
            srq_context: attr.srq_context,
            attr: attr.attr,
            comp_mask: IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
            srq_type: if is_xrc { IBV_SRQT_XRC } else { IBV_SRQT_BASIC },
            pd,
            ..Default::default()
        };
        self.create_srq_ex(&mut wide).map(|()| attr.attr = wide.attr)
    }

    pub(crate) fn create_srq_ex(&self, attr: &mut ibv_srq_init_attr_ex) -> Result {
        let (device, given) = (self.device.get().ok_or(Errno::EINVAL)?, attr.comp_mask);
        require(given & IBV_SRQ_INIT_ATTR_TYPE != 0)?;
        if given & IBV_SRQ_INIT_ATTR_PD == 0 || attr.pd.is_null() {
            (attr.comp_mask, attr.pd) = (given | IBV_SRQ_INIT_ATTR_PD, self.pd.get());
        }
        if attr.srq_type == IBV_SRQT_XRC {
            if given & IBV_SRQ_INIT_ATTR_XRCD == 0 || attr.xrcd.is_null() {
                attr.xrcd = device.default_xrcd()?;
            }
            if given & IBV_SRQ_INIT_ATTR_CQ == 0 {
                attr.cq = ptr::null_mut();
            }
            self.provide(self.receives(), &mut attr.cq, attr.attr.max_wr)?;
            attr.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        }
        // SAFETY: the attributes name live objects.
        let srq = made(unsafe { ibv_create_srq_ex(self.verbs.get(), attr) });
        self.srq.set(srq.inspect_err(|_| self.destroy_cqs())?);
        Ok(())
    }

    pub(crate) fn destroy_srq(&self) {
        if !self.srq.get().is_null() {
            // SAFETY: there is a queue, and the field forgets it.
            unsafe { ibv_destroy_srq(self.srq.take()) };
        }
        self.destroy_cqs();
    }

    fn sends(&self) -> Completions<'_> {
        (&self.send_cq, &self.send_cq_channel)
    }

    fn receives(&self) -> Completions<'_> {
        (&self.recv_cq, &self.recv_cq_channel)
    }

    /// Fills in the ID's own completion queue where the program gave none, and makes it if need be.
    fn provide(
        &self,
        (cq, channel): Completions<'_>,
        given: &mut *mut ibv_cq,
        size: u32,
    ) -> Result {
        if given.is_null() && cq.get().is_null() && size > 0 {
            let (verbs, id) = (self.verbs.get(), ptr::from_ref(self).cast_mut().cast());
            // SAFETY: the caller has seen that the ID has a device.
            unsafe {
                channel.set(made(ibv_create_comp_channel(verbs))?);
                cq.set(made(ibv_create_cq(verbs, size.cast_signed(), id, channel.get(), 0))?);
            }
        }
        if given.is_null() {
            *given = cq.get();
        }
        Ok(())
    }

    fn destroy_cqs(&self) {
        // An XRC queue completes into them, and so does a queue pair that outlives its SRQ.
        let is_xrc = self.qp_type.get() == IBV_QPT_XRC_RECV;
        if self.qp().is_some() || (is_xrc && !self.srq.get().is_null()) {
            return;
        }
        // SAFETY: these are live, and the fields forget them. A program may put one in both fields.
        unsafe {
            take_distinct([&self.recv_cq, &self.send_cq]).for_each(|cq| _ = ibv_destroy_cq(cq));
            take_distinct([&self.recv_cq_channel, &self.send_cq_channel])
                .for_each(|channel| _ = ibv_destroy_comp_channel(channel));
        }
    }

    /// Has the queue pair, if any, receive the datagrams of a group that the ID has joined.
    pub(super) fn attach(&self, group: SocketAddr) -> Result {
        self.change_groups(group, ibv_attach_mcast)
    }

    pub(crate) fn leave_group(&self, group: SocketAddr) -> Result {
        // It fails if the program has not taken the join's event, and then nothing is attached.
        let _ = self.change_groups(group, ibv_detach_mcast);
        self.with(|state| state.leave_group(group))
    }

    fn change_groups(
        &self,
        group: SocketAddr,
        change: unsafe extern "C" fn(*mut ibv_qp, *const ibv_gid, u16) -> i32,
    ) -> Result {
        let to = self.with(|state| Ok(state.receiving(group)))?.filter(|_| self.qp().is_some());
        let Some((grh, lid)) = to.and_then(|to| Some((to.grh?, to.lid))) else { return Ok(()) };
        // SAFETY: there is a queue pair.
        done(unsafe { change(self.qp.get(), &ibv_gid { raw: grh.remote.0 }, lid.0) })
    }
}

fn take_distinct<T>(fields: [&Cell<*mut T>; 2]) -> impl Iterator<Item = *mut T> {
    let [first, second] = fields.map(Cell::take);
    [first, second].into_iter().take(if first == second { 1 } else { 2 }).filter(|it| !it.is_null())
}
