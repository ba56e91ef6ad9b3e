//! What must be asked about a multicast group, since nothing tells us.
//!
//! A subnet manager that restarts at its old LID forgets every membership, and umad gives no sign of
//! that. So each port asks after one of its memberships in turn, and after all if that one is gone.
//!
//! The SA would take our leave for the kernel's too. So it waits while the kernel may be a member.

use std::collections::HashMap;
use std::time::Duration;

use mad_agent::{Failure, Instant, TransactionId};
use mad_wire::sa::{McMemberRecord, SaStatus, query};
use mad_wire::{Mad, Method, PortId};

use super::{EntryKey, Holder, Holdings};
use crate::sa::holding::Subject;
use crate::{Cause, Engine};

const INTERVAL: Duration = Duration::from_secs(5);
/// How long the leaves of a burst share one question to the kernel.
const BURST: Duration = Duration::from_millis(100);
/// With more entries than a subnet has groups, a leave that must wait is given up.
const MAX_ENTRIES: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct Checks {
    next: Option<Instant>,
    round: usize,
    /// Each with whether it is the one that speaks for its whole port.
    asked: HashMap<TransactionId, (EntryKey, bool)>,
    kernel_may_join: Option<(Instant, PortId, bool)>,
}

impl Checks {
    pub(super) fn plan(&mut self, now: Instant) {
        self.next.get_or_insert(now + INTERVAL);
    }

    pub(super) fn has_asked(&self, transaction: TransactionId) -> bool {
        self.asked.contains_key(&transaction)
    }

    /// An answer that crosses a change of the membership says nothing.
    pub(super) fn forget(&mut self, place: EntryKey) {
        self.asked.retain(|_, (about, _)| *about != place);
    }
}

impl Holdings {
    pub(in crate::engine) const fn next_check(&self) -> Option<Instant> {
        self.checks.next
    }

    fn is_checked(&self, place: &EntryKey) -> bool {
        self.entries.get(place).is_some_and(|it| it.holders.values().any(Holder::is_checked))
    }
}

impl Engine {
    pub(in crate::engine) fn check_memberships(&mut self) {
        if self.holdings.checks.next.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        self.holdings.checks.round += 1;
        let mut ports: Vec<PortId> = self.holdings.entries.keys().map(|place| place.0).collect();
        ports.dedup();
        for port in ports {
            let mut places = self.places_on(port);
            // This sends the leaves that need wait no longer.
            places.iter().for_each(|&place| self.advance(place));
            places.retain(|place| self.holdings.is_checked(place));
            if let Some(turn) = self.holdings.checks.round.checked_rem(places.len()) {
                self.holdings.checks.plan(self.now);
                self.check(places[turn], true);
            }
        }
    }

    fn check(&mut self, place @ (port, subject): EntryKey, is_for_port: bool) {
        let entry = self.holdings.entries.get(&place).filter(|entry| entry.in_flight.is_none());
        let (Subject::Group(mgid), Some(entry)) = (subject, entry) else { return };
        let mut patience = entry.latest.1.patience;
        patience.retries = if is_for_port { 0 } else { patience.retries };
        let ours = query!(McMemberRecord { mgid: mgid, port_gid: self.own_gid(port) });
        if let Ok(transaction) = self.request_of_sa(port, ours.to_mad(Method::GET), patience) {
            self.holdings.checks.asked.insert(transaction, (place, is_for_port));
        }
    }

    pub(super) fn on_check_answer(&mut self, id: TransactionId, answer: Result<&Mad, Failure>) {
        let asked = self.holdings.checks.asked.remove(&id);
        let (Some((place, is_for_port)), Ok(answer)) = (asked, answer) else { return };
        let mlid = |mad: &Mad| mad.attribute::<McMemberRecord>().mlid();
        let is_lost = match Cause::of_response::<McMemberRecord>(answer) {
            Some(refusal) => refusal == Cause::SaStatus(SaStatus::NO_RECORDS),
            // The kernel may have joined again by itself.
            None => self.holdings.entries.get(&place).is_some_and(|entry| {
                let mut standings = entry.holders.values().filter_map(|holder| holder.standing);
                standings.any(|standing| mlid(&standing.answer) != mlid(answer))
            }),
        };
        if !is_lost {
            return;
        }
        self.renew(place, true);
        for other in if is_for_port { self.places_on(place.0) } else { Vec::new() } {
            match other.1 {
                Subject::Group(_) if self.holdings.is_checked(&other) => self.check(other, false),
                Subject::Service(..) | Subject::Events(_) => self.renew(other, false),
                _ => {}
            }
        }
    }

    /// Whether the SA may now be told to drop what no holder of an entry wants.
    pub(super) fn may_undo(&mut self, place @ (port, subject): EntryKey) -> bool {
        let is_full = self.holdings.entries.len() > MAX_ENTRIES;
        let uses_ipoib = self.port(port).is_ok_and(|port| port.uses_ipoib);
        let entry = self.holdings.entries.get_mut(&place).filter(|entry| entry.unwanted() != 0);
        let (Subject::Group(_), Some(entry)) = (subject, entry) else { return true };
        let known = &mut self.holdings.checks.kernel_may_join;
        known.take_if(|(asked, of, _)| *of != port || self.now - *asked > BURST);
        let &mut (_, _, must_wait) =
            known.get_or_insert_with(|| (self.now, port, self.transport.kernel_may_join(port)));
        // Nothing shows which groups IPoIB has joined, so those stay until the SM drops them.
        if (uses_ipoib && entry.latest.0.is_ipoibs()) || (must_wait && is_full) {
            entry.granted &= !entry.unwanted();
        } else if must_wait {
            self.holdings.checks.plan(self.now);
        }
        !must_wait
    }
}
