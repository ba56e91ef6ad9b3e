//! The ports of the host, kept up with sysfs.

mod scan;
mod status;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mad_agent::{GidEntry, Instant, Namespace};
use mad_wire::{PortId, Qpn};

use self::status::StatusReads;
use super::device::{Device, Opener};
use super::endpoint::Endpoint;
use super::netlink::Namespaces;
use super::reactor::{Reactor, Token};
use super::sysfs::{Found, Names, Sysfs};
use crate::{Error, Input};

/// umad tells of nothing but removal, so the kernel's list of devices is looked at this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The wait between a netlink event and reading the GIDs, which the kernel updates a little later.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// So many checks after a change read the GIDs again, in case the kernel was slower than that.
const SETTLING_CHECKS: u8 = 2;

/// A device that the reactor watches.
#[derive(Debug)]
struct Watched {
    token: Token,
    port: PortId,
    qpn: Qpn,
    device: Arc<dyn Device>,
}

#[derive(Debug)]
pub(super) struct LocalPort {
    pub(super) found: Found,
    pub(super) endpoint: Result<Endpoint, Error>,
}

#[derive(Debug)]
pub(super) struct Ports {
    pub(super) sysfs: Sysfs,
    pub(super) namespaces: Namespaces,
    opener: Box<dyn Opener>,
    reactor: Reactor,
    /// By device name and number. No two have the same identity.
    all: Vec<LocalPort>,
    devices: Vec<Watched>,
    next_token: Token,
    names: Names,
    /// The changes that the stack has yet to hear of.
    pub(super) news: VecDeque<Input>,
    /// Goes up with each change, so that what was derived from the ports can be dropped.
    pub(super) generation: u64,
    next_check: Instant,
    status: StatusReads,
    settling_checks: u8,
    /// Whether an interface has changed since the last scan.
    is_scan_due: bool,
    /// After a scan on demand that found nothing, there is no other before this.
    next_demand: Instant,
}

impl Ports {
    pub(super) fn open(
        sysfs: Sysfs,
        namespaces: Namespaces,
        opener: Box<dyn Opener>,
        reactor: Reactor,
    ) -> Result<Self, Error> {
        sysfs.check_abi()?;
        let mut ports = Self {
            sysfs,
            namespaces,
            opener,
            reactor,
            all: Vec::new(),
            devices: Vec::new(),
            next_token: Token::FIRST_DEVICE,
            names: Names::default(),
            news: VecDeque::new(),
            generation: 0,
            next_check: Instant::ZERO + CHECK_INTERVAL,
            status: StatusReads::default(),
            settling_checks: 0,
            is_scan_due: false,
            next_demand: Instant::ZERO,
        };
        ports.scan();
        ports.news.clear();
        ports.settling_checks = 0;
        Ok(ports)
    }

