//! Local ports, and the way that MADs enter and leave a stack.
//!
//! A [`Transport`] carries MADs and never waits. Its [`Scheduler`] has the clock, and does all the
//! waiting. [`UmadTransport`] is the transport of a Linux host, and of a process under ibsim's
//! preload. The `mad-sim` crate implements both traits on a simulated fabric.
//!
//! ```
//! match mad_port::list_ports() {
//!     Ok(ports) => ports.iter().for_each(|port| println!("{port} is {}", port.state)),
//!     Err(cause) => println!("{cause}"),
//! }
//! ```
#![forbid(unsafe_code)]

mod error;
mod fork;
mod host_event;
mod route;
mod scheduler;
mod transport;
mod umad;

pub use error::Error;
pub use route::{Destination, IpRoute};
pub use scheduler::{Driver, Scheduler};
pub use transport::{Input, Sent, Transport};
pub use umad::{UmadTransport, list_ports};

// For madstack's other crates, and no part of the API.
#[doc(hidden)]
pub use self::{
    fork::CloseOnFork,
    host_event::HostEvent,
    route::Flow,
    umad::{Interest, NamespaceSockets, Reactor, kernel_cm_users, stand_in_guid},
};
