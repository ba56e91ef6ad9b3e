//! The way out.

use std::io;
use std::task::Poll;

use mad_agent::{Instant, Port, PortState, Transmit};
use mad_wire::{Class, Method, Qpn};

use super::device::is_removal;
use super::endpoint::no_smi;
use super::ip::{Waiters, peer};
use super::preload::warn_of_missing_mark;
use super::sysfs::Found;
use super::{UmadTransport, packet};
use crate::{Error, Input, Sent};

impl UmadTransport {
    pub(super) fn send_or_park(
        &mut self,
        now: Instant,
        transmit: &Transmit,
    ) -> Result<Sent, Error> {
        self.check_port(now, transmit)?;
        let gid_index = self.gid_index(now, transmit)?;
        let is_parked = match &mut self.in_flight {
            Some(in_flight) => in_flight.park_if_full(transmit)?,
            None => self.network.park_if_unresolved(now, &self.ports, transmit)?,
        };
        if is_parked {
            return Ok(Sent::Parked);
        }
        let mut outcome = self.write(now, transmit, gid_index);
        if let (Err(Error::Unreachable(_)), Some(grh)) = (&outcome, &transmit.to.grh) {
            // The neighbour failed before the news of it reached us.
            self.network.distrust(grh);
            if self.network.park_if_unresolved(now, &self.ports, transmit)? {
                return Ok(Sent::Parked);
            }
            // It has answered since.
            outcome = self.write(now, transmit, gid_index);
        }
        outcome.map(|()| Sent::Now)
    }

    /// Ends the wait for a neighbour.
    pub(super) fn finish_waiting(&mut self, now: Instant, waiters: Waiters, has_answered: bool) {
        for transmit in waiters.parked {
            let sent = match &transmit.to.grh {
                Some(grh) if !has_answered => Err(Error::Unreachable(peer(grh))),
                _ => self.send_or_park(now, &transmit),
            };
            if sent != Ok(Sent::Parked) {
                self.inputs.push_back(Input::Unparked(transmit, sent.map(drop)));
            }
        }
        for destination in waiters.destinations {
            let route = match has_answered {
                true => self.network.resolve(now, &mut self.ports, destination),
                false => Err(Error::Unreachable(destination)).into(),
            };
            if let Poll::Ready(route) = route {
                self.inputs.push_back(Input::Resolved(destination, route));
            }
        }
    }

    /// Under the preload, sends a request for which there is now room.
    pub(super) fn unpark_for_ibsim(&mut self, now: Instant) -> Option<Input> {
        let transmit = self.in_flight.as_mut()?.unpark(now)?;
        let index = self.gid_index(now, &transmit);
        Some(Input::Unparked(transmit, index.and_then(|index| self.write(now, &transmit, index))))
    }

    fn check_port(&mut self, now: Instant, transmit: &Transmit) -> Result<(), Error> {
        let (id, qpn) = (transmit.to.port, transmit.mad.header.class().qpn());
        let (found, endpoint) = self.ports.endpoint(id)?;
        endpoint.agents(found, qpn)?;
        // Subnet management is what brings a port up.
        if qpn == Qpn::SMI || found.port.state == PortState::Active {
            // RoCE has no subnet manager, and netlink tells of its link.
            if found.port.has_sa() {
                self.ports.need_status(now);
            }
            return Ok(());
        }
        self.ports.recheck(now, id);
        match &self.ports.get(id)?.port {
            Port { state: PortState::Active, .. } => Ok(()),
            port => Err(Error::PortDown { port: port.to_string(), state: port.state }),
        }
    }

    fn gid_index(&mut self, now: Instant, transmit: &Transmit) -> Result<u8, Error> {
        let (id, Some(grh)) = (transmit.to.port, transmit.to.grh) else { return Ok(0) };
        // The namespace of a connection can be out of our sight after a restart, or after the exit
        // of its last client. The entry is then known by its place in the table.
        let is_unseen = !self.ports.namespaces.has(grh.local.namespace);
        let locate = |found: &Found| match is_unseen {
            true => found.gids().copied().find(|it| {
                (it.index, it.gid, it.kind) == (grh.local.index, grh.local.gid, grh.local.kind)
            }),
            false => found.port.locate(&grh.local),
        };
        match self.ports.gid(now, id, locate) {
            Some(entry) => Ok(entry.index),
            None => {
                let port = self.ports.get(id)?.port.to_string();
                Err(Error::UnknownGid { port, gid: grh.local.gid })
            }
        }
    }

    fn write(&mut self, now: Instant, transmit: &Transmit, gid_index: u8) -> Result<(), Error> {
        let (found, endpoint) = self.ports.endpoint(transmit.to.port)?;
        let agents = endpoint.agents(found, transmit.mad.header.class().qpn())?;
        let written = agents.write(packet::header(transmit, gid_index), &transmit.mad);
        written.map_err(|error| write_error(found, transmit, &error))?;
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.note_sent(now, transmit);
            if transmit.mad.header.method() == Method::SEND && !endpoint.is_marked_sm() {
                warn_of_missing_mark();
            }
        }
        Ok(())
    }
}

fn write_error(found: &Found, transmit: &Transmit, error: &io::Error) -> Error {
    let (port, class) = (&found.port, transmit.mad.header.class());
    let refused = |cause: &dyn std::fmt::Display| {
        Error::system(format_args!("send to {} from {port}", transmit.to), cause)
    };
    match (error.raw_os_error().unwrap_or(0), &transmit.to.grh) {
        _ if is_removal(error) => Error::PortGone(port.id),
        (libc::ETIMEDOUT, Some(grh)) => Error::Unreachable(peer(grh)),
        (libc::ENETUNREACH | libc::EHOSTUNREACH, Some(grh)) => Error::NoRoute(peer(grh)),
        (libc::ENODATA, Some(grh)) => {
            Error::UnknownGid { port: port.to_string(), gid: grh.local.gid }
        }
        (libc::EPERM, _) if class.qpn() == Qpn::SMI => no_smi(found),
        (libc::EINVAL, None) if port.is_roce() => {
            refused(&"RoCE has no LIDs; name the peer by its IP address")
        }
        (libc::EINVAL, _) if class == Class::SUBNET_DIRECTED => {
            refused(&"the kernel refuses the directed route; its first hop must be this port")
        }
        _ => refused(error),
    }
}
