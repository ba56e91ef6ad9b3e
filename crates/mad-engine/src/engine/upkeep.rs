//! Keeping joins, service records and subscriptions at the SA for as long as their keys are open.
//!
//! The SA counts nothing, so all holders of one subject share an entry. An entry has one request
//! in flight at most, which is what orders a leave and a join.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use mad_agent::{Address, Failure, Registration, TransactionId};
use mad_wire::sa::{Report, SubnetAdmin};
use mad_wire::{Gid, InformInfo, Mad, Method, PortId, Status};

use super::{Engine, Job};
use crate::sa::holding::Subject;
use crate::sa::reports::RecentReports;
use crate::{Cause, Handle, Holding, Key, Message, Notice, Standing, Upkeep};

const REPORTS: Registration = Registration::of_class::<SubnetAdmin>().method(Method::REPORT);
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
}

impl Holdings {
    pub(super) fn is_asking(&self) -> bool {
        !self.requests.is_empty()
    }

    pub(super) fn has_asked(&self, transaction: TransactionId) -> bool {
        self.requests.contains_key(&transaction)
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
    /// Whether a [`Notice::Held`] is out that [`Engine::take_standing`] has not followed.
    is_told: bool,
    failures: u8,
    refusals: u8,
}

impl Entry {
    fn new(latest: (Holding, Upkeep)) -> Self {
        Self { holders: BTreeMap::new(), granted: 0, latest, in_flight: None }
    }

    /// A holder that the SA has yet to accept needs its parts too, or they would go and return.
    fn unwanted(&self) -> u8 {
        let wanted = self.holders.values().fold(0, |all, holder| all | holder.wanted.0.parts());
        if self.latest.0.must_stay() { 0 } else { self.granted & !wanted }
    }

    fn next_step(&mut self) -> Option<Step> {
        if let parts @ 1.. = self.unwanted() {
            return Some(Step::Undo(parts));
        }
        self.latest = self.holders.values().find(|holder| holder.is_due)?.wanted;
        Some(Step::Make)
    }

    /// A request with no answer may still have been granted. A group with no name cannot be left.
    fn may_have_arrived(&mut self, subject: Subject) {
        if !matches!(subject, Subject::NewGroup(_)) {
            self.granted |= self.latest.0.parts();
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
    /// whenever it has been restored. [`Notice::Failed`] says that it was refused, or is lost.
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
            let (standing, is_due, is_told) = (None, true, false);
            let holder = Holder { wanted, standing, is_due, is_told, failures: 0, refusals: 0 };
            entry.holders.insert(key, holder);
            engine.holdings.places.insert(key, place);
            engine.begin(key, Job::Holding);
            match known {
                Some(known) => engine.confirm(key, known.answer),
                None => engine.advance(place),
            }
            Ok(())
        })
    }

    /// What the SA last said of a holding.
    pub fn standing(&self, handle: Handle) -> Option<Standing> {
        let key = self.key(handle);
        self.holdings.entries.get(self.holdings.places.get(&key)?)?.holders.get(&key)?.standing
    }

    /// The same, in answer to [`Notice::Held`]. No second one comes before this is called.
    pub fn take_standing(&mut self, handle: Handle) -> Option<Standing> {
        self.holdings.holder(self.key(handle))?.is_told = false;
        self.standing(handle)
    }

    fn own_gid(&self, port: PortId) -> Gid {
        let first = self.port(port).ok().and_then(|port| port.gids.first());
        first.map(|entry| entry.gid).unwrap_or_default()
    }

