//! Why a port cannot do what was asked.

use std::fmt::Display;
use std::net::IpAddr;

use mad_agent::{PortState, Registration};
use mad_stats::DropReason;
use mad_wire::{Gid, Guid, PortId};
use serde::{Deserialize, Serialize};

use crate::Destination;

/// Why a port cannot be opened, claimed or used. Each message has the cause and the remedy.
///
/// A `port` that is text is the port's label, such as `mlx5_0/1`. Any transport may make these, so
/// a variant will gain no fields.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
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
        "the kernel's ib_cm holds the CM class on {port}; use another device, or --beside-kernel at \
         both ends, or give this one to madstack as `madstack claim --help` says. For that ib_cm \
         must be unloaded once, which takes away {users}"
    )]
    KernelHoldsCm { port: String, users: String },

    #[error("another program receives {registration} on {port} already; stop that program")]
    #[serde(skip)]
    Taken { port: String, registration: Registration },

    #[error("{port} has no SMI: {cause}")]
    #[serde(skip)]
    NoSmi {
        port: String,
        #[serde(skip)]
        cause: &'static str,
    },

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

    #[error(
        "{port} has no umad device, so it carries no MADs; iWARP and usNIC ports never do. \
         Use an InfiniBand or RoCE port"
    )]
    NoMads { port: String },

    #[error(
        "{path} does not exist, although sysfs names it; in a container, pass it in, \
         as with `--device /dev/infiniband`"
    )]
    NoDeviceFile { path: String },

    /// Only a daemon of release 0.1.0 gives this. Later ones make up a GUID for such a device.
    #[error(
        "the node GUID of {port} is zero, so peers cannot tell it from others; \
         give it one (a virtual function: `ip link set PF vf N node_guid GUID`, or a MAC address)"
    )]
    ZeroGuid { port: String },

    #[error(
        "{port} and {other} have the same node GUID {guid}, so nobody can tell them apart; \
         remove one, or give it another GUID (Soft-RoCE: another MAC address)"
    )]
    DuplicateGuid { port: String, other: String, guid: Guid },

    #[error(
        "the way to {destination} is by {interface}, which is down; \
         check its link, or run `ip link set {interface} up`"
    )]
    InterfaceDown { destination: Destination, interface: String },

    #[error("{0} is link-local, so it needs its interface; write it as {0}%INTERFACE")]
    NoScope(Destination),

    #[error(
        "the route to {destination} starts at {address}, for which {port} has no GID that reaches \
         it; give the route a `src` that `madstack ports` lists (as RoCE v2, to pass a router)"
    )]
    NoSourceGid { destination: Destination, address: IpAddr, port: String },

    #[error(
        "cannot find the GID of {0}: this host's InfiniBand ports have no IPoIB interface. \
         Connect by GID or LID, give an address map, or run `modprobe ib_ipoib`"
    )]
    NoIpoib(Destination),

    #[error(
        "cannot find the GID of {0}: it is behind an IP router, where IPoIB does not see it. \
         Connect by GID or LID, or give an address map"
    )]
    BeyondIpoib(Destination),

    #[error("{limit} {what} already, which is the limit; try again in a few seconds")]
    #[serde(skip)]
    Overloaded {
        limit: usize,
        #[serde(skip)]
        what: &'static str,
    },

    #[error("cannot {action}: {cause}")]
    System { action: String, cause: String },
}

impl Error {
    pub(crate) fn system(action: impl Display, cause: impl Display) -> Self {
        Self::System { action: action.to_string(), cause: cause.to_string() }
    }

    /// The counter for a MAD that was not sent because of this.
    #[doc(hidden)]
    pub const fn drop_reason(&self) -> DropReason {
        match self {
            Self::NoRoute(_) | Self::Unreachable(_) => DropReason::Unreachable,
            Self::UnknownGid { .. } => DropReason::UnknownGid,
            Self::Overloaded { .. } => DropReason::Overload,
            _ => DropReason::SendFailed,
        }
    }
}
