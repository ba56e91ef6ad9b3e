//! What must hold for the CM, and two ways of trying to break it. Only tests use this crate.
//!
//! [`invariants`] states the rules once. [`search`] tries every order of events between two real
//! CMs, up to a [`Bound`](search::Bound). [`script`] plays any bytes as a longer run among three,
//! for the random test and the fuzzer.
//!
//! ```
//! use mad_cm_check::Setup;
//! use mad_cm_check::search::{Bound, explore};
//!
//! let one_lookup = Bound { lookups: 1, arrivals: 1, steps: 20, ..Bound::default() };
//! let report = explore(Setup::default(), &one_lookup).unwrap();
//! assert!(report.is_closed && report.endings.contains("Found"));
//! ```
#![forbid(unsafe_code)]

pub mod fabric;
pub mod invariants;
mod node;
pub mod script;
pub mod search;
mod setup;
mod story;

pub use setup::{Flaw, Setup};
pub use story::{Failure, describe};
