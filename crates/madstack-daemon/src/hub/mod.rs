//! The daemon's state, and the order in which a change becomes known.

mod clients;
mod namespaces;
mod notices;
mod persist;
mod reports;
mod requests;
mod restore;
mod rules;
mod sessions;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use mad_agent::{Instant, Namespace, Timers};
use mad_engine::protocol::Token;
use mad_engine::{Caller, Engine, Handle, Key, SessionId};
use mad_port::{Reactor, Scheduler};

use self::namespaces::View;
use self::persist::Persistence;
use self::reports::Counters;
use self::rules::Usages;
use crate::client::{Client, ClientId};
use crate::entry::{Entry, Owner};
use crate::journal::Slot;
use crate::{Settings, memory};

/// Fewer connections than this leave too little memory behind to be worth giving back.
const SMALL_BURST: usize = 1024;

#[derive(Debug)]
pub(crate) struct Hub {
    engine: Engine,
    settings: Settings,
    scheduler: Arc<dyn Scheduler>,
    reactor: Reactor,
    started: Instant,

    clients: HashMap<ClientId, Client>,
    /// The clients that have something to be written, or another interest in the reactor.
    touched: Vec<ClientId>,
    /// Those whose responses are held back, and until when at most.
    held_back: Timers<ClientId, foldhash::fast::RandomState>,
    /// Where every client's socket is read into.
    buffer: Box<[u8]>,
    /// The handles whose notices have just been written.
    written: Vec<Handle>,
    last_client: ClientId,

    sessions: HashMap<SessionId, Session>,
    /// Clients choose the keys of this table and the next, so neither has a quick hash.
    by_token: std::collections::HashMap<Token, SessionId>,
    /// The engine has each one's work under the same key.
    entries: BTreeMap<Key, Box<Journaled>>,
    /// For each session whose client has gone, the first handle that is yet to be closed.
    to_close: VecDeque<Key>,
    /// Numbers are not reused while a journal lasts.
    last_session: SessionId,
    usages: Usages,
    /// The most entries and remembered answers since memory was last given back.
    peak: usize,

    /// Our own namespace, and those that have clients or had some a moment ago.
    views: BTreeMap<Namespace, View>,
    has_left_namespace: bool,
    /// The engine's count of changes when the ports were last looked at.
    seen_port_changes: u64,
    persistence: Persistence,
    counters: Counters,
}

/// One client's handles. It outlasts the socket: across a restart, and until its last DREQ.
#[derive(Debug)]
struct Session {
    owner: Owner,
    client: Option<ClientId>,
    entries: usize,
    /// The events that its client has missed by being away.
    missed: usize,
    /// The restored handles that its client may open again, not knowing yet that they have ended.
    reopened: BTreeSet<Handle>,
    slot: Option<Slot>,
}

/// An entry, and how it stands in the journal.
#[derive(Debug)]
struct Journaled {
    entry: Entry,
    slot: Option<Slot>,
    is_changed: bool,
    /// Whether it comes from a predecessor.
    is_restored: bool,
}

impl Hub {
    /// Takes MADs and timers, and returns when it must be called again. [`Self::commit`] is next.
    pub(crate) fn turn(&mut self) -> Option<Instant> {
        self.engine.turn()
    }

    /// When [`Self::commit`] has work, even if nothing happens.
    pub(crate) fn next_commit(&self) -> Option<Instant> {
        if self.to_close.is_empty() { self.held_back.next() } else { Some(Instant::ZERO) }
    }

    /// Makes all changes known: first to the journal, then to the peers, then to the clients.
    /// So whatever either has heard, a successor knows too.
    pub(crate) fn commit(&mut self) {
        self.write_journal();
        self.send_to_peers();
        self.write_to_clients();
    }

    pub(crate) fn write_journal(&mut self) {
        self.keep_up_with_ports();
        self.take_host_events();
        self.close_a_slice();
        self.take_notices();
        self.save();
    }

    pub(crate) fn send_to_peers(&mut self) {
        self.engine.send_held();
        // A send that fails is a change too.
        while self.take_notices() {
            self.save();
            self.engine.send_held();
        }
        if self.to_close.is_empty() && std::mem::take(&mut self.has_left_namespace) {
            self.release_namespaces(false);
        }
    }

    /// Once a second.
    pub(crate) fn tick(&mut self) {
        self.counters.ticks += 1;
        self.end_mute_clients();
        self.end_absent_sessions();
        self.release_namespaces(true);
        self.tick_journal();
        self.give_memory_back();
        // Whoever held a port's class may have let go. The kernel logs each try that fails.
        if self.counters.ticks.is_multiple_of(10) {
            self.look_at_ports();
        }
    }

    fn give_memory_back(&mut self) {
        let held = self.entries.len() + self.engine.tables().remembered / 4;
        self.peak = self.peak.max(held);
        if self.peak >= SMALL_BURST && held <= self.peak / 4 {
            self.peak = held;
            self.engine.shrink_to_fit();
            self.persistence.shrink_to_fit();
            memory::trim_heap();
        }
    }

    fn owner(&self, session: SessionId) -> Owner {
        self.sessions[&session].owner
    }

    fn act_for(&mut self, session: SessionId) {
        let Owner { uid, namespace, .. } = self.owner(session);
        self.engine.act_for(Caller { user: Some(uid), session, namespace });
    }

    fn add_entry(&mut self, key: Key, entry: Entry) {
        let Some(session) = self.sessions.get_mut(&key.session) else { return };
        session.entries += 1;
        self.usages.add(session.owner, &entry.kind);
        let new = Journaled { entry, slot: None, is_changed: true, is_restored: false };
        self.entries.insert(key, Box::new(new));
        self.persistence.changed.push(key);
        self.peak = self.peak.max(self.entries.len());
    }

    fn remove_entry(&mut self, key: Key) {
        let Some(removed) = self.entries.remove(&key) else { return };
        self.persistence.journal.erase(removed.slot);
        let Some(session) = self.sessions.get_mut(&key.session) else { return };
        session.entries -= 1;
        self.usages.remove(session.owner, &removed.entry.kind);
        self.forget_if_finished(key.session);
    }

    /// An entry that is about to change, and so will be journaled again.
    fn change(&mut self, key: Key) -> Option<&mut Entry> {
        let it = self.entries.get_mut(&key)?;
        if !std::mem::replace(&mut it.is_changed, true) {
            self.persistence.changed.push(key);
        }
        Some(&mut it.entry)
    }

    /// A session's entries, from this one on.
    fn entries_from(&self, first: Key) -> impl Iterator<Item = (Key, &Entry)> {
        self.entries.range(first.onwards()).map(|(&key, it)| (key, &it.entry))
    }
}
