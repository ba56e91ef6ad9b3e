//! One host's MAD stack: the dispatcher, the CM and the finding of paths, on one transport.
//!
//! An [`Engine`] has no thread and never waits. Each piece of work that it is given gets a
//! [`Key`], and whatever comes of it is a [`Notice`] under that key. The `madstack` library turns
//! keys into handles, and is what a program should link.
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
mod cause_format;
mod choice;
mod config;
mod decision;
mod engine;
mod holding;
mod notice;
mod path_cache;
mod reports;
mod target;

pub use address_map::{AddressMap, BadAddressMap};
pub use cause::Cause;
pub use choice::{Need, PortChoice};
pub use config::{Access, Config};
pub use decision::Decision;
pub use engine::{Engine, SavedExchange};
pub use holding::{Holding, Standing, Upkeep};
pub use notice::{Arrival, Key, Message, Notice, Terms};
pub use target::Target;
