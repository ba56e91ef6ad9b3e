//! Network interfaces.

use mad_agent::Interface;
use mad_wire::{Gid, PKey};
use umad_sys::sysfs::read;

use super::{Found, Sysfs, read_number, sorted_list};

const INTERFACES: &str = "sys/class/net";

/// A network interface of a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::umad) struct Link {
    pub(in crate::umad) interface: Interface,
    /// Whether it is switched on and has a carrier.
    pub(in crate::umad) is_up: bool,
    /// Whether a next hop must answer before anything can be sent to it.
    pub(in crate::umad) has_neighbours: bool,
    /// Our own GID and the partition, if it is an IPoIB interface.
    pub(in crate::umad) ipoib: Option<(Gid, PKey)>,
}

/// The GID in an IPoIB hardware address, where it follows the flags and a QPN (RFC 4391, 9.1.1).
pub(in crate::umad) fn ipoib_gid(address: &[u8]) -> Option<Gid> {
    address.get(4..)?.try_into().ok().map(Gid)
}

impl Sysfs {
    pub(super) fn link(&self, name: &str) -> Option<Link> {
        let folder = self.root.join(INTERFACES).join(name);
        let number = |name| read_number::<u32>(folder.join(name));
        let gid = |name| {
            let text = read(folder.join(name)).ok()?;
            let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
            ipoib_gid(&bytes.collect::<Option<Vec<_>>>()?)
        };
        let ipoib = gid("address").and_then(|own| {
            // The broadcast group's GID holds the P_Key (RFC 4391, 4).
            let [_, _, _, _, high, low, ..] = gid("broadcast")?.0;
            Some((own, PKey(u16::from_be_bytes([high, low]))))
        });
        Some(Link {
            interface: Interface::new(number("ifindex")?, name, number("mtu")?),
            // The attribute cannot be read while the interface is switched off.
            is_up: number("carrier") == Some(1),
            has_neighbours: number("flags")? & libc::IFF_NOARP as u32 == 0,
            ipoib,
        })
    }

    pub(super) fn add_ipoib_links(&self, all: &mut [Found]) {
        if !all.iter().any(|found| found.port.has_sa()) {
            return;
        }
        let folder = self.root.join(INTERFACES);
        let is_ipoib = |name: &&String| {
            read_number(folder.join(name).join("type")) == Some(libc::ARPHRD_INFINIBAND)
        };
        let names = sorted_list(&folder).unwrap_or_default();
        for link in names.iter().filter(is_ipoib).filter_map(|name| self.link(name)) {
            if let Some(found) = all.iter_mut().find(|found| found.ipoib_entry(&link).is_some()) {
                found.add_link(link);
            }
        }
    }
}

impl Found {
    /// Returns the interface's index.
    pub(super) fn add_link(&mut self, link: Link) -> u32 {
        let index = link.interface.index;
        self.port.interfaces.push(link.interface.clone());
        self.links.push(link);
        index
    }

    pub(in crate::umad) fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.interface.index == index)
    }

    /// The port's GID that an IPoIB interface uses. The interface may not know the prefix yet.
    pub(in crate::umad) fn ipoib_entry(&self, link: &Link) -> Option<mad_agent::GidEntry> {
        let (own, _) = link.ipoib.filter(|_| self.port.has_sa())?;
        self.port.gids.iter().find(|entry| entry.gid.guid() == own.guid()).copied()
    }
}
