//! What the kernel knows of each network namespace: interfaces, routes and neighbours.

mod changes;
mod link;
mod namespaces;
mod probe;
mod resources;
mod route;
mod socket;
mod sockets;

pub(super) use self::changes::Change;
#[cfg(test)]
pub(super) use self::link::Lower;
pub(super) use self::link::{Link, ipoib_gid};
pub(super) use self::namespaces::Namespaces;
pub(super) use self::resources::{has_datagram_ids, user_of};
pub(super) use self::route::{Hop, Neighbour, Route};
pub use self::sockets::NamespaceSockets;
