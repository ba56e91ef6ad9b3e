//! A simulated fabric with a virtual clock, on which a run depends on its seed alone.
//!
//! A [`Fabric`] has [`Host`]s. Each hands out [`SimTransport`]s, which stand where umad does under
//! a stack: `madstack::Stack::open_on(host.transport())`. There are no driver threads. Whoever
//! blocks moves the whole fabric on, and the clock jumps to the next deadline. [`Faults`] lose,
//! repeat, delay and reorder MADs, and a trace of [`Packet`]s shows what became of each.
//!
//! [`Fabric::add_host`] adds a RoCE host. [`Fabric::from_topology`] makes an InfiniBand subnet of
//! a [`topology`], with an SMA and a PMA on each node, and on request a subnet manager and an SA.
//! The other types in these signatures are in `madstack` and `madstack::wire`.
//!
//! ```
//! use mad_sim::{Fabric, Fate};
//! use mad_wire::cm::{CmMessage, Dreq};
//!
//! let fabric = Fabric::new(7);
//! let (client, server) = (fabric.add_host("client"), fabric.add_host("server"));
//! fabric.record();
//! fabric.inject(&client, &server, Dreq::new().to_mad());
//! fabric.settle();
//!
//! // No stack is open on the server.
//! assert_eq!(fabric.take_trace()[0].fate, Fate::Unclaimed);
//! ```
#![forbid(unsafe_code)]

mod agenda;
mod awaiting;
mod fabric;
mod faults;
mod host;
mod infiniband;
mod ip;
mod machine;
mod scheduler;
mod tasks;
mod trace;
mod transport;
mod umad;
mod wire;
mod world;

pub use fabric::Fabric;
pub use faults::Faults;
pub use host::Host;
pub use mad_topology as topology;
pub use tasks::JoinHandle;
pub use trace::{Fate, Packet};
pub use transport::SimTransport;
