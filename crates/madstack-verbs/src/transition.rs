//! What the CM agreed, as the arguments of `ibv_modify_qp`.

use std::ffi::c_uint;

use madstack::wire::Rate;
use madstack::{Address, Psn, QKey, QpAttributes, QpPath, QpType};

use crate::Result;
use crate::error::done;
use crate::sys::*;

/// The address vector of `address`. Its P_Key belongs to the queue pair, and is not part of it.
pub fn address_vector(address: &Address, rate: Rate) -> ibv_ah_attr {
    let grh = address.grh.map(|grh| ibv_global_route {
        dgid: ibv_gid { raw: grh.remote.0 },
        flow_label: grh.flow_label,
        sgid_index: grh.local.index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
    });
    ibv_ah_attr {
        grh: grh.unwrap_or_default(),
        dlid: address.lid.0,
        sl: address.sl,
        src_path_bits: address.path_bits,
        static_rate: rate.0,
        is_global: grh.is_some().into(),
        port_num: address.port.number,
    }
}

/// Which end of a connection a queue pair is. Only XRC's two ends take different attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// It sent the REQ. In XRC it is the initiator, which only sends.
    Requester,
    /// It sent the REP. In XRC it is the target, which only receives.
    Listener,
}

/// One call of `ibv_modify_qp`, with the attributes that Linux's CM would name for it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transition {
    /// The values.
    pub attr: ibv_qp_attr,
    /// Which of them hold.
    pub mask: c_uint,
}

impl Transition {
    /// To an `IBV_QPS_*` state, with no attribute.
    pub fn to_state(qp_state: c_uint) -> Self {
        Self { attr: ibv_qp_attr { qp_state, ..Default::default() }, mask: IBV_QP_STATE }
    }

    /// To INIT before anything is agreed, so that receives can be posted. The peer may do nothing.
    pub fn early_init(port: u8, pkey_index: u16) -> Self {
        Self::init_on(port, pkey_index, IBV_QP_ACCESS_FLAGS)
    }

    /// To INIT, from RESET or from INIT.
    pub fn init(agreed: &QpAttributes) -> Self {
        let mut step = Self::early_init(agreed.init.port.number, agreed.init.pkey_index);
        step.attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        if agreed.init.remote_read_and_atomic {
            step.attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
        }
        step
    }

    /// From INIT to "ready to receive".
    pub fn rtr(agreed: &QpAttributes, side: Side) -> Self {
        let (mut step, rtr) = (Self::to_state(IBV_QPS_RTR), &agreed.rtr);
        step.mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        step.attr.ah_attr = address_vector(&rtr.address, rtr.rate);
        step.attr.path_mtu = rtr.path_mtu.0.into();
        step.attr.dest_qp_num = rtr.dest_qpn.get();
        step.attr.rq_psn = rtr.rq_psn.get();
        if let (QpType::Rc, _) | (QpType::Xrc, Side::Listener) = (agreed.transport, side) {
            step.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
            step.attr.max_dest_rd_atomic = rtr.max_dest_rd_atomic;
            step.attr.min_rnr_timer = rtr.min_rnr_timer;
        }
        agreed.alternate.as_ref().map_or(step, |path| step.with_alternate(path))
    }

    /// From there to "ready to send".
    pub fn rts(agreed: &QpAttributes, side: Side) -> Self {
        let (mut step, rts) = (Self::to_state(IBV_QPS_RTS), &agreed.rts);
        step.mask |= IBV_QP_SQ_PSN;
        step.attr.sq_psn = rts.sq_psn.get();
        if let (QpType::Rc, _) | (QpType::Xrc, Side::Requester) = (agreed.transport, side) {
            step.mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
            step.attr.retry_cnt = rts.retry_count;
            step.attr.rnr_retry = rts.rnr_retry;
            step.attr.max_rd_atomic = rts.max_rd_atomic;
        }
        if agreed.transport != QpType::Uc {
            step.mask |= IBV_QP_TIMEOUT;
            step.attr.timeout = rts.timeout.get();
        }
        if agreed.alternate.is_some() { step.rearming() } else { step }
    }

    /// All three steps, in order.
    pub fn connecting(agreed: &QpAttributes, side: Side) -> [Self; 3] {
        [Self::init(agreed), Self::rtr(agreed, side), Self::rts(agreed, side)]
    }

    /// Loads a path to fail over to into a queue pair that is ready to send.
    pub fn load_path(path: &QpPath) -> Self {
        Self { attr: ibv_qp_attr::default(), mask: 0 }.with_alternate(path).rearming()
    }

    /// The three steps of a datagram queue pair, which needs no peer.
    pub fn datagram(port: u8, pkey_index: u16, qkey: QKey, first_psn: Psn) -> [Self; 3] {
        let mut init = Self::init_on(port, pkey_index, IBV_QP_QKEY);
        init.attr.qkey = qkey.0;
        let mut rts = Self::to_state(IBV_QPS_RTS);
        rts.mask |= IBV_QP_SQ_PSN;
        rts.attr.sq_psn = first_psn.get();
        [init, Self::to_state(IBV_QPS_RTR), rts]
    }

    /// Makes the call.
    ///
    /// # Safety
    ///
    /// `qp` is a live `struct ibv_qp`. Cast that of another binding.
    pub unsafe fn apply(mut self, qp: *mut ibv_qp) -> Result<()> {
        let asked = match (self.mask & IBV_QP_STATE != 0).then_some(self.attr.qp_state) {
            Some(IBV_QPS_INIT) => "take the queue pair to INIT",
            Some(IBV_QPS_RTR) => "take the queue pair to RTR",
            Some(IBV_QPS_RTS) => "take the queue pair to RTS",
            Some(IBV_QPS_ERR) => "stop the queue pair",
            _ => "change the queue pair",
        };
        // SAFETY: the caller vouches for the queue pair, and the attributes hold no pointer.
        done(asked, unsafe { ibv_modify_qp(qp, &raw mut self.attr, self.mask.cast_signed()) })
    }

    fn init_on(port: u8, pkey_index: u16, also: c_uint) -> Self {
        let mut step = Self::to_state(IBV_QPS_INIT);
        step.mask |= IBV_QP_PORT | IBV_QP_PKEY_INDEX | also;
        (step.attr.port_num, step.attr.pkey_index) = (port, pkey_index);
        step
    }

    fn with_alternate(mut self, path: &QpPath) -> Self {
        self.mask |= IBV_QP_ALT_PATH;
        self.attr.alt_ah_attr = address_vector(&path.address, path.rate);
        self.attr.alt_port_num = path.address.port.number;
        self.attr.alt_pkey_index = path.address.pkey_index;
        self.attr.alt_timeout = path.timeout.get();
        self
    }

    fn rearming(mut self) -> Self {
        self.mask |= IBV_QP_PATH_MIG_STATE;
        self.attr.path_mig_state = IBV_MIG_REARM;
        self
    }
}
