//! A local port, as plain data.

use std::fmt;

use mad_wire::{Gid, Lid, PKey, PortId};
use serde::{Deserialize, Serialize};

use crate::{Interface, Namespace};

/// A snapshot of a local port.
///
/// Ask it what it can do, never what its link layer is: some virtual functions are InfiniBand
/// and still have no QP0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// What identifies the port.
    pub id: PortId,
    /// The device's present name, such as `mlx5_0`.
    pub device: String,
    /// What it can do.
    pub capabilities: Capabilities,
    /// How far it has come up.
    pub state: PortState,
    /// Its first LID, or zero.
    pub lid: Lid,
    /// It has 2 to the power of this many LIDs.
    pub lmc: u8,
    /// The LID of the subnet manager, or zero.
    pub sm_lid: Lid,
    /// The service level that reaches the subnet manager.
    pub sm_sl: u8,
    /// The entries of its GID table that are in use.
    pub gids: Vec<GidEntry>,
    /// Its P_Key table.
    pub pkeys: Vec<PKey>,
    /// The network interfaces that its GIDs belong to, or on InfiniBand its IPoIB interfaces.
    pub interfaces: Vec<Interface>,
    /// Whether the kernel's `ib_cm` holds its CM class.
    #[serde(default)]
    pub has_kernel_cm: bool,
    /// On RoCE, the type of service of a path for which the program sets none.
    #[serde(default)]
    pub default_tos: u8,
    /// On RoCE, the version that was chosen for it. Without one, RoCE v2 goes first.
    #[serde(default)]
    pub default_gid_kind: Option<GidKind>,
    /// Whether IPoIB may be running on it, perhaps in a namespace that we cannot look into.
    #[doc(hidden)]
    #[serde(skip)]
    pub uses_ipoib: bool,
}

impl Port {
    /// Whether it has QP0, for subnet management.
    pub fn has_smi(&self) -> bool {
        self.capabilities.has_smi
    }

    /// Whether it is RDMA over Ethernet, whose GIDs are IP addresses.
    pub fn is_roce(&self) -> bool {
        self.capabilities.is_roce
    }

    /// Whether it has QP1, which the connection manager needs.
    pub fn has_cm(&self) -> bool {
        self.capabilities.has_cm
    }

    /// Whether its fabric has a subnet administrator to ask for paths.
    pub fn has_sa(&self) -> bool {
        self.capabilities.has_sa
    }

    /// Whether it is an InfiniBand port on which every packet needs a global route header (GRH).
    /// A virtual function that shares its LID is one. This is known once the port is open.
    pub fn requires_grh(&self) -> bool {
        self.capabilities.requires_grh
    }

    /// The place of `pkey`'s partition in the table. A full member's entry goes first.
    pub fn pkey_index(&self, pkey: PKey) -> Option<u16> {
        let same = |(_, entry): &(u16, &PKey)| entry.partition() == pkey.partition();
        let entries = (0..=u16::MAX).zip(&self.pkeys).filter(same);
        let (index, _) = entries.min_by_key(|(_, entry)| !entry.is_full_member())?;
        // Partition 0 marks an empty slot.
        (pkey.partition() != 0).then_some(index)
    }

    /// The bits that pick `lid` among the port's LIDs.
    pub fn path_bits(&self, lid: Lid) -> u8 {
        (lid.0 & ((1 << self.lmc.min(7)) - 1)) as u8
    }

    /// The entry for `gid`. Where there are several, that of [`Self::roce_version`] goes first.
    pub fn find_gid(&self, gid: Gid) -> Option<GidEntry> {
        let entries = self.gids.iter().filter(|entry| entry.gid == gid);
        entries.min_by_key(|entry| entry.kind != self.roce_version()).copied()
    }

    /// Like [`Self::find_gid`], for the GIDs that a namespace can use.
    #[doc(hidden)]
    pub fn find_gid_in(&self, namespace: Namespace, gid: Gid) -> Option<GidEntry> {
        let entries = self.gids.iter().filter(|it| it.gid == gid && self.shows(namespace, it));
        entries.min_by_key(|entry| entry.kind != self.roce_version()).copied()
    }

    fn shows(&self, namespace: Namespace, entry: &GidEntry) -> bool {
        !self.is_roce() || entry.namespace == namespace
    }

