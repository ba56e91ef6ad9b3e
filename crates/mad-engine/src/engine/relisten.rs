//! Requests on their way to the CM, and those that must wait for their listener.
//!
//! Programs such as perftest close their listener, tell the peer to go ahead, and only then listen
//! on the same port again. In the kernel that takes microseconds, and they mostly win the race.
//! Through a daemon they would often lose it.
//!
//! After a restart, the addresses of a listener's namespace are unknown until its client is back.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use mad_agent::{Address, Instant, Namespace};
use mad_cm::Ingress;
use mad_stats::DropReason;
use mad_wire::{Mad, ServiceId};

use super::Engine;
use crate::ingress::{self, Claims};

/// How long after its listener has closed a service is expected back.
const EXPECTED_FOR: Duration = Duration::from_secs(10);
/// The most services expected, and the most requests that wait.
const MAX: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct EarlyRequests {
    grace: Duration,
    expected_until: HashMap<(Namespace, ServiceId), Instant>,
    waiting: VecDeque<(Instant, Address, Mad)>,
}

impl EarlyRequests {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, ..Self::default() }
    }

    pub(super) fn expect_back(&mut self, now: Instant, service: (Namespace, ServiceId)) {
        if self.expected_until.len() == MAX {
            self.expected_until.retain(|_, until| now < *until);
        }
        if self.grace > Duration::ZERO && self.expected_until.len() < MAX {
            self.expected_until.insert(service, now + EXPECTED_FOR);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|&(deadline, ..)| deadline)
    }
}

impl Engine {
    /// Hands a MAD to the CM, now or once its listener is back.
    pub(super) fn on_cm_mad(&mut self, from: &Address, mad: &Mad) {
        self.deliver_or_hold(self.now + self.early.grace, *from, mad);
    }

    fn deliver_or_hold(&mut self, deadline: Instant, mut from: Address, mad: &Mad) {
        let Some(claims) = Claims::of(mad) else { return self.cm.handle_mad(self.now, &from, mad) };
        self.recheck_unless_member(from.port, claims.pkey);
        let mut ingress = self.check_ingress(&mut from, claims);
        if !ingress.has_valid_addresses {
            // Its destination may have come to the host a moment ago.
            self.refresh_ports();
            ingress = self.check_ingress(&mut from, claims);
        }
        let (service, namespace) = (claims.service, ingress.namespace);
        let is_expected = self.early.expected_until.get(&(namespace, service));
        let is_expected = is_expected.is_some_and(|&until| self.now < until)
            && !self.cm.serving(service).any(|served| served == namespace);
        let is_away = |served: Namespace| !served.is_own() && !self.namespaces.contains(&served);
        let may_be_for_one_away = (!ingress.has_valid_addresses || namespace == Namespace::UNKNOWN)
            && self.cm.serving(service).any(is_away);

        let may_wait = self.now < deadline && self.early.waiting.len() < MAX;
        if may_wait && (is_expected || may_be_for_one_away) {
            self.early.waiting.push_back((deadline, from, *mad));
        } else if may_be_for_one_away {
            // A REJ would be final. The requester repeats what gets no answer.
            self.stats.count_drop(from.port, DropReason::BacklogFull);
        } else {
            self.cm.handle_mad_from(self.now, &from, ingress, mad);
        }
    }

    fn check_ingress(&mut self, from: &mut Address, claims: Claims) -> Ingress {
        let Some(port) = self.ports.iter().find(|port| port.id == from.port) else {
            return Ingress::of_packet(from);
        };
        // The namespace of its GID may have become known since it came.
        if let Some(grh) = from.grh.as_mut().filter(|it| it.local.namespace == Namespace::UNKNOWN) {
            let place = (grh.local.index, grh.local.gid);
            grh.local =
                *port.gids.iter().find(|it| (it.index, it.gid) == place).unwrap_or(&grh.local);
        }
        let has_route = |flow| self.transport.has_route(flow);
        ingress::check((port, &self.ports), from, claims, &self.address_map, has_route)
    }

    /// Hands over the requests whose listener has come, or whose time is up.
    pub(super) fn release_early_requests(&mut self) {
        for (deadline, from, mad) in std::mem::take(&mut self.early.waiting) {
            self.deliver_or_hold(deadline, from, &mad);
        }
    }

    pub(super) fn release_overdue_requests(&mut self) {
        while let Some((deadline, from, mad)) =
            self.early.waiting.pop_front_if(|it| it.0 <= self.now)
        {
            self.deliver_or_hold(deadline, from, &mad);
        }
    }
}
