//! One host's MAD stack: the dispatcher, the CM and the finding of paths, on one transport.
//!
//! This crate is internal to madstack, and programs link `madstack` instead. Only the types that
//! `madstack` re-exports, which are those documented here, are stable API.
//!
//! An `Engine` has no thread and never waits. Its caller names each piece of work by a `Handle`,
//! and whatever comes of it is a `Notice` for that handle. The CM's work comes as a `Request` of the
//! daemon's `protocol`, whether the engine is the program's own or the daemon's.
//!
//! ```
//! use mad_engine::{AddressMap, Target};
//! use mad_wire::{Lid, ServiceId};
//!
//! let map = AddressMap::parse("10.0.0.7  fe80::2:c903:0:7")?;
//! assert_eq!(map.gid("10.0.0.7".parse()?), Some("fe80::2:c903:0:7".parse()?));
//! assert!(Target::lid(Lid(12), ServiceId(0x42)).to_string().ends_with("at LID 12"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod address_map;
mod cause;
mod config;
mod decision;
mod engine;
mod ingress;
mod key;
mod message;
mod notice;
mod port_choice;
#[doc(hidden)]
pub mod protocol;
mod report;
mod roce_defaults;
mod sa;
mod target;
mod terms;

pub use address_map::{AddressMap, AddressMapError};
pub use cause::Cause;
pub use config::{Access, Config};
pub use message::Message;
pub use port_choice::PortChoice;
pub use roce_defaults::RoceDefaults;
pub use target::Target;

// `madstack::daemon` re-exports these.
pub use report::{Entry, Failure, Party, PortStatus, Status};

// For the library and the daemon, and no part of the API.
#[doc(hidden)]
pub use self::{
    decision::Decision,
    engine::{Caller, Engine, SavedExchange},
    key::{Handle, Key, SessionId},
    notice::{Notice, Phase},
    port_choice::Need,
    sa::holding::{GroupQuery, Holding, Standing, Upkeep},
    terms::{Arrival, Terms},
};
