//! A count for each kind of CM message.

use std::fmt;
use std::ops::{Index, IndexMut};

use mad_wire::cm::MessageKind;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A count for each of the eleven CM messages, indexed by [`MessageKind`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct MessageCounts(pub(crate) [u64; MessageKind::ALL.len()]);

impl MessageCounts {
    /// Each count under the name of the kernel's file for it.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        MessageKind::ALL.into_iter().map(MessageKind::counter_name).zip(self.0)
    }

    /// The sum over all kinds.
    pub fn total(&self) -> u64 {
        crate::sum(&self.0)
    }
}

impl Index<MessageKind> for MessageCounts {
    type Output = u64;

    fn index(&self, kind: MessageKind) -> &u64 {
        &self.0[kind as usize]
    }
}

impl IndexMut<MessageKind> for MessageCounts {
    fn index_mut(&mut self, kind: MessageKind) -> &mut u64 {
        &mut self.0[kind as usize]
    }
}

impl Serialize for MessageCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for MessageCounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::counts_by_name(deserializer, |at| MessageKind::ALL[at].counter_name()).map(Self)
    }
}

impl fmt::Debug for MessageCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().filter(|&(_, count)| count > 0)).finish()
    }
}
