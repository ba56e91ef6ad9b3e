//! What lets one engine take over from another.

use std::time::Duration;

use mad_cm::{Saved, SavedAnswer, SavedLookup, Serves, Service, Summary};
use mad_stats::Stats;
use mad_wire::CommId;
use serde::{Deserialize, Serialize};

use super::connections::Asked;
use super::{Engine, Job};
use crate::{Handle, Key};

/// All that an engine needs to take a connection or a lookup on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "most are connections, and a box would allocate")]
pub enum SavedExchange {
    /// With what its request asks for, if that has no answer yet.
    Connection(Saved, Option<Service>),
    /// A lookup that has no answer yet, in either role.
    Lookup(SavedLookup),
}

impl Engine {
    /// From now on, CM messages leave only in [`Self::send_held`]. So the caller can save each
    /// connection before its peer learns of a change.
    pub fn hold_sends(&mut self) {
        self.holds_sends = true;
        self.cm.save_answers();
    }

    /// Sends what has been held. Notices may come of it.
    pub fn send_held(&mut self) {
        self.pump_with(true);
        self.ask_for_turn();
    }

    /// Describes the connection under `key`.
    pub fn summary(&self, key: Key) -> Option<Summary> {
        let &Job::Exchange { id, .. } = self.jobs.get(&key)? else { return None };
        self.cm.summary(id)
    }

    /// How a connection stood when it failed. Call it after each notice of a failure.
    pub fn take_failure(&mut self, key: Key) -> Option<Summary> {
        self.failures.pop_front_if(|(failed, _)| *failed == key).map(|(_, summary)| summary)
    }

    /// A copy of the connection or the lookup under `key`. `None` for any other work.
    pub fn save(&self, key: Key) -> Option<SavedExchange> {
        let Job::Exchange { id, asked, .. } = self.jobs.get(&key)? else { return None };
        match self.cm.save(self.now, *id) {
            Some(saved) => {
                Some(SavedExchange::Connection(saved, asked.as_ref().map(|it| it.service)))
            }
            None => self.cm.save_lookup(self.now, *id).map(SavedExchange::Lookup),
        }
    }

    /// Takes a copy on, for the caller that the engine [acts for](Self::act_for).
    pub fn restore(&mut self, handle: Handle, saved: SavedExchange) -> Option<()> {
        self.call(|engine| {
            let (id, asked) = match saved {
                SavedExchange::Connection(it, asked) => (engine.cm.restore(engine.now, it)?, asked),
                SavedExchange::Lookup(it) => (engine.cm.restore_lookup(engine.now, it)?, None),
            };
            let asked = asked.map(|service| Box::new(Asked { service, path: None }));
            let open = engine.cm.summary(id).filter(|summary| !summary.is_closed);
            let named = open.and_then(|it| Some((it.peer.port.guid, it.local_qpn?)));
            let named = named.and_then(|named| engine.owners.take(id, named, engine.caller));
            engine.begin(engine.key(handle), Job::Exchange { id, asked, named });
            Some(())
        })
    }

    /// Listens as a predecessor did, even if the port or the address is not there at the moment.
    pub fn restore_listener(
        &mut self,
        handle: Handle,
        (service, serves, backlog): (Service, Serves, usize),
    ) -> Option<()> {
        self.add_listener(self.key(handle), service, serves, backlog).ok().map(drop)
    }

    /// The next REJ or SIDR_REP that a successor must be able to repeat, and for how long.
    pub fn poll_answer(&mut self) -> Option<(SavedAnswer, Duration)> {
        self.cm.poll_answer(self.now)
    }

    /// Takes such an answer on.
    pub fn restore_answer(&mut self, answer: SavedAnswer, left: Duration) {
        self.cm.restore_answer(answer, self.now + left);
    }

    /// The communication ID and the even handle that were given out last.
    pub const fn last_numbers(&self) -> (CommId, u64) {
        (self.cm.last_id(), self.last_arrival)
    }

    /// Gives out numbers after those, and counts on from `stats`.
    pub fn continue_after(&mut self, (id, arrival): (CommId, u64), stats: &Stats) {
        self.cm.continue_after(id);
        self.last_arrival = arrival;
        self.stats += stats;
    }
}
