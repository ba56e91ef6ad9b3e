//! `struct rdma_conn_param`, and the steps of a queue pair on the way to a connection.

use std::ffi::{c_uint, c_void};
use std::{ptr, slice};

use madstack::wire::Oui;
use madstack::{Ece, Offer, PortSpace, Qpn, Remote};
use madstack_verbs::Transition;
use madstack_verbs::sys::*;

use super::{CmId, done};
use crate::cm::{EventKind, Parameters, State};
use crate::errors::{Errno, Result, require};

/// A depth that stands for the most that is possible.
const MAX_DEPTH: u8 = 0xff;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ConnParam {
    pub(super) private_data: *const c_void,
    pub(super) private_data_len: u8,
    responder_resources: u8,
    initiator_depth: u8,
    flow_control: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    srq: u8,
    qp_num: u32,
}

impl ConnParam {
    /// What a null pointer stands for.
    const DEFAULT: Self = Self {
        private_data: ptr::null(),
        private_data_len: 0,
        responder_resources: MAX_DEPTH,
        initiator_depth: MAX_DEPTH,
        flow_control: 0,
        retry_count: 7,
        rnr_retry_count: 7,
        srq: 0,
        qp_num: 0,
    };

    /// The peer's offer, with its depths as they apply to us.
    pub(super) fn matching(remote: &Remote, retry_count: u8) -> Self {
        Self {
            responder_resources: remote.initiator_depth,
            initiator_depth: remote.responder_resources,
            flow_control: remote.flow_control.into(),
            retry_count,
            rnr_retry_count: remote.rnr_retry_count,
            srq: remote.srq.into(),
            qp_num: remote.qpn.get(),
            ..Self::DEFAULT
        }
    }

    fn data(&self) -> &[u8] {
        if self.private_data.is_null() {
            return &[];
        }
        // SAFETY: the program says that there are this many bytes.
        unsafe { slice::from_raw_parts(self.private_data.cast(), self.private_data_len.into()) }
    }
}

fn ece_of(remote: &Remote) -> ibv_ece {
    let (vendor_id, options) = remote.ece.map_or((0, 0), |ece| (ece.vendor.get(), ece.options));
    ibv_ece { vendor_id, options, comp_mask: 0 }
}

/// Most devices have no ECE, which is no failure.
fn done_or_unsupported(status: i32) -> Result {
    done(status).or_else(|errno| if errno == Errno::EOPNOTSUPP { Ok(()) } else { Err(errno) })
}

impl CmId {
    pub(super) fn qp(&self) -> Option<&ibv_qp> {
        // SAFETY: the field is null or a live queue pair.
        unsafe { self.qp.get().as_ref() }
    }

    pub(super) fn is_datagram(&self) -> bool {
        self.qp_type.get() == IBV_QPT_UD
    }

    /// Checks and completes the program's parameters. `most` bounds the depths that it left open.
    fn parameters(
        &self,
        given: Option<&ConnParam>,
        most: [u8; 2],
        vendor: u32,
    ) -> Result<Parameters> {
        let (device, param) = (self.device.get(), given.unwrap_or(&ConnParam::DEFAULT));
        let limits = device.map_or([MAX_DEPTH; 2], |device| {
            [device.max_responder_resources, device.max_initiator_depth]
        });
        let is_checked = self.ps == c_uint::from(PortSpace::TCP.0);
        require(!is_checked || given.is_some() || self.qp().is_some())?;
        let depth = |wanted: u8, which: usize| match wanted {
            MAX_DEPTH => Ok(most[which].min(limits[which])),
            _ => require(!is_checked || wanted <= limits[which]).map(|()| wanted),
        };

        let own = self.qp().map(|qp| (qp.qp_num, !qp.srq.is_null()));
        let (qpn, srq) = own.unwrap_or((param.qp_num, param.srq != 0));
        let mut offer = Offer::new(Qpn::from_low_bits(qpn)).private_data(param.data());
        offer.responder_resources = depth(param.responder_resources, 0)?;
        offer.initiator_depth = depth(param.initiator_depth, 1)?;
        (offer.srq, offer.flow_control) = (srq, param.flow_control & 1 != 0);
        offer.rnr_retry_count = param.rnr_retry_count.min(7);
        offer.ack_delay = device.map_or(offer.ack_delay, |device| device.ack_delay);
        let ece = Ece { vendor: Oui::from_low_bits(vendor), options: self.local_ece.get().options };
        offer.ece = (vendor != 0).then_some(ece);
        Ok(Parameters { offer, retry_count: param.retry_count.min(7) })
    }

    pub(crate) fn connect(&self, given: Option<&ConnParam>) -> Result {
        let parameters = self.parameters(given, [MAX_DEPTH; 2], self.local_ece.get().vendor_id)?;
        self.with(|state| state.connect(parameters))
    }

    pub(super) fn take_request(&self, remote: &Remote) {
        self.asked_depths.set([remote.initiator_depth, remote.responder_resources]);
        self.remote_ece.set(ece_of(remote));
    }

