//! Adding, changing and removing ports.

use std::io;
use std::sync::Arc;

use mad_agent::{Namespace, Port};
use mad_wire::{PortId, Qpn};

use super::{LocalPort, Ports, SETTLING_CHECKS, Watched};
use crate::umad::device::Device;
use crate::umad::endpoint::Endpoint;
use crate::umad::interfaces;
use crate::umad::reactor::Token;
use crate::umad::sysfs::{Files, Found, Names};
use crate::{Error, Input};

impl Ports {
    /// Closes a device that has gone. Its port goes with it, unless it only lent its QP0.
    pub(in crate::umad) fn remove_device(&mut self, token: Token) {
        let Some(at) = self.devices.iter().position(|watched| watched.token == token) else {
            return;
        };
        let Watched { port: id, qpn, device, .. } = self.devices.remove(at);
        self.reactor.forget(&*device);
        // It may be back under the same names before the next check.
        self.names = Names::default();
        if let Some(LocalPort { found, endpoint: Ok(endpoint) }) =
            self.all.iter_mut().find(|port| port.found.port.id == id)
            && qpn == Qpn::SMI
            && endpoint.close_smi()
        {
            found.port.capabilities.has_smi = false;
            self.news.push_back(Input::PortChanged(found.port.clone()));
        } else {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: PortId) {
        for watched in self.devices.extract_if(.., |watched| watched.port == id) {
            self.reactor.forget(&*watched.device);
        }
        for gone in self.all.extract_if(.., |port| port.found.port.id == id) {
            tracing::info!(port = %gone.found.port, "the port has gone");
            self.news.push_back(Input::PortRemoved(id));
            self.generation += 1;
        }
    }

    pub(in crate::umad) fn scan(&mut self) {
        self.is_scan_due = false;
        let names = self.sysfs.names();
        let known: Vec<_> = self.all.iter().map(|port| &port.found).collect();
        let mut scanned = self.sysfs.scan(&names, &known);
        // The interfaces are read second, since a GID comes after its address.
        self.namespaces.mark_stale(Namespace::OWN);
        self.namespaces.refresh();
        let known: Vec<_> = known.into_iter().map(|found| &found.port).collect();
        interfaces::assign(&mut scanned, &self.namespaces, &known);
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
                at => self.add(at, found),
            }
        }
        self.all.sort_by_cached_key(|LocalPort { found, .. }| {
            (found.port.device.clone(), found.port.id.number)
        });
        self.names = names;
    }

    /// Opens a port that is new, or that is at `at` and could not be opened before.
    fn add(&mut self, at: Option<usize>, mut found: Found) {
        let id = found.port.id;
        let endpoint = Endpoint::open(&mut found, &*self.opener).and_then(|endpoint| {
            let mut devices = endpoint.devices().into_iter();
            let watched = devices.try_for_each(|(qpn, device)| self.watch(id, qpn, device));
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
            Ok(_) => tracing::debug!(port = %found.port, "the port is open"),
            Err(cause) => tracing::debug!(port = %found.port, %cause, "cannot open the port"),
        }
        self.news.push_back(Input::PortAdded(found.port.clone()));
        self.all.push(LocalPort { found, endpoint });
        self.generation += 1;
        self.settling_checks = SETTLING_CHECKS;
    }

    fn watch(&mut self, port: PortId, qpn: Qpn, device: Arc<dyn Device>) -> io::Result<()> {
        let token = self.next_token;
        self.next_token.0 += 1;
        self.reactor.watch_device(&device, token)?;
        self.devices.push(Watched { token, port, qpn, device });
        Ok(())
    }

    pub(super) fn update(&mut self, at: usize, mut new: Found) {
        let LocalPort { found, endpoint } = &mut self.all[at];
        let mut lent_smi = None;
        if let Ok(endpoint) = endpoint {
            if let Ok(Files { gsi, smi: Some(smi), .. }) = &new.files
                && smi != gsi
                && !found.port.has_smi()
            {
                lent_smi = endpoint.open_smi(&new, &*self.opener, smi);
            }
            // The open devices know better than sysfs does in the middle of a rename.
            if lent_smi.is_none() {
                new.port.capabilities = found.port.capabilities;
                new.files.clone_from(&found.files);
            }
        }
        if new.port != found.port {
            self.news.push_back(Input::PortChanged(new.port.clone()));
        }
        self.generation += u64::from(new.port != found.port);
        new.is_claimed = found.is_claimed;
        let id = new.port.id;
        *found = new;
        if lent_smi.is_some_and(|device| self.watch(id, Qpn::SMI, device).is_err()) {
            self.remove(id);
        }
    }
}
