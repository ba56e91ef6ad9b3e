//! What a queue pair offers, and the attributes that it gets.

use std::ffi::c_uint;

use madstack::{Offer, Psn, QpAttributes, Qpn};
use madstack_verbs::sys::*;
use madstack_verbs::{Side, Transition};

use super::id::Step;
use super::{Kind, State};
use crate::errors::{Errno, Result, require};

/// What a connect or an accept brings.
#[derive(Debug)]
pub(crate) struct Parameters {
    pub(crate) offer: Offer,
    pub(crate) retry_count: u8,
}

impl State {
    /// The call that takes the ID's queue pair to `qp_state`.
    pub(crate) fn transition(&self, qp_state: c_uint) -> Result<Transition> {
        require(qp_state <= IBV_QPS_ERR)?;
        let mut step = match self.agreed() {
            Some((agreed, side)) => match qp_state {
                IBV_QPS_INIT => Transition::init(&agreed),
                IBV_QPS_RTR => Transition::rtr(&agreed, side),
                IBV_QPS_RTS => Transition::rts(&agreed, side),
                _ => return Err(Errno::EINVAL),
            },
            None => self.early_transition(qp_state)?,
        };
        step.attr.qp_state = qp_state;
        if let (Some(timeout), 1..) = (self.options.ack_timeout, step.mask & IBV_QP_TIMEOUT) {
            step.attr.timeout = timeout;
        }
        Ok(step)
    }

    fn agreed(&self) -> Option<(QpAttributes, Side)> {
        Some(match &self.step {
            Step::Requested(incoming) => {
                let mut generous = Offer::new(Qpn::GSI);
                (generous.responder_resources, generous.initiator_depth) = (u8::MAX, u8::MAX);
                (incoming.qp_attributes(&generous), Side::Listener)
            }
            Step::Accepting(accepting) => (accepting.agreed.clone(), Side::Listener),
            Step::Replied { reply, .. } => (reply.qp_attributes().clone(), Side::Requester),
            Step::Established { connection, side, is_leaving: false, .. } => {
                (connection.qp_attributes().clone(), *side)
            }
            _ => return None,
        })
    }

    /// Until something is agreed, Linux gives the attributes of INIT whatever the state asked for.
    fn early_transition(&self, qp_state: c_uint) -> Result<Transition> {
        let (port, attachment) = self.port()?;
        let (number, pkey_index) =
            (port.id.number, port.pkey_index(attachment.pkey).ok_or(Errno::ENOENT)?);
        if self.kind == Kind::Datagram {
            let [init, ..] = Transition::datagram(number, pkey_index, self.qkey()?, Psn::default());
            return Ok(init);
        }
        let mut step = Transition::early_init(number, pkey_index);
        match self.step {
            Step::Bound | Step::Resolving { .. } | Step::AddressResolved => {}
            Step::ResolvingRoute(_) | Step::RouteResolved => {}
            Step::Connecting { serves_reads, .. } if qp_state == IBV_QPS_INIT => {
                let reads = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
                step.attr.qp_access_flags =
                    IBV_ACCESS_REMOTE_WRITE | if serves_reads { reads } else { 0 };
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(step)
    }
}