    /// The RoCE version of a path, where the port has both and no router is on the way.
    pub fn roce_version(&self) -> GidKind {
        self.default_gid_kind.unwrap_or(GidKind::RoceV2)
    }

    /// Where `entry` is in the table now: its index can change as addresses come and go.
    pub fn locate(&self, entry: &GidEntry) -> Option<GidEntry> {
        self.gids.iter().find(|now| GidEntry { index: entry.index, ..**now } == *entry).copied()
    }

    /// The interface with this index.
    pub fn interface(&self, index: u32) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.index == index)
    }

    /// Its interfaces in one namespace. Only inside the daemon does a port have those of several.
    #[doc(hidden)]
    pub fn interfaces_in(&self, namespace: Namespace) -> impl Iterator<Item = &Interface> {
        self.interfaces.iter().filter(move |interface| interface.namespace == namespace)
    }

    /// The interface of a RoCE GID.
    #[doc(hidden)]
    pub fn interface_of(&self, entry: &GidEntry) -> Option<&Interface> {
        self.interfaces_in(entry.namespace).find(|interface| interface.index == entry.interface)
    }

    /// The port with the addresses and interfaces of one namespace alone.
    #[doc(hidden)]
    #[must_use]
    pub fn seen_from(&self, namespace: Namespace) -> Self {
        let mut port = self.clone();
        port.gids.retain(|entry| self.shows(namespace, entry));
        port.interfaces.retain(|interface| interface.namespace == namespace);
        port
    }
}

/// The port's label, such as `mlx5_0/1`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.device.escape_debug(), self.id.number)
    }
}

/// What a port can do. See the methods of [`Port`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// [`Port::has_smi`].
    pub has_smi: bool,
    /// [`Port::is_roce`].
    pub is_roce: bool,
    /// [`Port::has_cm`].
    pub has_cm: bool,
    /// [`Port::has_sa`].
    pub has_sa: bool,
    /// [`Port::requires_grh`].
    #[serde(default)]
    pub requires_grh: bool,
}

impl Capabilities {
    /// Those of an InfiniBand adapter's physical port.
    pub const INFINIBAND: Self =
        Self { has_smi: true, is_roce: false, has_cm: true, has_sa: true, requires_grh: false };
    /// Those of a RoCE port.
    pub const ROCE: Self =
        Self { has_smi: false, is_roce: true, has_cm: true, has_sa: false, requires_grh: false };
}

/// How far a port has come up.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub enum PortState {
    /// There is no link.
    #[default]
    Down,
    /// The link is up, and carries only subnet management.
    Init,
    /// The subnet manager has configured it.
    Armed,
    /// It carries all traffic.
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Init => "init",
            Self::Armed => "armed",
            Self::Active => "active",
        })
    }
}

/// One of a port's GIDs. On RoCE, one address can have an entry for each version and interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GidEntry {
    /// Its place in the table. umad can name only the first 256.
    pub index: u8,
    /// The GID.
    pub gid: Gid,
    /// The packets that it sends.
    pub kind: GidKind,
    /// The index of its network interface, which may be a VLAN. Zero if it has none.
    pub interface: u32,
    /// The namespace of that interface.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Namespace::is_own")]
    pub namespace: Namespace,
}

impl GidEntry {
    /// An entry with these values.
    pub const fn new(index: u8, gid: Gid, kind: GidKind, interface: u32) -> Self {
        Self { index, gid, kind, interface, namespace: Namespace::OWN }
    }
}

/// The packets that a GID sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GidKind {
    /// Native InfiniBand.
    #[default]
    InfiniBand,
    /// InfiniBand packets in Ethernet frames.
    RoceV1,
    /// InfiniBand packets in UDP.
    RoceV2,
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pkey_matches_on_15_bits_and_prefers_full_membership() {
        let pkeys = [0x7fff, 0x0001, 0, 0x8001].map(PKey).to_vec();
        let port = Port { pkeys, ..Port::default() };
        let found = [0xffff, 0x0001, 0x8002, 0x8000].map(|pkey| port.pkey_index(PKey(pkey)));
        assert_eq!(found, [Some(0), Some(3), None, None]);
    }
}
