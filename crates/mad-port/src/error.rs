//! Why a port cannot do what was asked.

use mad_agent::{PortState, Registration};
use mad_stats::DropReason;
use mad_wire::{Gid, PortId};

use crate::Destination;

/// Why a port cannot be opened, claimed or used. Each message has the cause and the remedy.
///
/// A `port` that is text is the port's label, such as `mlx5_0/1`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error(
        "this host has no RDMA device; load its adapter's driver, \
         or add Soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`"
    )]
    NoDevice,

    #[error("the module ib_umad is not loaded, so no port can be opened; run `modprobe ib_umad`")]
    UmadNotLoaded,

    #[error(
        "no permission to open {path}; run as root, or give this user access to it by a udev rule"
    )]
    Permission { path: String },

    #[error(
        "the kernel's ib_cm holds the CM class on {port}. Either unload it, which takes away \
         {users}, or use --beside-kernel at both ends"
    )]
    KernelHoldsCm { port: String, users: String },

    #[error("another program receives {registration} on {port} already; stop that program")]
    Taken { port: String, registration: Registration },

    #[error("{port} has no SMI: {cause}")]
    NoSmi { port: String, cause: &'static str },

    #[error("port {0} has gone; try again once its device is back")]
    PortGone(PortId),

    #[error("{port} is {state}, not active; check its link, and on InfiniBand the subnet manager")]
    PortDown { port: String, state: PortState },

    #[error("there is no route to {0}; check the address, or add one with `ip route`")]
    NoRoute(Destination),

    #[error(
        "the route to {destination} leaves by {interface}, which belongs to no RDMA port; \
         use an address on the network of one that `madstack ports` lists"
    )]
    NotRdma { destination: Destination, interface: String },

    #[error(
        "{0} does not answer ARP or neighbour discovery; check the address, \
         and that the host is up and on this network"
    )]
    Unreachable(Destination),

    #[error(
        "{port} does not have the GID {gid} any more; connect again from an address that it has"
    )]
    UnknownGid { port: String, gid: Gid },

    #[error("cannot {action}: {cause}")]
    System { action: String, cause: String },
}

impl Error {
    /// The counter for a MAD that was not sent because of this.
    pub const fn drop_reason(&self) -> DropReason {
        match self {
            Self::NoRoute(_) | Self::Unreachable(_) => DropReason::Unreachable,
            Self::UnknownGid { .. } => DropReason::UnknownGid,
            _ => DropReason::SendFailed,
        }
    }
}
