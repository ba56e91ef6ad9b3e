//! Keeping joins, service records and subscriptions at the SA for as long as their keys are open.
//!
//! The SA counts nothing, so all holders of one subject share an entry. An entry has one request
//! in flight at most, which is what orders a leave and a join.

mod checks;
mod reports;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use mad_agent::{Failure, TransactionId};
use mad_wire::{Gid, Mad, PortId, Status};

use self::checks::Checks;
use self::reports::subscriptions_of;
use super::{Engine, Job};
use crate::sa::holding::Subject;
use crate::sa::reports::RecentReports;
use crate::{Cause, Handle, Holding, Key, Notice, Standing, Upkeep};

/// A new SA refuses a join until the group's creator is back, so a refusal is not final at once.
/// With waits that double from 1 s, this many take a minute.
const MAX_REFUSALS: u8 = 6;
const LONGEST_PAUSE: Duration = Duration::from_secs(32);

type EntryKey = (PortId, Subject);

#[derive(Debug, Default)]
pub(super) struct Holdings {
    entries: BTreeMap<EntryKey, Entry>,
    places: HashMap<Key, EntryKey>,
    requests: HashMap<TransactionId, EntryKey>,
    /// The server of Reports on each port that has subscriptions.
    receivers: HashMap<PortId, (Key, RecentReports)>,
    checks: Checks,
}

impl Holdings {
    pub(super) fn is_asking(&self) -> bool {
        !self.requests.is_empty()
    }

    pub(super) fn has_asked(&self, transaction: TransactionId) -> bool {
        self.requests.contains_key(&transaction) || self.checks.has_asked(transaction)
    }

    pub(super) fn is_receiver(&self, port: PortId, server: Key) -> bool {
        self.receivers.get(&port).is_some_and(|(key, _)| *key == server)
    }

    fn holder(&mut self, key: Key) -> Option<&mut Holder> {
        self.entries.get_mut(self.places.get(&key)?)?.holders.get_mut(&key)
    }
}

#[derive(Debug)]
struct Entry {
    holders: BTreeMap<Key, Holder>,
    /// The parts that the SA has, or may have, because of us.
    granted: u8,
    /// What was last asked for, from which the request to undo it is made.
    latest: (Holding, Upkeep),
    in_flight: Option<(TransactionId, Step)>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Make,
    Undo(u8),
}

#[derive(Debug)]
struct Holder {
    wanted: (Holding, Upkeep),
    /// `None` until the SA first consents.
    standing: Option<Standing>,
    is_due: bool,
    failures: u8,
    refusals: u8,
}

impl Holder {
    /// Notes that the SA may lack it, or with `is_lost` that it does. Gives the notice, if any is due.
    fn doubt(&mut self, is_lost: bool) -> Option<Notice> {
        let standing = self.standing.as_mut().filter(|it| it.is_confirmed || is_lost)?;
        standing.is_confirmed = false;
        standing.losses = standing.losses.wrapping_add(is_lost.into());
        Some(Notice::Held(Box::new(*standing)))
    }

    /// Whether it is a membership that the SA should have, and that its user wants kept.
    const fn is_checked(&self) -> bool {
        matches!(self.wanted, (Holding::Group(_), Upkeep { refresh: Some(_), .. }))
            && self.standing.is_some()
            && self.refusals == 0
    }
}

impl Entry {
    fn new(latest: (Holding, Upkeep)) -> Self {
        Self { holders: BTreeMap::new(), granted: 0, latest, in_flight: None }
    }

    /// A holder that the SA has yet to accept needs its parts too, or they would go and return.
    fn unwanted(&self) -> u8 {
        let wanted = self.holders.values().fold(0, |all, holder| all | holder.wanted.0.parts());
        self.granted & !wanted
    }

    fn next_step(&mut self, may_undo: bool) -> Option<Step> {
        if let (parts @ 1.., true) = (self.unwanted(), may_undo) {
            return Some(Step::Undo(parts));
        }
        self.latest = self.holders.values().find(|holder| holder.is_due)?.wanted;
        Some(Step::Make)
    }

    /// A request with no answer may still have been granted. A group with no name cannot be left.
    fn may_have_arrived(&mut self, subject: Subject, asked: Holding) {
        if !matches!(subject, Subject::NewGroup(_)) {
            self.granted |= asked.parts();
        }
    }

    /// Those for whom the latest request speaks.
    fn askers(&self) -> Vec<Key> {
        let askers = self.holders.iter().filter(|(_, holder)| holder.wanted == self.latest);
        askers.map(|(&key, _)| key).collect()
    }
}

