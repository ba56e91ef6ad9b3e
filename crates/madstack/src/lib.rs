//! InfiniBand's connection manager (CM) and management datagrams (MADs), in userspace.
//!
//! Open a [`Stack`], then [listen](Stack::listen) or [connect](Stack::connect). This runs on a
//! simulated fabric; on real ports, [`Stack::open`] takes the place of [`Stack::open_on`].
//!
//! ```
//! use std::net::SocketAddr;
//!
//! use madstack::{Offer, Qpn, Stack};
//!
//! let fabric = mad_sim::Fabric::new(1);
//! let (here, there) = (fabric.add_host("client"), fabric.add_host("server"));
//! let (client, server) = (Stack::open_on(here.transport())?, Stack::open_on(there.transport())?);
//! let address = SocketAddr::from((there.ipv4(), 7471));
//!
//! let listener = server.listen(address)?;
//! let connecting = client.connect(address, Offer::new(Qpn::from_low_bits(17)).private_data("hi"));
//!
//! let incoming = listener.next().wait()?;
//! assert_eq!(incoming.request().remote.private_data.trimmed(), b"hi");
//! let accepting = incoming.accept(Offer::new(Qpn::from_low_bits(34)))?;
//!
//! let reply = connecting.wait()?;
//! // Here a ULP takes its queue pair through INIT, RTR and RTS.
//! assert_eq!(reply.qp_attributes().rtr.dest_qpn.get(), 34);
//! let (ours, theirs) = (reply.establish(&[])?, accepting.wait()?);
//!
//! assert!(ours.disconnect().wait().is_clean());
//! assert!(theirs.closed().wait().is_clean());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Waiting
//!
//! No call waits for the network. One whose result comes later returns a [`Pending`], which works
//! in three ways: block with [`Pending::wait`], `.await` it on any runtime, or add it to a
//! [`Selector`], whose descriptor can be polled.
//!
//! # Dropping
//!
//! Dropping a handle does what the protocol expects, and never waits. Before the process exits,
//! wait for [`Stack::shutdown`], or the last messages may not be sent or repeated.
//!
//! | Dropped | What the peer gets |
//! |---|---|
//! | The [`Pending`] of a connect | REJ "timeout", which takes the request back |
//! | [`Incoming`], [`Reply`], or the [`Pending`] of an accept | REJ "consumer reject" |
//! | [`Listener`] | The same for each request not yet taken, and "invalid service ID" from then on |
//! | [`Connection`] | DREQ, or the DREP that is owed |
//! | [`IncomingLookup`] | SIDR_REP "rejected" |
//!
//! # Other classes
//!
//! A [`Client`] sends SMPs and the requests of any other class, and a [`Server`] answers them.
//! Neither needs the CM class, so both work while the kernel's `ib_cm` is loaded.
//! So does [`Sa`], the client of the subnet administrator.
//!
//! # Stability
//!
//! Every type in these signatures can be named from this crate, so a ULP depends on no other.
//! [`wire`] has the layouts and codes. What these pages show is the API; items that they hide are
//! for madstack's own crates, and may change in any release. Most structs and enums may gain
//! fields and variants, so start from a constructor or from `Default`, and then set fields.
#![forbid(unsafe_code)]

mod backend;
mod cm;
pub mod daemon;
mod dispatch;
mod error;
mod handles;
mod host_events;
mod mad;
mod mailbox;
mod owned_handle;
mod pending;
mod sa;
mod selector;
mod stack;
pub mod transport;
mod waits;

pub use cm::{
    Binding, Connection, Incoming, IncomingLookup, Listener, LookupListener, MadeUpQpns, Notifier,
    Reply,
};
pub use error::{Error, Result, Returned};
pub use mad::{Client, Inbound, Peer, Server, SmMark};
pub use mad_agent::{
    Address, BadRedirect, Body, Capabilities, Failure, GidEntry, GidKind, Grh, Instant, Interface,
    Limits, Path, Patience, Port, PortState, Refused, Registration, Taken,
};
pub use mad_capture::{Capture, Counts as CaptureCounts};
pub use mad_cm::{
    Config as CmConfig, Confirmation, Connect, Ece, End, Error as CmError, Found, Init as QpInit,
    IpEndpoints, Lookup, LookupRequest, Mode, Offer, PathProposal, PrivateData, QpAttributes,
    QpPath, QpType, Rejection, Remote, Request, Route, Rtr as QpRtr, Rts as QpRts, Service,
    Silence, State as CmState, Tables, TimerProfile, Timing,
};
pub use mad_engine::{
    Access, AddressMap, AddressMapError, Cause, Config, Message, PortChoice, RoceDefaults, Target,
};
pub use mad_port::Error as PortError;
#[doc(hidden)]
pub use mad_port::{HostEvent, stand_in_guid};
pub use mad_stats as stats;
pub use mad_wire as wire;
pub use mad_wire::cm::{PortSpace, RejReason};
pub use mad_wire::{Gid, Guid, Lid, PKey, PortId, Psn, QKey, Qpn, ServiceId};
pub use pending::Pending;
#[doc(hidden)]
pub use pending::without_awaiting;
pub use sa::{Held, Sa, Subscription, Table};
pub use selector::Selector;
pub use stack::Stack;

/// The examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/simulator.md")]
    struct Simulator;
    #[doc = include_str!("../../../docs/management.md")]
    struct Management;
}
