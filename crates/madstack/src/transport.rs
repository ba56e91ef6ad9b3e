//! What carries a stack's MADs.
//!
//! [`Stack::open`](crate::Stack::open) uses the [`UmadTransport`], and `mad-sim` has another. Come
//! here only to wrap one of them, or to put a stack on a device that has no umad.

pub use mad_agent::Transmit;
#[doc(hidden)]
pub use mad_port::CloseOnFork;
pub use mad_port::{
    Destination, Driver, Input, IpRoute, Scheduler, Sent, Transport, UmadTransport, list_ports,
};
