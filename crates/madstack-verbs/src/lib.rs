//! Real queue pairs for madstack's connections, through the system's libibverbs.
#![allow(unsafe_code, reason = "this crate crosses the ABI of libibverbs")]

mod context;
mod error;
pub mod sys;
mod transition;

pub use context::Context;
pub use error::{Error, Result};
pub use transition::{Side, Transition, address_vector};
