//! All that can happen to a host.

use std::time::Duration;

use mad_agent::{Address, Transmit};
use mad_cm::{Event, QpType};
use mad_wire::{CommId, Mad};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    Connect(Ask),
    Lookup(Ask),
    Call(CommId, Call),
    /// A MAD that another host has sent, at any earlier time.
    Mad(Address, Box<Mad>),
    /// One that none has.
    Forged(Address, Box<Mad>),
    /// The clock moves to the CM's next deadline.
    Timer,
    Mishap(Mishap),
}

/// A request or a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub(crate) to: usize,
    pub(crate) way: usize,
    pub(crate) has_alternate: bool,
    pub(crate) is_served: bool,
    pub(crate) transport: QpType,
    pub(crate) queue_pair: QueuePair,
    pub(crate) timeout: Duration,
    pub(crate) retries: u8,
    pub(crate) deadline: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueuePair {
    pub(crate) number: Numbering,
    /// How many reads it can serve, and how many it wants to issue.
    pub(crate) depths: (u8, u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Numbering {
    Fresh,
    /// As a driver would. The peer may not have heard that the last connection on it has ended.
    LowestFree,
    /// The same for all, which no user should do.
    Fixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Accept(QueuePair),
    Establish,
    NotifyEstablished,
    Reject,
    Disconnect(Option<Duration>),
    Abandon,
    LoadPath { way: usize, sl: u8 },
    AcceptPath,
    RefusePath,
    NotifyMigrated,
    AnswerLookup,
    RefuseLookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mishap {
    /// The host comes back knowing nothing.
    ColdRestart,
    /// A new CM takes over what the old one saved.
    Handover,
    /// The port with this index is removed, and comes back.
    PortLoss(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub(crate) sent: Vec<Transmit>,
    pub(crate) events: Vec<Event>,
}
