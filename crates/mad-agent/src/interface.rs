//! The network interfaces of a port, as plain data.

use std::net::IpAddr;

use mad_wire::PKey;
use serde::{Deserialize, Serialize};

/// A network namespace, by the kernel's cookie for it, which is never used again before a reboot.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Namespace(pub u64);

impl Namespace {
    /// The one that the stack itself runs in.
    pub const OWN: Self = Self(0);
    /// One that the stack cannot look into.
    pub const UNKNOWN: Self = Self(u64::MAX);

    /// Whether it is [`Self::OWN`].
    pub const fn is_own(&self) -> bool {
        self.0 == Self::OWN.0
    }
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Interface {
    /// Its index, which a rename does not change.
    pub index: u32,
    /// Its present name.
    pub name: String,
    /// Its MTU in bytes.
    pub mtu: u32,
    /// Whether it is switched on and has a carrier.
    pub is_up: bool,
    /// Its IP addresses.
    pub addresses: Vec<IpAddr>,
    /// Its MAC address, or the 20 bytes of an IPoIB interface.
    pub hardware_address: Vec<u8>,
    /// Its partition, if it is an IPoIB interface.
    pub pkey: Option<PKey>,
    /// The values of [`Self::service_level`], by bits 3 and 4 of the ToS. Linux uses no others.
    #[doc(hidden)]
    pub service_levels: [u8; 4],
    /// The namespace in which `index` and `name` hold.
    #[doc(hidden)]
    #[serde(skip)]
    pub namespace: Namespace,
}

impl Default for Interface {
    fn default() -> Self {
        Self::new(0, "", 0)
    }
}

impl Interface {
    /// An interface with these values, which is up and has no address.
    pub fn new(index: u32, name: impl Into<String>, mtu: u32) -> Self {
        Self {
            index,
            name: name.into(),
            mtu,
            is_up: true,
            addresses: Vec::new(),
            hardware_address: Vec::new(),
            pkey: None,
            service_levels: [0; 4],
            namespace: Namespace::OWN,
        }
    }

    /// The service level of a RoCE path with this type of service. It comes from the device's
    /// priority map or the VLAN's egress map, and adapters take the VLAN priority from it.
    pub const fn service_level(&self, tos: u8) -> u8 {
        self.service_levels[(tos >> 3 & 3) as usize]
    }

    /// Whether it is an IPoIB interface in the partition of `pkey`.
    pub fn is_in_partition(&self, pkey: PKey) -> bool {
        self.pkey.is_some_and(|own| own.partition() == pkey.partition())
    }
}
