//! The record of what was sent.

use std::collections::VecDeque;
use std::fmt;

use mad_agent::Instant;
use mad_wire::Mad;

/// The most packets that a trace holds. Beyond that, the oldest make room.
const MAX_PACKETS: usize = 1 << 18;

/// A MAD that was sent, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// When it left.
    pub sent: Instant,
    /// The name of the host that sent it.
    pub from: String,
    /// The name of the host that it went to, or its address if that leads to none.
    pub to: String,
    /// The MAD as it left, with the upper half of a request's TID replaced.
    pub mad: Mad,
    /// What became of it.
    pub fate: Fate,
}

/// What became of a [`Packet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// It is still on the wire, or in a receive queue.
    InFlight,
    /// A transport got it, or the node's own agent did.
    Delivered,
    /// It was delivered twice.
    Duplicated,
    /// A fault took it, by chance or as the test asked.
    Lost,
    /// The receive queue was full.
    Overflowed,
    /// No route or partition led to the receiver, or one end was mute, down or restarting.
    Unreachable,
    /// It arrived, but nobody had claimed the request or waited for the response.
    Unclaimed,
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InFlight => "in flight",
            Self::Delivered => "delivered",
            Self::Duplicated => "duplicated",
            Self::Lost => "lost",
            Self::Overflowed => "overflowed",
            Self::Unreachable => "unreachable",
            Self::Unclaimed => "unclaimed",
        })
    }
}

/// Counts all the packets that were ever recorded.
pub(crate) type PacketId = u64;

#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) is_on: bool,
    packets: VecDeque<Packet>,
    first: PacketId,
}

impl Trace {
    pub(crate) fn add(&mut self, packet: Packet) -> PacketId {
        if self.packets.len() == MAX_PACKETS {
            self.packets.pop_front();
            self.first += 1;
        }
        self.packets.push_back(packet);
        self.first + self.packets.len() as u64 - 1
    }

    /// Notes the end of one copy of a packet. A copy that was delivered outweighs one that was not.
    pub(crate) fn conclude(&mut self, id: Option<PacketId>, fate: Fate) {
        let index = id.and_then(|id| id.checked_sub(self.first));
        if let Some(packet) = index.and_then(|index| self.packets.get_mut(index as usize)) {
            packet.fate = match (packet.fate, fate) {
                (Fate::Delivered, Fate::Delivered) => Fate::Duplicated,
                (Fate::InFlight, _) | (_, Fate::Delivered) => fate,
                (earlier, _) => earlier,
            };
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Packet> {
        self.first += self.packets.len() as u64;
        std::mem::take(&mut self.packets).into()
    }
}
