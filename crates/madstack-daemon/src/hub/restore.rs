//! Taking over from a predecessor.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mad_agent::Timers;
use mad_cm::End;
use mad_engine::{Cause, Engine, Notice, SavedExchange};
use mad_port::{Reactor, Scheduler};
use mad_stats::Stats;
use mad_wire::CommId;

use super::persist::Persistence;
use super::{Hub, Place, SessionId};
use crate::client::READ_SIZE;
use crate::journal::{About, Journal, Kind, Owner, Record};
use crate::{Error, Settings};

/// Numbers that are left out after a restart, in case the journal had fallen behind.
const SKIPPED_COMM_IDS: u32 = 1 << 20;
const SKIPPED_ARRIVALS: u64 = 1 << 32;
/// A killed predecessor gives up its lock a moment before its ports.
const CLAIM_TRIES: u32 = 10;
const CLAIM_PAUSE: Duration = Duration::from_millis(100);

/// What a journal comes to.
#[derive(Default)]
struct Legacy {
    progress: Option<(CommId, u64)>,
    stats: Stats,
    last_session: SessionId,
    sessions: BTreeMap<SessionId, Owner>,
    entries: BTreeMap<Place, (Box<About>, Option<Box<SavedExchange>>)>,
}

impl Legacy {
    fn take(&mut self, record: Record) {
        match record {
            Record::Progress { comm_id, arrival } => self.progress = Some((comm_id, arrival)),
            Record::Counters(stats) => self.stats = stats,
            Record::Session(id, owner) => {
                self.last_session = self.last_session.max(id);
                self.sessions.insert(id, owner);
            }
            Record::SessionGone(id) => drop(self.sessions.remove(&id)),
            Record::Entry(session, handle, about, saved) => {
                drop(self.entries.insert((session, handle), (about, saved)))
            }
            Record::EntryGone(session, handle) => drop(self.entries.remove(&(session, handle))),
        }
    }
}

impl Hub {
    /// A hub with all that the journal in `dir` holds.
    pub(crate) fn take_over(
        mut engine: Engine,
        settings: Settings,
        dir: &Path,
        (scheduler, reactor): (Arc<dyn Scheduler>, Reactor),
    ) -> Result<Self, Error> {
        claim_some_port(&mut engine).map_err(Error::NoPort)?;
        let mut legacy = Legacy::default();
        let journal = Journal::open(dir, |record| legacy.take(record))?;
        let (comm_id, arrival) = legacy.progress.unwrap_or((engine.last_comm_id(), 0));
        engine.continue_after(CommId(comm_id.0.wrapping_add(SKIPPED_COMM_IDS)), &legacy.stats);
        engine.hold_sends();

        let (clients, touched, sessions, by_token, users, entries, by_key, tally) =
            Default::default();
        let mut hub = Self {
            started: scheduler.now(),
            engine,
            settings,
            scheduler,
            reactor,
            clients,
            touched,
            held_back: Timers::default(),
            buffer: vec![0; READ_SIZE].into(),
            ended: Vec::new(),
            to_close: VecDeque::new(),
            sessions,
            by_token,
            users,
            entries,
            by_key,
            last_client: 0,
            last_session: legacy.last_session,
            last_arrival: arrival.wrapping_add(SKIPPED_ARRIVALS),
            views: BTreeMap::new(),
            has_left_namespace: false,
            seen_port_changes: 0,
            persistence: Persistence::new(journal, legacy.last_session),
            tally,
        };
        hub.look_at_ports();
        legacy.sessions.iter().for_each(|(&id, &owner)| hub.add_session(id, owner));
        for (place, (about, saved)) in legacy.entries {
            if hub.sessions.contains_key(&place.0) {
                hub.restore(place, *about, saved);
            }
        }
        if !legacy.sessions.is_empty() {
            tracing::info!(
                "took over {} IDs of {} clients",
                hub.entries.len(),
                legacy.sessions.len()
            );
        }
        let dead = legacy.sessions.into_iter().filter(|(_, owner)| owner.token.is_none());
        dead.for_each(|(id, _)| hub.end_session(id));
        hub.settle();
        Ok(hub)
    }

    fn restore(&mut self, place: Place, mut about: About, saved: Option<Box<SavedExchange>>) {
        self.act_for(place.0);
        let key = match about.kind {
            Kind::Listener { service, serves, backlog } => self.engine.restore_listener(
                service,
                serves,
                backlog.min(self.settings.quotas.backlog),
            ),
            _ => saved.and_then(|saved| self.engine.restore(*saved)),
        };
        if key.is_none() && !matches!(about.latest, Some((_, Notice::Closed(_)))) {
            about.latest = Some((place.1, Notice::Closed(End::Lost)));
        }
        self.add_entry(place, about, key);
        self.entries.entry(place).and_modify(|entry| {
            (entry.is_journaled, entry.last) = (true, key.is_none().then_some(Notice::Done));
        });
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