    /// Sends an entry's next request, or forgets the entry if it is done with.
    fn advance(&mut self, place: EntryKey) {
        let (port, gid) = (place.0, self.own_gid(place.0));
        loop {
            let Some(entry) = self.holdings.entries.get_mut(&place) else { return };
            if entry.in_flight.is_some() {
                return;
            }
            let Some(step) = entry.next_step() else { return self.forget_if_unused(place) };
            let (holding, upkeep) = entry.latest;
            let mut mad = match step {
                Step::Make => holding.to_make(gid),
                Step::Undo(parts) => holding.to_undo(gid, parts),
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
        if entries.get(&place).is_some_and(|entry| entry.holders.is_empty()) {
            entries.remove(&place);
            if entries.range(subscriptions_of(place.0)).next().is_none()
                && let Some((server, _)) = receivers.remove(&place.0)
            {
                self.end(server, Notice::Done);
            }
        }
    }

    pub(super) fn on_holding_answer(&mut self, id: TransactionId, answer: Result<&Mad, Failure>) {
        let Some(mut place) = self.holdings.requests.remove(&id) else { return };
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
                entry.may_have_arrived(place.1);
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
        let before = holder.standing.replace(Standing { answer, is_confirmed: true });
        (holder.is_due, holder.failures, holder.refusals) = (false, 0, 0);
        let is_same = |old: Standing| old.is_confirmed && old.answer.payload() == answer.payload();
        if !before.is_some_and(is_same) && !std::mem::replace(&mut holder.is_told, true) {
            self.notices.push_back((key, Notice::Held));
        }
        match holder.wanted.0.refresh(&holder.wanted.1) {
            Some(wait) => self.timers.set(key, self.now + wait),
            None => self.timers.cancel(key),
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
        match &mut holder.standing {
            Some(standing) if holder.refusals <= MAX_REFUSALS => {
                let pause = Duration::from_secs(1 << holder.failures.min(8)).min(LONGEST_PAUSE);
                (standing.is_confirmed, holder.is_due) = (false, false);
                holder.failures = holder.failures.saturating_add(1);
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
    pub(super) fn renew_holdings(&mut self, port: PortId) {
        let mut places = Vec::new();
        for (&place, entry) in self.holdings.entries.iter_mut().filter(|(at, _)| at.0 == port) {
            if let Some((transaction, step)) = entry.in_flight.take() {
                self.holdings.requests.remove(&transaction);
                self.dispatcher.cancel(self.now, transaction);
                if let Step::Make = step {
                    entry.may_have_arrived(place.1);
                }
            }
            for holder in entry.holders.values_mut() {
                (holder.is_due, holder.failures, holder.refusals) = (true, 0, 0);
                holder.standing.iter_mut().for_each(|standing| standing.is_confirmed = false);
            }
            places.push(place);
        }
        places.into_iter().for_each(|place| self.advance(place));
    }

    fn receive_reports(&mut self, port: PortId) -> Result<(), Cause> {
        let receiver = self.holdings.receivers.get(&port);
        if !receiver.is_some_and(|(server, _)| self.jobs.contains_key(server)) {
            let server = self.next_even_handle();
            self.serve(server, port, REPORTS)?;
            self.holdings.receivers.insert(port, (self.key(server), RecentReports::default()));
        }
        Ok(())
    }

    /// Acknowledges a Report, and passes it to each subscription that covers it.
    pub(super) fn on_report(&mut self, report: Message) {
        let Message { from: from @ Address { port, .. }, mad, .. } = report;
        let mut response = mad;
        let is_notice = mad.carries::<Report>();
        response.header.set_status(if is_notice { Status::SUCCESS } else { Status::BAD_ATTRIBUTE });
        if self.dispatcher.respond(self.now, from, &mad, response).is_err() {
            self.count_overload(port);
        }
        let Holdings { entries, receivers, .. } = &mut self.holdings;
        let Some((_, recent)) = receivers.get_mut(&port).filter(|_| is_notice) else { return };
        let event = **mad.attribute::<Report>();
        let covering = entries.range(subscriptions_of(port)).map(|(_, entry)| entry).filter(
            |entry| matches!(&entry.latest.0, Holding::Events(wanted) if wanted.covers(&event)),
        );
        if recent.is_news(self.now, &mad.header, event, covering.clone().count()) {
            for &key in covering.flat_map(|entry| entry.holders.keys()) {
                self.notices.push_back((key, Notice::Inbound(Box::new(report.clone()))));
            }
        }
    }
}

fn subscriptions_of(port: PortId) -> std::ops::RangeInclusive<EntryKey> {
    let [first, last] = [0, 0xff].map(|byte| Subject::Events([byte; size_of::<InformInfo>()]));
    (port, first)..=(port, last)
}
