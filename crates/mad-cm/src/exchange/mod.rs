//! The protocol, one file for each exchange of messages.

mod active;
mod lifecycle;
pub(crate) mod lookup;
pub(crate) mod migrate;
mod passive;
mod reject;
mod release;
mod reroute;
mod stall;

use mad_stats::DropReason;

/// Whether a message was a duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    First,
    Before,
}

/// What became of a message.
pub(crate) type Handled = Result<Seen, DropReason>;
