//! Changes of the host that rdma_cm tells programs of.

use std::net::IpAddr;

use mad_wire::PortId;
use serde::{Deserialize, Serialize};

/// A change that may leave a program's queue pairs with addresses that no longer hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum HostEvent {
    /// A port's device has gone.
    PortRemoved(PortId),
    /// The bond with this index has another active link, and now this hardware address.
    Failover { interface: u32, hardware_address: Vec<u8> },
    /// The neighbour with this address on the interface has another hardware address than before.
    NeighbourChanged { interface: u32, ip: IpAddr },
}
