//! What lets one engine take over from another.

use mad_cm::{Saved, Serves, Service, Summary};
use mad_stats::Stats;
use mad_wire::CommId;
use serde::{Deserialize, Serialize};

use super::connections::Asked;
use super::{Engine, Job};
use crate::Key;

/// All that an engine needs to take a connection on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedExchange {
    connection: Saved,
    /// What a request that has no answer yet asks for.
    asked: Option<Service>,
}

impl Engine {
    /// From now on, CM messages leave only in [`Self::send_held`]. So the caller can save each
    /// connection before its peer learns of a change.
    pub const fn hold_sends(&mut self) {
        self.holds_sends = true;
    }

    /// Sends what has been held. Notices may come of it.
    pub fn send_held(&mut self) {
        let held = std::mem::replace(&mut self.holds_sends, false);
        self.call(|_| ());
        self.holds_sends = held;
    }

    /// Describes the connection under `key`.
    pub fn summary(&self, key: Key) -> Option<Summary> {
        let &Job::Exchange(id, _) = self.jobs.get(&key)? else { return None };
        self.cm.summary(id)
    }

    /// A copy of the connection under `key`. `None` for any other work.
    pub fn save(&self, key: Key) -> Option<SavedExchange> {
        let Job::Exchange(id, asked) = self.jobs.get(&key)? else { return None };
        let asked = asked.as_ref().map(|asked| asked.service);
        Some(SavedExchange { connection: self.cm.save(self.now, *id)?, asked })
    }

    /// Takes a saved connection on, for the user that the engine [acts for](Self::act_for).
    pub fn restore(&mut self, saved: SavedExchange) -> Option<Key> {
        self.call(|engine| {
            let id = engine.cm.restore(engine.now, saved.connection)?;
            let asked = saved.asked.map(|service| Box::new(Asked { service, question: None }));
            let key = engine.begin(Job::Exchange(id, asked));
            engine.by_comm_id.insert(id, key);
            if let Some(Summary { peer, local_qpn: Some(qpn), is_closed: false, .. }) =
                engine.cm.summary(id)
                && let Err(cause) =
                    engine.owners.take(key, (peer.port.guid, qpn), engine.caller.user)
            {
                tracing::debug!(%id, "a saved connection was about to close: {cause}");
            }
            Some(key)
        })
    }

    /// Listens as a predecessor did, even if the port or the address is not there at the moment.
    pub fn restore_listener(
        &mut self,
        service: Service,
        serves: Serves,
        backlog: usize,
    ) -> Option<Key> {
        self.add_listener(service, serves, backlog).ok().map(|(key, _)| key)
    }

    /// The communication ID that was given out last.
    pub const fn last_comm_id(&self) -> CommId {
        self.cm.last_id()
    }

    /// Gives out communication IDs after `id`, and counts on from `stats`.
    pub fn continue_after(&mut self, id: CommId, stats: &Stats) {
        self.cm.continue_after(id);
        self.stats += stats;
    }
}
