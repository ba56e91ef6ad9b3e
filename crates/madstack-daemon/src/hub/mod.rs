//! The daemon's state, and the order in which a change becomes known.

mod clients;
mod namespaces;
mod notices;
mod persist;
mod reports;
mod requests;
mod restore;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use mad_agent::{Instant, Namespace, Timers};
use mad_cm::Summary;
use mad_engine::{Caller, Engine, Key, Notice};
use mad_port::{Reactor, Scheduler};
use madstack_protocol::{Failure, Handle, Response, Token};

use self::namespaces::View;
use self::persist::Persistence;
use crate::Settings;
use crate::client::{Client, ClientId};
use crate::journal::{About, Kind, Owner};

/// How long a notice that only confirms waits for another to leave with. Each write wakes a client.
const HOLD_TIME: Duration = Duration::from_millis(10);

/// Numbers are not reused while a journal lasts.
pub(crate) type SessionId = u64;

/// Where an entry is. A client names only the second half, so it can reach no other's.
type Place = (SessionId, Handle);

#[derive(Debug)]
pub(crate) struct Hub {
    engine: Engine,
    settings: Settings,
    scheduler: Arc<dyn Scheduler>,
    reactor: Reactor,
    started: Instant,

    clients: HashMap<ClientId, Client>,
    /// The clients that have something to be written, or another interest in the reactor.
    touched: BTreeSet<ClientId>,
    /// Those whose responses are held back, and until when at most.
    held_back: Timers<ClientId>,
    /// Where every client's socket is read into.
    buffer: Box<[u8]>,
    /// The handles whose last notice has just been written.
    ended: Vec<Handle>,
    /// For each session whose client has gone, the first handle that is yet to be closed.
    to_close: VecDeque<Place>,
    sessions: HashMap<SessionId, Session>,
    // Clients choose the keys of these three. Those of the hash tables are our own numbers.
    by_token: std::collections::HashMap<Token, SessionId>,
    users: BTreeMap<u32, Usage>,
    entries: BTreeMap<Place, Box<Entry>>,
    by_key: HashMap<Key, Place>,
    last_client: ClientId,
    last_session: SessionId,
    /// The last handle that was given to a peer's request.
    last_arrival: u64,

    /// Our own namespace, and those that have clients or had some a moment ago.
    views: BTreeMap<Namespace, View>,
    has_left_namespace: bool,
    /// The engine's count of changes when the ports were last looked at.
    seen_port_changes: u64,
    persistence: Persistence,
    tally: Tally,
}

/// One client's handles. It outlasts the socket: across a restart, and until its last DREQ.
#[derive(Debug)]
struct Session {
    owner: Owner,
    client: Option<ClientId>,
    entries: usize,
    /// The events that its client has missed by being away.
    missed: usize,
}

#[derive(Debug)]
struct Entry {
    about: About,
    /// `None` once the engine has finished with it.
    key: Option<Key>,
    /// Its last notice, until that has been written to the client.
    last: Option<Notice>,
    /// How the connection stood before the notice that is being handled.
    summary: Option<Summary>,
    is_journaled: bool,
}

/// What one user holds.
#[derive(Debug, Default, PartialEq, Eq)]
struct Usage {
    clients: usize,
    ids: usize,
    listeners: usize,
    queued_events: usize,
}

#[derive(Debug, Default)]
struct Tally {
    states: HashMap<mad_cm::State, usize>,
    latest_failures: VecDeque<Failure>,
    failures: u64,
    refusals: u64,
    clients_ended: u64,
    ticks: u64,
}

impl Hub {
    /// Takes MADs and timers, and returns when it must be called again. [`Self::settle`] is next.
    pub(crate) fn turn(&mut self) -> Option<Instant> {
        self.engine.turn()
    }

    /// The driver of a simulated host, whose MADs and timers come from its fabric.
    pub(crate) fn turn_and_settle(&mut self) -> Option<Instant> {
        let next = self.turn();
        self.settle();
        next.into_iter().chain(self.next_settling()).min()
    }

    /// When [`Self::settle`] has work, even if nothing happens.
    pub(crate) fn next_settling(&self) -> Option<Instant> {
        if self.to_close.is_empty() { self.held_back.next() } else { Some(Instant::ZERO) }
    }

