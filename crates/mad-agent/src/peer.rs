//! Telling peers apart.

use mad_wire::{Gid, Lid};

use crate::Address;

/// The part of an [`Address`] that is the same in all of a peer's MADs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Peer {
    Local(Lid),
    Global(Gid),
}

impl Peer {
    pub(crate) fn at(address: &Address) -> Self {
        address.grh.map_or(Self::Local(address.lid), |grh| Self::Global(grh.remote))
    }

    /// Linux matches a response by GRH bytes that hold no GID in an IPv4 packet, so it never
    /// finds the request.
    pub(crate) fn is_ipv4(self) -> bool {
        matches!(self, Self::Global(gid) if gid.to_ip().is_ipv4())
    }
}
