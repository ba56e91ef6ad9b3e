//! Taking over from a predecessor.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mad_agent::Timers;
use mad_cm::End;
use mad_engine::{Cause, Engine, Key, Notice, Phase, SavedExchange};
use mad_port::{Reactor, Scheduler};
use mad_wire::CommId;

use super::Hub;
use super::persist::Persistence;
use crate::client::READ_SIZE;
use crate::entry::{Entry, Kind, since_1970};
use crate::journal::{Journal, Record, Records, Slot};
use crate::{Error, Settings, memory};

/// Numbers that are left out after a restart, in case the journal had fallen behind.
const SKIPPED_COMM_IDS: u32 = 1 << 20;
const SKIPPED_ARRIVALS: u64 = 1 << 32;
/// A killed predecessor gives up its lock a moment before its ports.
const CLAIM_TRIES: u32 = 10;
const CLAIM_PAUSE: Duration = Duration::from_millis(100);
/// No peer repeats a message for longer, whatever has happened to the wall clock.
const LONGEST_ANSWER: Duration = Duration::from_secs(3600);

impl Hub {
    /// A hub with all that the journal in `dir` holds.
    pub(crate) fn take_over(
        mut engine: Engine,
        settings: Settings,
        dir: &Path,
        (scheduler, reactor): (Arc<dyn Scheduler>, Reactor),
    ) -> Result<Self, Error> {
        claim_some_port(&mut engine).map_err(Error::NoPort)?;
        engine.hold_sends();
        let (journal, records, progress) = Journal::open(dir)?;
        let (clients, sessions, by_token, entries, usages, counters) = Default::default();
        let mut hub = Self {
            started: scheduler.now(),
            engine,
            settings,
            scheduler,
            reactor,
            clients,
            touched: Vec::new(),
            held_back: Timers::default(),
            buffer: vec![0; READ_SIZE].into(),
            written: Vec::new(),
            last_client: 0,
            sessions,
            by_token,
            entries,
            to_close: VecDeque::new(),
            last_session: 0,
            usages,
            peak: 0,
            views: BTreeMap::new(),
            has_left_namespace: false,
            seen_port_changes: 0,
            persistence: Persistence::new(journal, progress.is_behind),
            counters,
        };
        hub.look_at_ports();
        hub.restore(records);

        let (id, arrival) = progress.numbers.unwrap_or(hub.engine.last_numbers());
        let arrivals = hub.entries.keys().map(|key| key.handle.0).filter(|it| it % 2 == 0);
        let arrival = arrivals.fold(arrival & !1, u64::max) + SKIPPED_ARRIVALS;
        let numbers = (CommId(id.0.wrapping_add(SKIPPED_COMM_IDS)), arrival);
        hub.engine.continue_after(numbers, &hub.persistence.stats.0);
        if !hub.sessions.is_empty() {
            tracing::info!("took over {} IDs of {} clients", hub.entries.len(), hub.sessions.len());
        }
        let dead = hub.sessions.iter().filter(|(_, session)| session.owner.token.is_none());
        dead.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| hub.end_session(id));
        hub.save_counters();
        hub.commit();
        memory::trim_heap();
        Ok(hub)
    }

    fn restore(&mut self, records: Records) {
        let (mut sessions, mut entries, mut answers) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (record, slot) in records {
            // A kill can leave the record that this one replaced.
            let replaced = match record {
                Record::Counters(stats) => {
                    std::mem::replace(&mut self.persistence.stats, (stats, slot)).1
                }
                Record::Session(id, owner) => {
                    sessions.insert(id, (slot, owner)).and_then(|it| it.0)
                }
                Record::Entry(session, handle, entry, saved) => entries
                    .insert(Key { session, handle }, (slot, entry, saved))
                    .and_then(|it| it.0),
                Record::Answer(answer, until) => {
                    answers.push((slot, answer, until));
                    None
                }
            };
            self.persistence.journal.erase(replaced);
        }
        for (id, (slot, owner)) in sessions {
            self.last_session = id;
            self.add_session(id, owner, slot);
            self.persistence.changed_sessions.push(id);
        }
        for (key, (slot, entry, saved)) in entries {
            match self.sessions.contains_key(&key.session) {
                true => self.restore_entry(key, *entry, saved, slot),
                false => self.persistence.journal.erase(slot),
            }
        }
        // These go last, since a connection in timewait brings a less exact answer of its own.
        for (slot, answer, until) in answers {
            let left = until.saturating_sub(since_1970(SystemTime::now())).min(LONGEST_ANSWER);
            self.engine.restore_answer(answer, left);
            self.persistence.answers.push((self.scheduler.now() + left, slot));
        }
    }

    fn restore_entry(
        &mut self,
        key: Key,
        mut entry: Entry,
        saved: Option<Box<SavedExchange>>,
        slot: Option<Slot>,
    ) {
        self.act_for(key.session);
        entry.unwritten = entry.notices.len() as u8;
        let resumed = match entry.kind {
            _ if entry.is_over() => Some(()),
            Kind::Listener { service, serves, backlog } => {
                let backlog = backlog.min(self.settings.quotas.backlog);
                self.engine.restore_listener(key.handle, (service, serves, backlog))
            }
            Kind::Group(ref group, ref standing) => {
                self.engine.restore_group(key.handle, group, standing.as_deref().copied());
                Some(())
            }
            _ => saved.and_then(|saved| self.engine.restore(key.handle, *saved)),
        };
        if resumed.is_none() {
            if entry.phase < Phase::Closed {
                entry.keep(key.handle, Notice::Closed(End::Lost));
            }
            entry.keep(key.handle, Notice::Done);
        }
        if key.handle.0 % 2 == 1 && !entry.kind.is_listener() && entry.phase != Phase::Established {
            self.sessions.entry(key.session).and_modify(|it| _ = it.reopened.insert(key.handle));
        }
        self.add_entry(key, entry);
        self.entries.entry(key).and_modify(|it| (it.slot, it.is_restored) = (slot, true));
    }
}

/// With no port to serve we wait for one, but a port that cannot be had needs the operator.
fn claim_some_port(engine: &mut Engine) -> Result<(), Cause> {
    let wanted = engine.ports().iter().filter(|port| engine.may_claim(port));
    let wanted: Vec<_> = wanted.map(|port| port.id).collect();
    let mut tries = 0;
    loop {
        tries += 1;
        let claims = wanted.iter().map(|&port| engine.claim_cm(port));
        let is_taken =
            |it: &Result<(), Cause>| matches!(it, Err(Cause::Port(mad_port::Error::Taken { .. })));
        let claims: Vec<_> = claims.collect();
        if claims.iter().any(is_taken) && tries < CLAIM_TRIES {
            std::thread::sleep(CLAIM_PAUSE);
            continue;
        }
        match claims.into_iter().min_by_key(|claim| (claim.is_err(), !is_taken(claim))) {
            Some(claimed) => return claimed,
            None => {
                tracing::warn!(
                    "there is no RDMA port to serve yet; any that appears will be served"
                );
                return Ok(());
            }
        }
    }
}