    /// Makes all changes known: first to the journal, then to the peers, then to the clients.
    /// So whatever either has heard, a successor knows too.
    pub(crate) fn settle(&mut self) {
        self.keep_up_with_ports();
        self.take_host_events();
        self.close_a_slice();
        self.take_notices();
        loop {
            self.save();
            self.engine.send_held();
            if !self.take_notices() {
                break;
            }
        }
        if self.to_close.is_empty() && std::mem::take(&mut self.has_left_namespace) {
            self.release_namespaces(false);
        }
        while let Some(id) = self.touched.pop_first() {
            self.flush_or_hold_back(id);
        }
        while !self.held_back.is_empty()
            && let Some(id) = self.held_back.pop_due(self.scheduler.now())
        {
            self.flush(id);
        }
    }

    /// Once a second.
    pub(crate) fn tick(&mut self) {
        self.tally.ticks += 1;
        self.end_slow_clients();
        self.end_absent_sessions();
        self.release_namespaces(true);
        self.tick_journal();
        // Whoever held a port's class may have let go. The kernel logs each try that fails.
        if self.tally.ticks.is_multiple_of(10) {
            self.look_at_ports();
        }
    }

    fn usage(&mut self, uid: u32) -> &mut Usage {
        self.users.entry(uid).or_default()
    }

    fn owner(&self, session: SessionId) -> Owner {
        self.sessions[&session].owner
    }

    fn act_for(&mut self, session: SessionId) {
        let Owner { uid, namespace, .. } = self.owner(session);
        self.engine.act_for(Caller { user: Some(uid), client: session, namespace });
    }

    fn add_entry(&mut self, place: Place, about: About, key: Option<Key>) {
        let usage = self.usage(self.owner(place.0).uid);
        usage.ids += 1;
        usage.listeners += usize::from(matches!(about.kind, Kind::Listener { .. }));
        self.sessions.entry(place.0).and_modify(|session| session.entries += 1);
        self.by_key.extend(key.map(|key| (key, place)));
        let entry = Entry { about, key, last: None, summary: None, is_journaled: false };
        self.entries.insert(place, Box::new(entry));
        self.mark_changed(place);
    }

    fn remove_entry(&mut self, place: Place) {
        let Some(entry) = self.entries.remove(&place) else { return };
        let usage = self.usage(self.owner(place.0).uid);
        usage.ids -= 1;
        usage.listeners -= usize::from(matches!(entry.about.kind, Kind::Listener { .. }));
        self.sessions.entry(place.0).and_modify(|session| session.entries -= 1);
        self.persistence.entry_removed(place, entry.is_journaled);
        self.forget_if_finished(place.0);
    }

    /// Has the journal take an entry again, and brings its summary up to date.
    fn mark_changed(&mut self, place: Place) {
        let Some(entry) = self.entries.get_mut(&place) else { return };
        let summary = entry.key.and_then(|key| self.engine.summary(key));
        // One that has just ended keeps its state, for the record of its failure.
        let is_untold =
            !matches!(entry.about.latest, Some((_, Notice::Closed(_)))) && entry.key.is_some();
        if !is_untold || summary.is_some_and(|summary| !summary.is_closed) {
            let before = std::mem::replace(&mut entry.summary, summary);
            before
                .into_iter()
                .for_each(|before| *self.tally.states.entry(before.state).or_default() -= 1);
            summary
                .into_iter()
                .for_each(|now| *self.tally.states.entry(now.state).or_default() += 1);
        }
        self.persistence.entry_changed(place);
    }

    fn places_of(&self, session: SessionId) -> Vec<Place> {
        self.entries_from((session, Key(0))).map(|(&place, _)| place).collect()
    }

    /// A session's entries, from this one on.
    fn entries_from(&self, first: Place) -> impl Iterator<Item = (&Place, &Box<Entry>)> {
        self.entries.range(first..=(first.0, Key(u64::MAX)))
    }

    /// Queues a response for a session's client. One that is away is told when it returns.
    fn tell(&mut self, session: SessionId, response: &Response, ends: Option<Handle>) {
        match self.sessions.get_mut(&session) {
            Some(&mut Session { client: Some(client), .. }) => self.queue(client, response, ends),
            Some(away) => away.missed += 1,
            None => {}
        }
    }
}