impl Engine {
    /// Has the SA keep something until the key is closed. [`Notice::Held`] follows, and again
    /// whenever it stands otherwise. [`Notice::Failed`] says that it was refused, or is lost.
    ///
    /// A subscription also gets each Report that it covers, as [`Notice::Inbound`].
    pub fn hold(
        &mut self,
        handle: Handle,
        port: PortId,
        holding: Holding,
        upkeep: Upkeep,
    ) -> Result<(), Cause> {
        self.call(|engine| {
            engine.recheck_if_down(port);
            engine.sa_address(port)?;
            let holding = holding.with_defaults();
            if let Holding::Events(_) = holding {
                engine.receive_reports(port)?;
            }
            let key = engine.key(handle);
            let place = (port, holding.subject(key, engine.own_gid(port)));
            let wanted = (holding, upkeep);
            let entry = engine.holdings.entries.entry(place).or_insert_with(|| Entry::new(wanted));
            if matches!(holding, Holding::Service(_)) && !entry.holders.is_empty() {
                let reason = "another handle has registered this service; drop that one first";
                return Err(Cause::incapable(engine.port(port)?, reason));
            }
            let alike = entry.holders.values().find(|holder| holder.wanted == wanted);
            let known = alike.and_then(|holder| holder.standing).filter(|known| known.is_confirmed);
            engine.add_holder(key, place, wanted, None);
            match known {
                Some(known) => engine.confirm(key, known.answer),
                None => engine.advance(place),
            }
            Ok(())
        })
    }

    fn add_holder(
        &mut self,
        key: Key,
        place: EntryKey,
        wanted: (Holding, Upkeep),
        standing: Option<Standing>,
    ) {
        let entry = self.holdings.entries.entry(place).or_insert_with(|| Entry::new(wanted));
        entry
            .holders
            .insert(key, Holder { wanted, standing, is_due: true, failures: 0, refusals: 0 });
        self.holdings.places.insert(key, place);
        self.begin(key, Job::Holding);
    }

    /// Asks again for what a predecessor has asked for.
    pub(super) fn restore_holder(
        &mut self,
        key: Key,
        port: PortId,
        wanted: (Holding, Upkeep),
        standing: Option<Standing>,
    ) {
        let place = (port, wanted.0.subject(key, self.own_gid(port)));
        self.add_holder(key, place, wanted, standing);
        if let Some(entry) = self.holdings.entries.get_mut(&place) {
            entry.may_have_arrived(place.1, wanted.0);
        }
        self.advance(place);
    }

    fn own_gid(&self, port: PortId) -> Gid {
        let first = self.port(port).ok().and_then(|port| port.gids.first());
        first.map(|entry| entry.gid).unwrap_or_default()
    }

    /// Sends an entry's next request, or forgets the entry if it is done with.
    fn advance(&mut self, place: EntryKey) {
        let (port, gid) = (place.0, self.own_gid(place.0));
        loop {
            let may_undo = self.may_undo(place);
            let Some(entry) = self.holdings.entries.get_mut(&place) else { return };
            if entry.in_flight.is_some() {
                return;
            }
            let Some(step) = entry.next_step(may_undo) else { return self.forget_if_unused(place) };
            let (holding, upkeep) = entry.latest;
            let mut mad = match step {
                Step::Make => holding.to_make(gid),
                Step::Undo(parts) => {
                    self.holdings.checks.forget(place);
                    holding.to_undo(gid, parts)
                }
            };
            mad.sa_header_mut().set_sm_key(upkeep.sm_key);
            let sent = self.request_of_sa(port, mad, upkeep.patience);
            let Some(entry) = self.holdings.entries.get_mut(&place) else { return };
            match (sent, step) {
                (Ok(transaction), _) => {
                    entry.in_flight = Some((transaction, step));
                    self.holdings.requests.insert(transaction, place);
                }
                (Err(_), Step::Undo(parts)) => entry.granted &= !parts,
                (Err(cause), Step::Make) => {
                    entry.askers().into_iter().for_each(|key| self.set_back(key, &cause));
                }
            }
        }
    }

    fn forget_if_unused(&mut self, place: EntryKey) {
        let Holdings { entries, receivers, .. } = &mut self.holdings;
        if entries.get(&place).is_some_and(|entry| entry.holders.is_empty() && entry.granted == 0) {
            entries.remove(&place);
            if entries.range(subscriptions_of(place.0)).next().is_none()
                && let Some((server, _)) = receivers.remove(&place.0)
            {
                self.end(server, Notice::Done);
            }
        }
    }

    pub(super) fn on_holding_answer(&mut self, id: TransactionId, answer: Result<&Mad, Failure>) {
        let Some(mut place) = self.holdings.requests.remove(&id) else {
            return self.on_check_answer(id, answer);
        };
        let Some(entry) = self.holdings.entries.get_mut(&place) else { return };
        let (holding, askers) = (entry.latest.0, entry.askers());
        match (entry.in_flight.take(), answer.map(|answer| holding.read_answer(answer))) {
            (None, _) => {}
            (Some((_, Step::Undo(parts))), _) => entry.granted &= !parts,
            (_, Ok(Ok(answer))) => {
                entry.granted |= holding.parts();
                if let Subject::NewGroup(key) = place.1 {
                    place = self.name_group(place, key, holding.named_by(&answer));
                }
                askers.into_iter().for_each(|key| self.confirm(key, answer));
            }
            (_, Ok(Err(refusal))) => {
                askers.into_iter().for_each(|key| self.set_back(key, &refusal));
            }
            (_, Err(failure)) => {
                entry.may_have_arrived(place.1, holding);
                let cause = failure.into();
                askers.into_iter().for_each(|key| self.set_back(key, &cause));
            }
        }
        self.advance(place);
    }

