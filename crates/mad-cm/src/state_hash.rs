//! Telling whether two CMs will behave alike, as a search of their states must.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use mad_agent::Instant;

use crate::Cm;

/// A hash table's entries in an order that depends on nothing but their keys.
pub(crate) fn in_order<K: Ord, V>(table: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    table.into_iter().collect()
}

impl Cm {
    /// Hashes all that decides what this CM does from `now` on, given its configuration.
    ///
    /// Times count from `now`. Counters, TIDs and events that are yet to be polled are left out.
    /// The hash differs between releases, and this is no part of the API.
    #[doc(hidden)]
    pub fn hash_state(&self, now: Instant, state: &mut impl Hasher) {
        (self.last_id, self.rng.get_seed(), self.ports.len()).hash(state);
        self.ports.keys().for_each(|port| port.hash(state));
        for id in self.ids() {
            (id, self.timers.get(id).map(|at| at - now)).hash(state);
            self.connections.hash_state(now, id, state);
            self.lookups.hash_state(id, state);
        }
        self.timewait.hash_state(now, state);
        self.listeners.hash_state(state);
        self.source_ports.hash_state(state);
        self.memory.hash_state(now, state);
        self.outbox.hash_state(now, state);
    }
}
