//! Who gets a MAD: requests go to their agent, and responses to their transaction.
//! Messages that are longer than a MAD travel by RMPP, within stated [`Limits`].
//!
//! The [`Dispatcher`] does no I/O and reads no clock. It takes MADs and the time, and hands back
//! MADs to send, [`Event`]s and its next deadline. This crate also has the plain types that the
//! protocol crates share with the transports: [`Port`], [`Address`], [`Path`] and [`Instant`].
//!
//! ```
//! use mad_agent::{Address, Dispatcher, Event, Instant, Patience};
//! use mad_wire::{Class, ClassPortInfo, Lid, Mad, MadHeader, Method, PortId};
//!
//! let (mut dispatcher, now) = (Dispatcher::new(0), Instant::ZERO);
//! let peer = Address::new(PortId::default(), Lid(12));
//! let get = Mad::new(MadHeader::of(Class::PERFORMANCE, 1, Method::GET, ClassPortInfo::ID));
//! let asked = dispatcher.request(now, peer, get, Patience::default()).unwrap();
//!
//! let mut answer = dispatcher.poll_transmit().unwrap().mad;
//! answer.header.set_method(Method::GET_RESP);
//! dispatcher.handle_mad(now, &peer, &answer);
//! let Some(Event::Response { transaction, .. }) = dispatcher.poll_event() else { panic!() };
//! assert_eq!(transaction, asked);
//! ```
#![forbid(unsafe_code)]

mod address;
mod agents;
pub mod directed;
mod dispatcher;
mod event;
mod failure;
mod interface;
mod limits;
mod path;
mod peer;
mod port;
mod redirect;
mod rmpp;
mod time;
mod timers;
mod transactions;
mod window;

pub use address::{Address, Grh, Transmit};
pub use agents::{AgentId, Registration, Taken};
pub use dispatcher::Dispatcher;
pub use event::{Body, Event};
pub use failure::{Failure, Refused};
pub use interface::Interface;
pub use limits::Limits;
pub use path::Path;
pub use port::{Capabilities, GidEntry, GidKind, Port, PortState};
pub use redirect::BadRedirect;
pub use time::Instant;

pub use transactions::{Patience, TransactionId};

// For madstack's other crates, and no part of the API.
#[doc(hidden)]
pub use self::{interface::Namespace, timers::Timers};
