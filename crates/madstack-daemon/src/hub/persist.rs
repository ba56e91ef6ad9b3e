//! Keeping the journal current, and short.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use mad_engine::Key;
use mad_stats::Stats;
use mad_wire::CommId;

use super::{Hub, Place, SessionId};
use crate::alarm::Alarm;
use crate::journal::{Journal, Kind, Record};

/// A new file is begun when the old has this much, and this much for each entry that is alive.
const LEAST_LENGTH: u64 = 4 << 20;
const LENGTH_PER_ENTRY: u64 = 2048;
/// The most entries that are copied into it at a time, so that nobody notices.
const COPY_SLICE: usize = 512;

#[derive(Debug)]
pub(super) struct Persistence {
    journal: Journal,
    /// What the journal has yet to hear of. Entries that have ended are in `removed`.
    changed: BTreeSet<Place>,
    removed: Vec<Place>,
    sessions: BTreeSet<SessionId>,
    /// The entries that the batch under way is the first to have.
    added: Vec<Place>,
    /// The last numbers given out, as the journal has them.
    progress: Option<(CommId, u64)>,
    /// The sessions that the journal may have.
    last_saved_session: SessionId,
    stats: Stats,
    has_new_stats: bool,
    /// Where the copying into a new file has got to.
    copying: Option<Place>,
    /// After a failure, we try again only once a second.
    is_resting: bool,
    has_warned: bool,
    alarm: Arc<Alarm>,
}

impl Persistence {
    pub(super) fn new(journal: Journal, last_saved_session: SessionId) -> Self {
        let (changed, removed, sessions, stats) = Default::default();
        Self {
            journal,
            changed,
            removed,
            sessions,
            added: Vec::new(),
            progress: None,
            last_saved_session,
            stats,
            has_new_stats: false,
            copying: None,
            is_resting: false,
            has_warned: false,
            alarm: Arc::default(),
        }
    }

    pub(super) const fn is_current(&self) -> bool {
        !self.has_warned
    }

    pub(super) fn entry_changed(&mut self, place: Place) {
        self.changed.insert(place);
    }

    pub(super) fn entry_removed(&mut self, place: Place, is_journaled: bool) {
        self.changed.remove(&place);
        self.removed.extend(is_journaled.then_some(place));
    }

    pub(super) fn session_changed(&mut self, session: SessionId) {
        self.sessions.insert(session);
    }

    /// One that came and went while the journal failed is nothing to it, and must not pile up.
    pub(super) fn session_removed(&mut self, session: SessionId) {
        if session <= self.last_saved_session {
            self.sessions.insert(session);
        } else {
            self.sessions.remove(&session);
        }
    }
}

impl Hub {
    /// Writes what has changed. If the folder is full or read-only, the daemon goes on without.
    pub(super) fn save(&mut self) {
        if self.persistence.is_resting {
            return;
        }
        match self.try_save() {
            Ok(()) if std::mem::take(&mut self.persistence.has_warned) => {
                tracing::info!("the journal is current again");
            }
            Ok(()) => {}
            Err(error) => {
                self.persistence.is_resting = true;
                self.persistence.has_warned = true;
                let (alarm, effect) = (&self.persistence.alarm, Alarm::RUNTIME_FOLDER);
                alarm.raise(format_args!("cannot write the journal: {error}; {effect}"));
            }
        }
    }

    /// The one warning for all who write to the runtime folder.
    pub(crate) fn folder_alarm(&self) -> Arc<Alarm> {
        Arc::clone(&self.persistence.alarm)
    }

    fn try_save(&mut self) -> io::Result<()> {
        let limit = LEAST_LENGTH + LENGTH_PER_ENTRY * self.entries.len() as u64;
        let this = &mut self.persistence;
        // Where a new file cannot be had, the old one will do.
        if this.journal.length().is_none() {
            this.journal.begin_file()?;
            self.begin_copying();
        } else if this.copying.is_none()
            && !this.has_warned
            && this.journal.length() > Some(limit)
            && this.journal.begin_file().is_ok()
        {
            self.begin_copying();
        }
        let this = &mut self.persistence;
        let mut rest = this
            .copying
            .into_iter()
            .flat_map(|from| self.entries.range(from..))
            .map(|(&place, _)| place);
        this.changed.extend(rest.by_ref().take(COPY_SLICE));
        let still_to_copy = rest.next();
        if !(this.changed.is_empty()
            && this.removed.is_empty()
            && this.sessions.is_empty()
            && !this.has_new_stats)
        {
            self.write_changes()?;
        }
        let this = &mut self.persistence;
        if std::mem::replace(&mut this.copying, still_to_copy).is_some() && still_to_copy.is_none()
        {
            this.journal.drop_older_files()?;
        }
        Ok(())
    }

    fn begin_copying(&mut self) {
        self.persistence.copying = Some((0, Key(0)));
        self.persistence.sessions.extend(self.sessions.keys());
        (self.persistence.progress, self.persistence.has_new_stats) = (None, true);
    }

    fn write_changes(&mut self) -> io::Result<()> {
        let this = &mut self.persistence;
        let (comm_id, arrival) = (self.engine.last_comm_id(), self.last_arrival);
        if this.progress != Some((comm_id, arrival)) {
            this.journal.add(&Record::Progress { comm_id, arrival });
        }
        if this.has_new_stats {
            this.stats = self.engine.stats();
            this.journal.add(&Record::Counters(this.stats.clone()));
        }
        for &id in &this.sessions {
            let owner = self.sessions.get(&id).map(|session| session.owner);
            this.journal
                .add(&owner.map_or(Record::SessionGone(id), |owner| Record::Session(id, owner)));
        }
        for &(session, handle) in &this.removed {
            this.journal.add(&Record::EntryGone(session, handle));
        }
        this.added.clear();
        for &place @ (session, handle) in &this.changed {
            let entry = &self.entries[&place];
            let saved = entry.key.and_then(|key| self.engine.save(key));
            // Its client asks again for whatever has not reached a peer, and for lookups.
            let is_kept = match entry.about.kind {
                Kind::Listener { .. } if entry.key.is_some() => true,
                Kind::Connection { .. } if saved.is_some() || entry.about.latest.is_some() => true,
                _ => false,
            };
            if is_kept {
                this.journal.add(&Record::Entry(session, handle, &entry.about, saved.as_ref()));
                this.added.extend((!entry.is_journaled).then_some(place));
            } else if entry.is_journaled {
                this.journal.add(&Record::EntryGone(session, handle));
            }
        }
        this.journal.commit()?;
        for place in this.added.drain(..) {
            self.entries.entry(place).and_modify(|entry| entry.is_journaled = true);
        }
        // Unlike `clear`, this keeps the set's memory.
        while this.changed.pop_last().is_some() {}
        this.progress = Some((comm_id, arrival));
        (this.last_saved_session, this.has_new_stats) = (self.last_session, false);
        this.removed.clear();
        this.sessions.clear();
        Ok(())
    }

    pub(super) fn tick_journal(&mut self) {
        self.persistence.is_resting = false;
        self.persistence.has_new_stats |= self.persistence.stats != self.engine.stats();
    }

    /// Saves all for a successor, and says whether one is due.
    pub(crate) fn leave(mut self) -> bool {
        self.tick_journal();
        self.save();
        // Even with no client, connections may still be closing, and the counters and IDs go on.
        self.sessions.values().any(|session| session.owner.token.is_some())
    }
}
