//! The ports of the host, kept up with sysfs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mad_agent::{GidEntry, Instant, Port};
use mad_wire::PortId;

use super::device::{Device, Opener};
use super::endpoint::Endpoint;
use super::reactor::{Reactor, Token};
use super::sysfs::{Found, Names, Sysfs};
use crate::{Error, Input};

/// umad tells of nothing but removal, so sysfs is looked at this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A P_Key table is long and slow to read, so one check in this many reads a port's.
const CHECKS_PER_PKEY_READ: usize = 30;
/// The wait between a netlink event and reading the GIDs, which the kernel updates a little later.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// So many checks after a change read the GIDs again, in case the kernel was slower than that.
const SETTLING_CHECKS: u8 = 2;

#[derive(Debug)]
pub(super) struct LocalPort {
    pub(super) found: Found,
    pub(super) endpoint: Result<Endpoint, Error>,
}

#[derive(Debug)]
pub(super) struct Ports {
    pub(super) sysfs: Sysfs,
    opener: Box<dyn Opener>,
    reactor: Reactor,
    /// By device name and number. No two have the same identity.
    all: Vec<LocalPort>,
    devices: Vec<(Token, PortId, Arc<dyn Device>)>,
    next_token: Token,
    names: Names,
    /// The changes that the stack has yet to hear of.
    pub(super) news: VecDeque<Input>,
    /// Goes up with each change, so that what was derived from the ports can be dropped.
    pub(super) generation: u64,
    next_check: Instant,
    checks: usize,
    settling_checks: u8,
    /// After a scan on demand that found nothing, there is no other before this.
    next_demand: Instant,
}

impl Ports {
    /// Fails if no port can be used.
    pub(super) fn open(
        sysfs: Sysfs,
        opener: Box<dyn Opener>,
        reactor: Reactor,
    ) -> Result<Self, Error> {
        sysfs.check_abi()?;
        let mut ports = Self {
            sysfs,
            opener,
            reactor,
            all: Vec::new(),
            devices: Vec::new(),
            next_token: Token::FIRST_DEVICE,
            names: Names::default(),
            news: VecDeque::new(),
            generation: 0,
            next_check: Instant::ZERO + CHECK_INTERVAL,
            checks: 0,
            settling_checks: 0,
            next_demand: Instant::ZERO,
        };
        ports.scan(true);
        ports.news.clear();
        ports.settling_checks = 0;
        if ports.devices.is_empty() {
            // An iWARP port's cause says least about what to do.
            let causes = ports.all.into_iter().filter_map(|port| port.endpoint.err());
            let cause = causes.min_by_key(|cause| matches!(cause, Error::NoMads { .. }));
            return Err(cause.unwrap_or(Error::NoDevice));
        }
        Ok(ports)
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
        let (_, port, device) = self.devices.iter().find(|(named, ..)| *named == token)?;
        Some((*port, &**device))
    }

    /// The GID that `pick` finds in a port's table. If there is none, or while the table is
    /// changing and sysfs has another at that index, the table is read again first.
    pub(super) fn gid(
        &mut self,
        now: Instant,
        id: PortId,
        pick: impl Fn(&Port) -> Option<GidEntry>,
    ) -> Option<GidEntry> {
        let found = self.get(id).ok()?;
        match pick(&found.port) {
            Some(entry) if self.settling_checks == 0 => return Some(entry),
            Some(entry) if found.read_gid(entry.index) == Some(entry.gid) => return Some(entry),
            Some(_) => self.scan(false),
            None => _ = self.scan_on_demand(now),
        }
        pick(&self.get(id).ok()?.port)
    }

    /// Scans because something is missing that may have just come. Says whether anything changed.
    pub(super) fn scan_on_demand(&mut self, now: Instant) -> bool {
        let before = self.generation;
        if now >= self.next_demand && !self.reactor.is_preloaded() {
            self.scan(false);
            if self.generation == before {
                self.next_demand = now + DEBOUNCE;
            }
        }
        self.generation != before
    }

    /// Notes that an address or an interface of the host has changed.
    pub(super) fn expect_changes(&mut self, now: Instant) {
        self.settling_checks = SETTLING_CHECKS;
        self.next_check = self.next_check.min(now + DEBOUNCE);
        self.next_demand = now;
    }

