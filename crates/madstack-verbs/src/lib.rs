//! Real queue pairs for madstack's connections, through the system's libibverbs.
//!
//! Open a [`Device`], make a [`QueuePair`], give it [`Buffer`]s to receive into, and
//! [connect](QueuePair::connect), [accept](QueuePair::accept) or [look up](QueuePair::lookup).
//!
//! On a real host the stack comes from `Stack::open`. A simulated one has paths but no queue pairs,
//! so there this gets as far as the device.
//!
//! ```
//! use std::net::SocketAddr;
//! use std::time::Duration;
//!
//! use madstack::Stack;
//! use madstack_verbs::{Buffer, Depth, Device, Error, QueuePair};
//!
//! fn greet(stack: &Stack, server: SocketAddr) -> Result<(), Error> {
//!     let device = Device::toward(stack, server).wait()?;
//!     let mut qp = QueuePair::rc(&device, Depth::new(1, 1))?;
//!     qp.receive(1, Buffer::new(&device, 4096)?)?;
//!     let connection = qp.connect(server, qp.offer()).wait()?;
//!
//!     qp.send(2, Buffer::copy_of(&device, b"hello")?)?;
//!     while let Some(completion) = qp.wait(Duration::from_secs(1))? {
//!         println!("{completion}");
//!     }
//!     connection.disconnect().wait();
//!     Ok(())
//! }
//!
//! let host = mad_sim::Fabric::new(1).add_host("host");
//! let outcome = greet(&Stack::open_on(host.transport())?, (host.ipv4(), 7471).into());
//! assert!(matches!(outcome, Err(Error::NoDevice(_))));
//! # assert!(outcome.unwrap_err().to_string().contains("the simulator"));
//! # Ok::<(), Error>(())
//! ```
//!
//! # Memory
//!
//! Rust never sees memory that the adapter may write. A [`Buffer`] moves into the queue pair and
//! comes back in its [`Completion`]. A [`Region`], which peers read or write by RDMA, is copied
//! into and out of.
//!
//! # With queue pairs of your own
//!
//! For shared queues, scatter and gather, atomics, UC or XRC, make the queue pair with another binding.
//! The crate `madstack-sideway` connects those of sideway. For any other, implement [`Modify`] and
//! use a [`Connector`], or take each step's attributes from [`Transition`]:
//!
//! ```
//! # use madstack::{Offer, Qpn, Stack};
//! use madstack_verbs::{Side, Transition, sys};
//! # let fabric = mad_sim::Fabric::new(1);
//! # let (here, there) = (fabric.add_host("client"), fabric.add_host("server"));
//! # let (client, server) = (Stack::open_on(here.transport())?, Stack::open_on(there.transport())?);
//! # let address = std::net::SocketAddr::from((there.ipv4(), 7471));
//! # let listener = server.listen(address)?;
//! # let _connecting = client.connect(address, Offer::new(Qpn::from_low_bits(17)));
//!
//! let incoming = listener.next().wait()?;
//! let agreed = incoming.qp_attributes(&Offer::new(Qpn::from_low_bits(34)));
//! let [_init, rtr, _rts] = Transition::connecting(&agreed, Side::Listener);
//! assert_eq!((rtr.attr.qp_state, rtr.attr.dest_qp_num), (sys::IBV_QPS_RTR, 17));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Why the binding is our own
//!
//! A connection manager needs some forty calls of an ABI that does not change. sideway, a well-kept
//! binding, needs cmake and libclang and builds rdma-core first. Ours needs only the system's
//! libibverbs, and a test has the C compiler check its layouts and constants against the header.
#![allow(unsafe_code, reason = "this crate crosses the ABI of libibverbs")]

mod completion;
mod connected;
mod connection;
mod connector;
mod context;
mod datagram;
mod device;
mod error;
mod events;
mod memory;
mod queue_pair;
mod queues;
pub mod sys;
mod transition;

pub use completion::{Completion, Status, Work};
pub use connected::Rc;
pub use connection::Connection;
pub use connector::{Connector, Modify};
pub use context::Context;
#[doc(hidden)]
pub use context::guid_of;
pub use datagram::{Destination, Ud};
pub use device::Device;
pub use error::{Error, Result};
pub use memory::{Buffer, Region, RemoteAccess, RemoteMemory};
pub use queue_pair::{Depth, QueuePair};
pub use transition::{Side, Transition, address_vector};

/// The examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/ulps.md")]
struct Manual;
