//! What the kernel's `rdma_cm` and `rdma_ucm` do for the original: IDs, their states, their events.
#![forbid(unsafe_code)]

mod active;
mod address;
mod attributes;
mod changes;
mod channel;
mod connection;
mod event;
mod host;
mod id;
mod multicast;
mod options;
mod passive;
mod resolve;
#[cfg(test)]
mod tests;

pub(crate) use self::address::{Attachment, Ends};
pub(crate) use self::attributes::Parameters;
pub(crate) use self::channel::{Channel, Readiness};
pub(crate) use self::event::{Datagrams, Detail, Event, EventKind};
pub(crate) use self::host::Host;
pub(crate) use self::id::{Id, Kind, State};
pub(crate) use self::passive::Request;
pub(crate) use self::resolve::any_like;

/// The Q_Key of the UDP and IB port spaces.
const UDP_QKEY: madstack::QKey = madstack::QKey(0x0123_4567);
