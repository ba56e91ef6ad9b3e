//! Which user has named which queue pair.
//!
//! A peer closes a live connection whose queue pair turns up in another request. So where users
//! share a CM, one who named another's queue pair could close that user's connection.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use mad_wire::{Guid, Qpn};

use crate::{Cause, Key};

type QueuePair = (Guid, Qpn);

#[derive(Debug, Default)]
pub(super) struct Owners {
    /// The user, and how many of its connections name the queue pair.
    by_queue_pair: HashMap<QueuePair, (u32, u32)>,
    by_key: foldhash::HashMap<Key, QueuePair>,
}

impl Owners {
    pub(super) fn take(
        &mut self,
        key: Key,
        queue_pair: QueuePair,
        user: Option<u32>,
    ) -> Result<(), Cause> {
        let Some(user) = user.filter(|_| !self.by_key.contains_key(&key)) else { return Ok(()) };
        let (owner, uses) = self.by_queue_pair.entry(queue_pair).or_insert((user, 0));
        if *owner != user {
            return Err(Cause::QpnTaken(queue_pair.1));
        }
        *uses += 1;
        self.by_key.insert(key, queue_pair);
        Ok(())
    }

    pub(super) fn release(&mut self, key: Key) {
        let Some(queue_pair) = self.by_key.remove(&key) else { return };
        if let Entry::Occupied(mut held) = self.by_queue_pair.entry(queue_pair) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
            }
        }
    }
}