    /// `None` under ibsim's preload, whose sysfs is a snapshot.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        (!self.reactor.is_preloaded()).then_some(self.next_check)
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.poll_timeout().is_none_or(|due| now < due) {
            return;
        }
        self.next_check = now + CHECK_INTERVAL;
        self.checks += 1;
        let is_settling = self.settling_checks > 0;
        self.settling_checks = self.settling_checks.saturating_sub(1);
        // udev may give a device file its permissions some time after it has appeared.
        let is_unchanged = |LocalPort { found, endpoint }: &LocalPort| match endpoint {
            Err(_) if Endpoint::open(&mut found.clone(), &*self.opener).is_ok() => false,
            _ => found.is_status_current(),
        };
        if is_settling || self.names != self.sysfs.names() || !self.iter().all(is_unchanged) {
            self.scan(false);
        }
        for at in (self.checks % CHECKS_PER_PKEY_READ..self.all.len()).step_by(CHECKS_PER_PKEY_READ)
        {
            let mut found = self.all[at].found.clone();
            if found.port.has_sa() {
                found.port.pkeys = found.read_pkeys();
                if found.is_status_current() {
                    self.update(at, found);
                }
            }
        }
    }

    /// Forgets a port whose device has gone.
    pub(super) fn remove(&mut self, id: PortId) {
        for (.., device) in self.devices.extract_if(.., |(_, port, _)| *port == id) {
            self.reactor.forget(&*device);
        }
        for gone in self.all.extract_if(.., |port| port.found.port.id == id) {
            tracing::info!(port = %gone.found.port, "the port has gone");
            self.news.push_back(Input::PortRemoved(id));
            self.generation += 1;
            // It may be back under the same names before the next check.
            self.names = Names::default();
        }
    }

    fn scan(&mut self, is_first: bool) {
        let names = self.sysfs.names();
        let known: Vec<_> = self.iter().map(|port| &port.found.port).collect();
        let mut scanned = self.sysfs.scan(&names, &known);
        // Of ports with one identity, that which is known by its name comes first, and stays.
        scanned.sort_by_key(|found| {
            let is_known =
                |port: &&Port| port.id == found.port.id && port.device == found.port.device;
            (found.port.id, !known.iter().any(is_known), !found.port.has_cm())
        });
        scanned.dedup_by_key(|found| found.port.id);

        // An open port can be missed in the middle of a rename. Its descriptor tells of removal.
        let closed = self.iter().filter(|port| port.endpoint.is_err());
        for id in closed.map(|port| port.found.port.id).collect::<Vec<_>>() {
            if !scanned.iter().any(|found| found.port.id == id) {
                self.remove(id);
            }
        }
        for found in scanned {
            match self.all.iter().position(|port| port.found.port.id == found.port.id) {
                Some(at) if self.all[at].endpoint.is_ok() => self.update(at, found),
                at => self.add(at, found, is_first),
            }
        }
        self.all.sort_by_cached_key(|LocalPort { found, .. }| {
            (found.port.device.clone(), found.port.id.number)
        });
        self.names = names;
    }

    /// Opens a port that is new, or that is at `at` and could not be opened before.
    fn add(&mut self, at: Option<usize>, mut found: Found, is_first: bool) {
        let id = found.port.id;
        let endpoint = Endpoint::open(&mut found, &*self.opener).and_then(|endpoint| {
            let watched = endpoint.devices.iter().try_for_each(|device| {
                self.reactor.watch_device(device, self.next_token)?;
                self.devices.push((self.next_token, id, Arc::clone(device)));
                self.next_token.0 += 1;
                std::io::Result::Ok(())
            });
            watched.map_err(|error| Error::system(format_args!("poll {}", found.port), error))?;
            Ok(endpoint)
        });
        if let Some(at) = at {
            if endpoint.is_err() {
                self.all[at].endpoint = endpoint;
                return self.update(at, found);
            }
            // To the stack it is a new port, on which the claims that failed are made again.
            self.all.remove(at);
            self.news.push_back(Input::PortRemoved(id));
        }
        match &endpoint {
            Ok(_) if is_first => {}
            Ok(_) => tracing::info!(port = %found.port, "the port has come"),
            Err(cause) => tracing::debug!(port = %found.port, %cause, "cannot open the port"),
        }
        self.news.push_back(Input::PortAdded(found.port.clone()));
        self.all.push(LocalPort { found, endpoint });
        self.generation += 1;
        self.settling_checks = SETTLING_CHECKS;
    }

    fn update(&mut self, at: usize, mut new: Found) {
        let LocalPort { found, endpoint } = &mut self.all[at];
        if endpoint.is_ok() {
            // These were settled when it was opened.
            new.port.capabilities = found.port.capabilities;
            new.files.clone_from(&found.files);
        }
        if new.port != found.port {
            self.news.push_back(Input::PortChanged(new.port.clone()));
        }
        self.generation += u64::from(new.port != found.port || new.links != found.links);
        *found = new;
    }
}
