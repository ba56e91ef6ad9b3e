//! Things to do, in the order of their time.

use std::collections::BTreeMap;

use mad_agent::Instant;

/// A place in an [`Agenda`]. What is due at one instant happens in the order it was planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub(crate) at: Instant,
    /// A caller's deadline passes only after all else that is due at that instant.
    pub(crate) is_deadline: bool,
    serial: u64,
}

pub(crate) type Agenda<T> = BTreeMap<Slot, T>;

/// The virtual clock, which also hands out the slots of all agendas.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    pub(crate) now: Instant,
    slots_issued: u64,
}

impl Clock {
    pub(crate) fn slot(&mut self, at: Instant) -> Slot {
        self.slots_issued += 1;
        Slot { at: at.max(self.now), is_deadline: false, serial: self.slots_issued }
    }

    pub(crate) fn deadline(&mut self, at: Instant) -> Slot {
        Slot { is_deadline: true, ..self.slot(at) }
    }
}