    /// Moves a new group's entry to the GID that the SA has made up.
    fn name_group(&mut self, from: EntryKey, key: Key, named: Holding) -> EntryKey {
        let to = (from.0, named.subject(key, Gid::default()));
        let Some(mut old) = self.holdings.entries.remove(&from) else { return to };
        let wanted = (named, old.latest.1);
        let entry = self.holdings.entries.entry(to).or_insert_with(|| Entry::new(wanted));
        entry.granted |= old.granted;
        if let Some(holder) = old.holders.remove(&key) {
            entry.holders.insert(key, Holder { wanted, ..holder });
            self.holdings.places.insert(key, to);
        }
        to
    }

    fn confirm(&mut self, key: Key, answer: Mad) {
        let Some(holder) = self.holdings.holder(key) else { return };
        (holder.is_due, holder.failures, holder.refusals) = (false, 0, 0);
        let is_same = |old: Standing| old.is_confirmed && old.answer.payload() == answer.payload();
        if !holder.standing.is_some_and(is_same) {
            let restored = |old: Standing| Standing {
                changes: old.changes.wrapping_add(1),
                losses: old.losses,
                ..Standing::new(answer)
            };
            let standing = holder.standing.map_or(Standing::new(answer), restored);
            holder.standing = Some(standing);
            self.notices.push_back((key, Notice::Held(Box::new(standing))));
        }
        let is_checked = holder.is_checked();
        match holder.wanted.0.refresh(&holder.wanted.1) {
            Some(wait) => self.timers.set(key, self.now + wait),
            None => self.timers.cancel(key),
        }
        if is_checked {
            self.holdings.checks.plan(self.now);
        }
    }

    /// A first request fails at once. What was held is asked for again until the SA has refused
    /// it for good: a fabric goes on forwarding while it has no subnet manager.
    fn set_back(&mut self, key: Key, cause: &Cause) {
        let Some(holder) = self.holdings.holder(key) else { return };
        let is_refusal = match cause {
            Cause::Status(status) => *status != Status::BUSY,
            other => matches!(other, Cause::SaStatus(_) | Cause::BadResponse(_)),
        };
        holder.refusals += u8::from(is_refusal);
        match holder.standing {
            Some(_) if holder.refusals <= MAX_REFUSALS => {
                let pause = Duration::from_secs(1 << holder.failures.min(8)).min(LONGEST_PAUSE);
                (holder.is_due, holder.failures) = (false, holder.failures.saturating_add(1));
                let notice = holder.doubt(is_refusal && holder.refusals == 1);
                self.notices.extend(notice.map(|notice| (key, notice)));
                self.timers.set(key, self.now + pause);
            }
            _ => {
                self.remove_holder(key);
                self.end(key, Notice::Failed(cause.clone()));
            }
        }
    }

    fn remove_holder(&mut self, key: Key) -> Option<EntryKey> {
        self.timers.cancel(key);
        let place = self.holdings.places.remove(&key)?;
        self.holdings.entries.get_mut(&place)?.holders.remove(&key);
        Some(place)
    }

    pub(super) fn release_holding(&mut self, key: Key) {
        if let Some(place) = self.remove_holder(key) {
            self.advance(place);
        }
    }

    pub(super) fn refresh_holding(&mut self, key: Key) {
        if let Some(holder) = self.holdings.holder(key) {
            holder.is_due = true;
            self.advance(self.holdings.places[&key]);
        }
    }

    /// After any change of the port, the SA may be another one, or may have dropped what it held.
    pub(super) fn renew_holdings(&mut self, port: PortId, is_lost: bool) {
        self.places_on(port).into_iter().for_each(|place| self.renew(place, is_lost));
    }

    fn places_on(&self, port: PortId) -> Vec<EntryKey> {
        self.holdings.entries.keys().copied().filter(|place| place.0 == port).collect()
    }

    fn renew(&mut self, place: EntryKey, is_lost: bool) {
        let Some(entry) = self.holdings.entries.get_mut(&place) else { return };
        if let Some((transaction, step)) = entry.in_flight.take() {
            self.holdings.requests.remove(&transaction);
            self.dispatcher.cancel(self.now, transaction);
            if let Step::Make = step {
                entry.may_have_arrived(place.1, entry.latest.0);
            }
        }
        for (&key, holder) in &mut entry.holders {
            (holder.is_due, holder.failures, holder.refusals) = (true, 0, 0);
            self.notices.extend(holder.doubt(is_lost).map(|notice| (key, notice)));
        }
        self.holdings.checks.forget(place);
        self.advance(place);
    }
}
