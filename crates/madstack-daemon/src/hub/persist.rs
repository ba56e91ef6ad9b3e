//! Keeping the journal current.

use std::sync::Arc;
use std::time::SystemTime;

use mad_agent::Instant;
use mad_engine::{Key, Phase, SessionId};
use mad_stats::Stats;

use super::{Hub, Journaled};
use crate::alarm::Alarm;
use crate::entry::{Kind, since_1970};
use crate::journal::{Journal, Record, Slot};

#[derive(Debug)]
pub(super) struct Persistence {
    pub(super) journal: Journal,
    /// What the journal has yet to hear of.
    pub(super) changed: Vec<Key>,
    pub(super) changed_sessions: Vec<SessionId>,
    /// The counters as the journal has them.
    pub(super) stats: (Stats, Option<Slot>),
    /// The records of answers that are still owed to repeats, and until when.
    pub(super) answers: Vec<(Instant, Option<Slot>)>,
    /// Whether the predecessor's journal lacked something, of which a client has yet to learn.
    pub(super) has_inherited_gap: bool,
    pub(super) is_current: bool,
    alarm: Arc<Alarm>,
}

impl Persistence {
    pub(super) fn new(journal: Journal, has_inherited_gap: bool) -> Self {
        let (changed, changed_sessions, stats, answers, alarm) = Default::default();
        Self {
            journal,
            changed,
            changed_sessions,
            stats,
            answers,
            has_inherited_gap,
            is_current: true,
            alarm,
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.changed.shrink_to_fit();
        self.answers.shrink_to_fit();
    }
}

impl Hub {
    /// Writes what has changed. If the folder is full or read-only, the daemon goes on without.
    pub(super) fn save(&mut self) {
        let Persistence { journal, changed, changed_sessions, answers, .. } = &mut self.persistence;
        for id in changed_sessions.drain(..) {
            if let Some(session) = self.sessions.get_mut(&id) {
                journal.write(&mut session.slot, &Record::Session(id, session.owner));
            }
        }
        while let Some((answer, left)) = self.engine.poll_answer() {
            if answers.len() < self.settings.stack.cm.max_remembered {
                let (until, mut slot) = (since_1970(SystemTime::now()) + left, None);
                journal.write(&mut slot, &Record::Answer(answer, until));
                answers.push((self.scheduler.now() + left, slot));
            }
        }
        for key in changed.drain(..) {
            let Some(Journaled { entry, slot, is_changed, .. }) =
                self.entries.get_mut(&key).map(Box::as_mut)
            else {
                continue;
            };
            let saved = self.engine.save(key);
            let is_needed = match entry.kind {
                Kind::Listener { .. } | Kind::Group(..) => !entry.is_over(),
                Kind::Route => false,
                // A client that has heard of the close takes a handle that is unknown as done.
                _ if entry.is_over() => entry.phase < Phase::Closed || entry.unwritten > 1,
                // It asks again for what has not reached a peer.
                _ => saved.is_some(),
            };
            match is_needed {
                true => journal
                    .write(slot, &Record::Entry(key.session, key.handle, entry, saved.as_ref())),
                false => journal.erase(slot.take()),
            }
            *is_changed = false;
        }
        let this = &mut self.persistence;
        this.journal.commit(self.engine.last_numbers(), this.has_inherited_gap);
        match (this.journal.failure(), this.is_current) {
            (Some(error), true) => {
                let effect = Alarm::RUNTIME_FOLDER;
                this.alarm.raise(format_args!("cannot write the journal: {error}; {effect}"));
            }
            (None, false) => tracing::info!("the journal is current again"),
            _ => return,
        }
        this.is_current = !this.is_current;
    }

    /// The one warning for all who write to the runtime folder.
    pub(crate) fn folder_alarm(&self) -> Arc<Alarm> {
        Arc::clone(&self.persistence.alarm)
    }

    pub(super) fn tick_journal(&mut self) {
        let (this, now) = (&mut self.persistence, self.scheduler.now());
        for (_, slot) in this.answers.extract_if(.., |(until, _)| *until <= now) {
            this.journal.erase(slot);
        }
        let entries = self.entries.values_mut().map(|it| &mut it.slot);
        let sessions = self.sessions.values_mut().map(|it| &mut it.slot);
        let answers = this.answers.iter_mut().map(|(_, slot)| slot);
        this.journal.shrink(entries.chain(sessions).chain(answers).chain([&mut this.stats.1]));

        this.has_inherited_gap &= self.sessions.values().any(|session| session.is_away());
        this.journal.try_again();
        if !this.is_current {
            let sessions = self.sessions.iter().filter(|(_, it)| it.slot.is_none());
            this.changed_sessions.extend(sessions.map(|(&id, _)| id));
            let entries = self.entries.iter().filter(|(_, it)| it.slot.is_none());
            this.changed.extend(entries.map(|(&key, _)| key));
        }
        self.save_counters();
    }

    pub(super) fn save_counters(&mut self) {
        let (stats, (saved, slot)) = (self.engine.stats(), &mut self.persistence.stats);
        if *saved != stats || slot.is_none() {
            self.persistence.journal.write(slot, &Record::Counters(stats.clone()));
            *saved = stats;
        }
    }

    /// Saves all for a successor, and says whether one is due.
    pub(crate) fn leave(&mut self) -> bool {
        self.tick_journal();
        self.save();
        // Even with no client, connections may still be closing, and the counters and IDs go on.
        self.sessions.values().any(|session| session.owner.token.is_some())
    }
}