    /// On a synchronous ID this waits for the RTU, outside any [`guard`].
    pub(crate) fn accept(&self, given: Option<&ConnParam>) -> Result {
        // Once an ordinary ID has accepted, another thread may destroy it.
        let must_wait = self.is_synchronous() && !self.is_datagram();
        self.enter(|_| {
            let vendor = self.remote_ece.get().vendor_id;
            let parameters = self.parameters(given, self.asked_depths.get(), vendor)?;
            if !self.is_datagram() {
                self.ready_qp(Some(&parameters.offer))?;
            }
            let accepted = self.with(|state| state.accept(parameters));
            accepted.or_else(|errno| self.stop_qp().and(Err(errno)))?;
            if self.is_synchronous() && self.is_datagram() {
                // No other event comes, and the listener cannot be destroyed while this one is held.
                self.release_event();
            }
            Ok(())
        })?;
        if must_wait { self.complete() } else { Ok(()) }
    }

    /// With a queue pair of ours, a reply establishes the connection. Returns the event to show.
    pub(super) fn take_reply(&self, remote: &Remote) -> Result<EventKind> {
        self.remote_ece.set(ece_of(remote));
        if self.qp().is_none() {
            return Ok(EventKind::ConnectResponse);
        }
        let established = self.agree_on_ece().and_then(|()| self.ready_qp(None));
        let established = established.and_then(|()| self.with(State::establish));
        established.map(|()| EventKind::Established).inspect_err(|_| {
            let _ = self.stop_qp();
            let _ = self.with(|state| {
                state.give_up();
                Ok(())
            });
        })
    }

    fn agree_on_ece(&self) -> Result {
        let (local, mut remote) = (self.local_ece.get(), self.remote_ece.get());
        match remote.vendor_id {
            0 => remote = ibv_ece { options: 0, ..local },
            vendor => require(vendor == local.vendor_id)?,
        }
        // SAFETY: the caller has seen that there is a queue pair.
        done_or_unsupported(unsafe { ibv_set_ece(self.qp.get(), &raw mut remote) })
    }

    /// Takes a new queue pair as far as it can go alone, and settles its vendor options.
    ///
    /// # Safety
    ///
    /// `qp` is a live queue pair.
    pub(super) unsafe fn start_qp(&self, qp: *mut ibv_qp) -> Result {
        let (mut local, remote) = (ibv_ece::default(), self.remote_ece.get());
        let init = self.transition(IBV_QPS_INIT)?;
        // SAFETY: the caller vouches for the queue pair.
        unsafe {
            done_or_unsupported(ibv_query_ece(qp, &raw mut local))?;
            if remote.vendor_id != 0 {
                let is_shared = remote.vendor_id == local.vendor_id;
                let mut wanted = if is_shared { remote } else { ibv_ece { options: 0, ..local } };
                done_or_unsupported(ibv_set_ece(qp, &raw mut wanted))?;
            }
            modify(qp, init)?;
            if self.is_datagram() {
                let mut rts = Transition::to_state(IBV_QPS_RTS);
                rts.mask |= IBV_QP_SQ_PSN;
                modify(qp, Transition::to_state(IBV_QPS_RTR)).and_then(|()| modify(qp, rts))?;
            }
            if remote.vendor_id != 0 {
                done_or_unsupported(ibv_query_ece(qp, &raw mut local))?;
            }
        }
        self.local_ece.set(local);
        Ok(())
    }

    /// The call that takes a queue pair of this ID to `qp_state`.
    pub(crate) fn transition(&self, qp_state: c_uint) -> Result<Transition> {
        let mut step = self.with(|state| state.transition(qp_state))?;
        if step.attr.qp_access_flags & IBV_ACCESS_REMOTE_READ != 0 {
            step.attr.qp_access_flags |= self.device.get().map_or(0, |device| device.flush_access);
        }
        Ok(step)
    }

    /// Takes our queue pair, if any, to RTS. A listener's depths are those of its `offer`.
    fn ready_qp(&self, offer: Option<&Offer>) -> Result {
        if self.qp().is_none() {
            return Ok(());
        }
        for qp_state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let mut step = self.transition(qp_state)?;
            if let Some(offer) = offer {
                step.attr.max_dest_rd_atomic = offer.responder_resources;
                step.attr.max_rd_atomic = offer.initiator_depth;
            }
            // SAFETY: there is a queue pair.
            unsafe { modify(self.qp.get(), step)? };
        }
        Ok(())
    }

    pub(super) fn stop_qp(&self) -> Result {
        // SAFETY: it is called only if there is a queue pair.
        let stop = |_| unsafe { modify(self.qp.get(), Transition::to_state(IBV_QPS_ERR)) };
        self.qp().map_or(Ok(()), stop)
    }

    pub(crate) fn establish(&self) -> Result {
        require(self.qp().is_none()).and_then(|()| self.with(State::establish))
    }

    pub(crate) fn disconnect(&self) -> Result {
        self.with(|state| self.stop_qp().and_then(|()| state.disconnect()))
    }

    pub(crate) fn set_local_ece(&self, ece: &ibv_ece) -> Result {
        require(self.qp().is_none() && ece.vendor_id != 0 && ece.comp_mask == 0)?;
        self.local_ece.set(*ece);
        Ok(())
    }

    pub(crate) fn remote_ece(&self) -> Result<ibv_ece> {
        require(self.qp().is_none()).map(|()| self.remote_ece.get())
    }
}

/// # Safety
///
/// `qp` is a live queue pair.
unsafe fn modify(qp: *mut ibv_qp, mut step: Transition) -> Result {
    // SAFETY: the caller vouches for the queue pair, and the attributes hold no pointer.
    done(unsafe { ibv_modify_qp(qp, &raw mut step.attr, step.mask.cast_signed()) })
}
