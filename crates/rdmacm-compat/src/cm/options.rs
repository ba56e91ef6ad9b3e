//! What `rdma_set_option` sets.

use std::{fs, mem};

use madstack::{QpType, Service};

use super::id::Step;
use super::{Kind, State};
use crate::errors::{Result, require};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub(super) tos: Option<u8>,
    pub(super) ack_timeout: Option<u8>,
    pub(super) reuses_address: bool,
    one_family: Option<bool>,
}

impl Options {
    /// Whether `[::]` leaves IPv4 alone. Unless the program says, it is as for sockets.
    pub(super) fn is_ipv6_only(&self) -> bool {
        self.one_family.unwrap_or_else(|| {
            fs::read("/proc/sys/net/ipv6/bindv6only").is_ok_and(|value| value.starts_with(b"1"))
        })
    }
}

impl State {
    pub(crate) fn set_tos(&mut self, tos: u8) {
        self.options.tos = Some(tos);
    }

    pub(crate) fn set_ack_timeout(&mut self, timeout: u8) -> Result {
        require(matches!(self.kind, Kind::Connected(QpType::Rc | QpType::Xrc)))?;
        self.options.ack_timeout = Some(timeout);
        Ok(())
    }

    pub(crate) fn set_address_reuse(&mut self, is_on: bool) -> Result {
        let is_listening = matches!(self.step, Step::Listening(_));
        require(matches!(self.step, Step::Idle) || (is_on && !is_listening))?;
        let has_changed = mem::replace(&mut self.options.reuses_address, is_on) != is_on;
        if has_changed && self.binding.is_some() { self.rebind() } else { Ok(()) }
    }

    pub(crate) fn set_one_family(&mut self, is_on: bool) -> Result {
        require(matches!(self.step, Step::Idle | Step::Bound))?;
        self.options.one_family = Some(is_on);
        let is_ipv6_only = |service| matches!(service, Service::Ipv6Only(..));
        let has_changed =
            self.ends.local.zip(self.binding.as_ref()).is_some_and(|(local, held)| {
                is_ipv6_only(held.service()) != is_ipv6_only(self.service_at(local))
            });
        if has_changed { self.rebind() } else { Ok(()) }
    }
}
