//! The InfiniBand connection manager (CM) as a state machine.
//!
//! [`Cm`] does no I/O and reads no clock. It takes calls, MADs and the time, and hands back MADs
//! to send, [`Event`]s and its next deadline. It knows nothing of verbs either: a connection
//! yields plain [`QpAttributes`].
//!
//! ```text
//! requester (active)                   listener (passive)
//! connect()       ------- REQ ------>  Requested
//! Replied         <------ REP -------  accept()
//! establish()     ------- RTU ------>  Established
//! disconnect()    ------- DREQ ----->  Closed
//! Closed          <------ DREP ------  disconnect()
//! Released            (timewait)       Released
//! ```
//!
//! One CM can connect to itself, if we carry its MADs back to it:
//!
//! ```
//! use mad_agent::{Capabilities, GidEntry, Instant, Path, Port};
//! use mad_cm::{Cm, Config, Connect, EventKind, Offer, Route, Serves, Service};
//! use mad_wire::{PKey, Qpn, ServiceId};
//!
//! let mut port = Port::default();
//! port.capabilities = Capabilities::ROCE;
//! port.pkeys.push(PKey::DEFAULT);
//! let path = Path::new(port.id, GidEntry::default(), GidEntry::default().gid);
//!
//! let (mut cm, now) = (Cm::new(Config::default(), 1), Instant::ZERO);
//! cm.set_port(port);
//! let service = Service::Id(ServiceId(42));
//! cm.listen(service, Serves::Connections, 16)?;
//! let request = Connect::new(Offer::new(Qpn::from_low_bits(0x11)));
//! let active = cm.connect(now, service, &Route::new(path), &request)?;
//!
//! while let Some(transmit) = cm.poll_transmit() {
//!     cm.handle_mad(now, &transmit.to, &transmit.mad);
//!     while let Some(event) = cm.poll_event() {
//!         match event.kind {
//!             EventKind::Requested(_) => cm.accept(now, event.id, &Offer::new(Qpn::from_low_bits(0x22)))?,
//!             EventKind::Replied(_) => cm.establish(now, event.id, &[])?,
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(cm.qp_attributes(active)?.rtr.dest_qpn.get(), 0x22);
//! # Ok::<(), mad_cm::Error>(())
//! ```
#![forbid(unsafe_code)]

mod cm;
mod config;
mod connection;
mod connections;
mod end;
mod error;
mod event;
mod exchange;
mod expiry;
mod ingress;
mod listeners;
mod memory;
mod outbox;
mod params;
mod private_data;
mod qp;
mod saved;
mod scoped;
mod service;
mod source_ports;
mod state_hash;
mod wire_path;

pub use cm::{Cm, Tables};
pub use config::{Config, Mode, TimerProfile};
pub use connection::State;
pub use end::{End, Rejection, Silence};
pub use error::Error;
pub use event::{
    Confirmation, Event, EventKind, Found, LookupRequest, PathProposal, Remote, Request,
};
pub use listeners::{ListenerId, Serves};
pub use params::{Connect, Ece, Lookup, Offer, QpType, Route, Timing};
pub use private_data::PrivateData;
pub use qp::{Init, QpAttributes, QpPath, Rtr, Rts};
pub use service::{IpEndpoints, Service};

// For madstack's other crates, and no part of the API.
#[doc(hidden)]
pub use self::{
    connection::Summary, exchange::lookup::SavedLookup, ingress::Ingress, memory::SavedAnswer,
    private_data::check_private_data, saved::Saved, scoped::Scoped,
};
