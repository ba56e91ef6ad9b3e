//! The way from a local port to a peer.

use mad_wire::{Gid, Lid, Mtu, PKey, PortId, Rate, TimeoutExp};
use serde::{Deserialize, Serialize};

use crate::{Address, GidEntry, Grh, Port};

/// What two queue pairs need to reach each other. On InfiniBand the subnet administrator gives
/// it, and on RoCE it follows from the IP route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Path {
    /// The local port.
    pub port: PortId,
    /// Our GID.
    pub local_gid: GidEntry,
    /// The peer's GID.
    pub remote_gid: Gid,
    /// Our LID. Zero on RoCE.
    pub local_lid: Lid,
    /// The LID of the peer, or of the router that leads to it. Zero on RoCE.
    pub remote_lid: Lid,
    /// The partition.
    pub pkey: PKey,
    /// The service level.
    pub sl: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit. On InfiniBand, packets have a GRH exactly when it is above zero.
    pub hop_limit: u8,
    /// The largest payload.
    pub mtu: Mtu,
    /// The static rate.
    pub rate: Rate,
    /// The longest that a packet may take one way.
    pub packet_lifetime: TimeoutExp,
}

impl Path {
    /// A path with no LIDs, and otherwise what Linux assumes on Ethernet with an MTU of 1500.
    pub const fn new(port: PortId, local_gid: GidEntry, remote_gid: Gid) -> Self {
        Self {
            port,
            local_gid,
            remote_gid,
            local_lid: Lid(0),
            remote_lid: Lid(0),
            pkey: PKey::DEFAULT,
            sl: 0,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 0,
            mtu: Mtu::BYTES_1024,
            rate: Rate::PORT_CURRENT,
            packet_lifetime: TimeoutExp::saturating(16),
        }
    }

    /// The address of packets on this path. `None` if `port` is not in the path's partition.
    pub fn address(&self, port: &Port) -> Option<Address> {
        let &Self { hop_limit, traffic_class, flow_label, .. } = self;
        let (local, remote) = (self.local_gid, self.remote_gid);
        Some(Address {
            qpn: None,
            port: self.port,
            lid: self.remote_lid,
            sl: self.sl,
            path_bits: port.path_bits(self.local_lid),
            pkey_index: port.pkey_index(self.pkey)?,
            grh: (port.is_roce() || hop_limit > 0).then_some(Grh {
                local,
                remote,
                hop_limit,
                traffic_class,
                flow_label,
            }),
        })
    }
}
