//! Local ports, and the way that MADs enter and leave a stack.
//!
//! A [`Transport`] carries MADs and never waits. Its [`Scheduler`] has the clock, and does all the
//! waiting. The `mad-sim` crate implements both on a simulated fabric.
#![forbid(unsafe_code)]

mod error;
mod route;
mod scheduler;
mod transport;

pub use error::Error;
pub use route::{Destination, IpRoute};
pub use scheduler::{Driver, Scheduler};
pub use transport::{Input, Sent, Transport};