    pub(super) fn check_some_usable(&self) -> Result<(), Error> {
        if self.devices.is_empty() {
            // An iWARP port's cause says least about what to do.
            let causes = self.all.iter().filter_map(|port| port.endpoint.as_ref().err().cloned());
            let cause = causes.min_by_key(|cause| matches!(cause, Error::NoMads { .. }));
            return Err(cause.unwrap_or(Error::NoDevice));
        }
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &LocalPort> {
        self.all.iter()
    }

    pub(super) fn get(&self, id: PortId) -> Result<&Found, Error> {
        self.iter().map(|port| &port.found).find(|f| f.port.id == id).ok_or(Error::PortGone(id))
    }

    /// A port that is open, or the cause.
    pub(super) fn endpoint(&mut self, id: PortId) -> Result<(&Found, &mut Endpoint), Error> {
        let port = self.all.iter_mut().find(|port| port.found.port.id == id);
        let LocalPort { found, endpoint } = port.ok_or(Error::PortGone(id))?;
        Ok((found, endpoint.as_mut().map_err(|cause| cause.clone())?))
    }

    pub(super) fn device(&self, token: Token) -> Option<(PortId, &dyn Device)> {
        let watched = self.devices.iter().find(|watched| watched.token == token)?;
        Some((watched.port, &*watched.device))
    }

    /// The GID that `pick` finds in a port's table. If there is none, or while the table is
    /// changing and sysfs has another at that index, the table is read again first.
    pub(super) fn gid(
        &mut self,
        now: Instant,
        id: PortId,
        pick: impl Fn(&Found) -> Option<GidEntry>,
    ) -> Option<GidEntry> {
        let found = self.get(id).ok()?;
        match pick(found) {
            Some(entry) if self.settling_checks == 0 => return Some(entry),
            Some(entry) if found.read_gid(entry.index) == Some(entry.gid) => return Some(entry),
            Some(_) => self.scan(),
            None => _ = self.scan_on_demand(now),
        }
        pick(self.get(id).ok()?)
    }

    /// The GID that a packet came to. An unknown index costs one read, unless it is in use.
    pub(super) fn gid_at(&mut self, now: Instant, id: PortId, index: u8) -> Option<GidEntry> {
        let at_index = |found: &Found| found.gids().find(|it| it.index == index).copied();
        let found = &mut self.all.iter_mut().find(|port| port.found.port.id == id)?.found;
        if at_index(found).is_none() {
            found.read_gid(index).filter(|&gid| found.is_in_use(gid))?;
            found.last_gid_index = found.last_gid_index.max(index);
        }
        self.gid(now, id, at_index)
    }

    /// Scans because something is missing that may have just come. Says whether anything changed.
    pub(super) fn scan_on_demand(&mut self, now: Instant) -> bool {
        let before = self.generation;
        if now >= self.next_demand && !self.reactor.is_preloaded() {
            self.scan();
            if self.generation == before {
                self.next_demand = now + DEBOUNCE;
            }
        }
        self.generation != before
    }

    /// Notes that an address or an interface has changed.
    pub(super) fn expect_changes(&mut self, now: Instant, namespace: Namespace) {
        self.namespaces.mark_stale(namespace);
        self.next_check = self.next_check.min(now + DEBOUNCE);
        // Any user can make a namespace and change it without end, and a scan is slow.
        if self.namespaces.may_have_ports(namespace) {
            self.expect_new_gids(now);
        }
    }

    fn expect_new_gids(&mut self, now: Instant) {
        (self.settling_checks, self.is_scan_due, self.next_demand) = (SETTLING_CHECKS, true, now);
    }

    /// Scans now, and not after the debounce, if an interface has changed.
    pub(super) fn catch_up(&mut self, now: Instant) {
        if self.namespaces.refresh() {
            self.expect_new_gids(now);
        }
        if self.is_scan_due {
            self.scan();
        }
    }

    /// Like [`Self::catch_up`], and also for what changes with no notification but is quick to read.
    pub(super) fn refresh(&mut self, now: Instant) {
        let is_current =
            self.iter().all(|it| it.endpoint.is_err() || it.found.are_settings_current());
        self.is_scan_due |= !is_current;
        self.catch_up(now);
    }

    /// Notes that the stack receives requests on a port, so that routes prefer it.
    pub(super) fn mark_claimed(&mut self, id: PortId) {
        for port in self.all.iter_mut().filter(|port| port.found.port.id == id) {
            self.generation += u64::from(!std::mem::replace(&mut port.found.is_claimed, true));
        }
    }

    /// `None` under ibsim's preload, whose sysfs is a snapshot.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        (!self.reactor.is_preloaded()).then_some(self.next_check)
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.take_status();
        if self.poll_timeout().is_none_or(|due| now < due) {
            return;
        }
        self.next_check = now + CHECK_INTERVAL;
        if self.namespaces.refresh() {
            self.expect_new_gids(now);
        }
        let is_settling = self.settling_checks > 0;
        self.settling_checks = self.settling_checks.saturating_sub(1);
        // udev may give a device file its permissions some time after it has appeared.
        let is_unchanged = |LocalPort { found, endpoint }: &LocalPort| match endpoint {
            Err(_) if Endpoint::open(&mut found.clone(), &*self.opener).is_ok() => false,
            _ => found.are_settings_current(),
        };
        if is_settling || self.names != self.sysfs.names() || !self.iter().all(is_unchanged) {
            self.scan();
        }
        self.read_status_if_due(now, is_settling);
    }
}
