//! A queue pair with its own completion queue and channel, as libibverbs holds them.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use madstack::Qpn;

use crate::error::{done, failed, made, within};
use crate::events::unblock;
use crate::{Depth, Device, Modify, Result, Transition, sys};

/// A pointer is null only while this is being made.
#[derive(Debug)]
pub(crate) struct Queues {
    pub(crate) qp: *mut sys::ibv_qp,
    cq: *mut sys::ibv_cq,
    channel: *mut sys::ibv_comp_channel,
    pub(crate) qpn: Qpn,
    pub(crate) device: Device,
    /// Whether the two ends have agreed on a depth of RDMA reads from this one.
    pub(crate) can_read: AtomicBool,
}

// SAFETY: libibverbs allows calls on these from any thread, and from several at once.
unsafe impl Send for Queues {}
// SAFETY: as above.
unsafe impl Sync for Queues {}

impl Queues {
    pub(crate) fn new(device: &Device, qp_type: u32, depth: Depth) -> Result<Self> {
        let (limits, context) = (device.limits(), device.context().as_ptr());
        let (sends, receives) = (depth.sends.max(1), depth.receives.max(1));
        let entries = u64::from(sends) + u64::from(receives);
        let [max_requests, max_entries] =
            [limits.max_qp_wr, limits.max_cqe].map(|limit| limit.try_into().unwrap_or(0));
        within("work requests in a queue", sends.max(receives).into(), max_requests)?;
        within("work requests in both queues", entries, max_entries)?;

        let (qp, cq, channel) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        let (device_copy, can_read) = (device.clone(), AtomicBool::new(false));
        let mut new = Self { qp, cq, channel, qpn: Qpn::SMI, device: device_copy, can_read };
        // SAFETY: the device is open, and each object is made from live ones.
        unsafe {
            let channel = sys::ibv_create_comp_channel(context);
            new.channel = made("make a completion channel", channel)?.as_ptr();
            let cq = sys::ibv_create_cq(context, entries as i32, ptr::null_mut(), channel, 0);
            new.cq = made("make a completion queue", cq)?.as_ptr();
            let mut wanted = sys::ibv_qp_init_attr { qp_type, sq_sig_all: 1, ..Default::default() };
            (wanted.send_cq, wanted.recv_cq) = (cq, cq);
            (wanted.cap.max_send_wr, wanted.cap.max_recv_wr) = (sends, receives);
            (wanted.cap.max_send_sge, wanted.cap.max_recv_sge) = (1, 1);
            let qp = sys::ibv_create_qp(device.pd(), &raw mut wanted);
            new.qp = made("make a queue pair", qp)?.as_ptr();
            new.qpn = Qpn::from_low_bits((*qp).qp_num);
        }
        unblock(new.as_fd()).map_err(failed("make a completion channel"))?;
        new.arm()?;
        Ok(new)
    }

    pub(crate) fn apply(&self, steps: impl IntoIterator<Item = Transition>) -> Result<()> {
        steps.into_iter().try_for_each(|step| self.modify(step))
    }

    /// The next completion. After `None`, the descriptor becomes readable when there is one.
    pub(crate) fn next_completion(&self) -> Result<Option<sys::ibv_wc>> {
        match self.poll()? {
            // One may have come between the poll and the arming.
            None if self.take_notice()? => self.arm().and_then(|()| self.poll()),
            found => Ok(found),
        }
    }

    fn poll(&self) -> Result<Option<sys::ibv_wc>> {
        let mut completion = sys::ibv_wc::default();
        // SAFETY: the queue is live, and there is room for one completion.
        match unsafe { sys::ibv_poll_cq(self.cq, 1, &raw mut completion) } {
            ..0 => done("read the completion queue", libc::EIO).map(|()| None),
            count => Ok((count > 0).then_some(completion)),
        }
    }

    /// Returns whether the channel had a notice. If not, the queue is still armed.
    fn take_notice(&self) -> Result<bool> {
        let (mut cq, mut unused) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and a notice names its one queue.
        unsafe {
            if sys::ibv_get_cq_event(self.channel, &raw mut cq, &raw mut unused) == 0 {
                sys::ibv_ack_cq_events(cq, 1);
                return Ok(true);
            }
        }
        match io::Error::last_os_error() {
            cause if cause.kind() == ErrorKind::WouldBlock => Ok(false),
            cause => Err(failed("read the completion channel")(cause)),
        }
    }

    fn arm(&self) -> Result<()> {
        // SAFETY: the queue is live.
        done("arm the completion queue", unsafe { sys::ibv_req_notify_cq(self.cq, 0) })
    }
}

impl Modify for Queues {
    fn qpn(&self) -> Qpn {
        self.qpn
    }

    fn modify(&self, step: Transition) -> Result<()> {
        // SAFETY: the queue pair is live.
        unsafe { step.apply(self.qp) }?;
        self.can_read.fetch_or(step.attr.max_rd_atomic > 0, Ordering::Relaxed);
        Ok(())
    }
}

impl AsFd for Queues {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.channel).fd) }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        self.device.events().forget_channel(self.qpn);
        // SAFETY: each is live unless null, and goes only once that which uses it has gone.
        let _all_gone = unsafe {
            (self.qp.is_null() || sys::ibv_destroy_qp(self.qp) == 0)
                && (self.cq.is_null() || sys::ibv_destroy_cq(self.cq) == 0)
                && (self.channel.is_null() || sys::ibv_destroy_comp_channel(self.channel) == 0)
        };
    }
}
