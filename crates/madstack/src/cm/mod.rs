//! The handles of the connection manager.

mod active;
mod binding;
mod connection;
mod lookup;
mod passive;
mod qpns;
mod queue;

pub use active::Reply;
pub use binding::Binding;
pub use connection::{Connection, Notifier};
pub use lookup::{IncomingLookup, LookupListener};
pub use passive::{Incoming, Listener};
pub use qpns::MadeUpQpns;
