//! The IPoIB interfaces of an InfiniBand port.

use mad_agent::Port;
use mad_wire::PKey;

use super::{Located, describe, lowers};
use crate::umad::netlink::{Namespaces, ipoib_gid};
use crate::umad::sysfs::Found;

pub(super) fn assign(found: &mut Found, namespaces: &Namespaces) {
    let (mut has_own, mut is_any_on) = (false, false);
    for located @ (namespace, link) in namespaces.all_links() {
        if let Some(pkey) = partition(&found.port, namespaces, located) {
            has_own |= namespace.is_own();
            is_any_on |= link.has_flags(libc::IFF_UP);
            let mut interface = describe(located);
            interface.pkey = Some(pkey);
            found.port.interfaces.push(interface);
        }
    }
    // The driver makes an interface for every port. If we have none, another namespace has it.
    found.port.uses_ipoib = is_any_on || (found.is_ipoib_loaded && !has_own);
}

/// The partition of an interface, if it is one of `port`.
fn partition(port: &Port, namespaces: &Namespaces, located: Located<'_>) -> Option<PKey> {
    let (namespace, link) = located;
    // An interface may not know the subnet's prefix yet.
    let is_ports = |address: &[u8]| {
        ipoib_gid(address).is_some_and(|gid| port.gids.iter().any(|it| it.gid.guid() == gid.guid()))
    };
    if !is_ports(&link.hardware_address) {
        return None;
    } else if namespace.is_own() {
        // The broadcast group's GID holds the P_Key (RFC 4391, 4).
        let [_, _, _, _, high, low, ..] = ipoib_gid(&link.broadcast_address)?.0;
        return Some(PKey(u16::from_be_bytes([high, low])));
    }
    // A bond has the address of its active link.
    let mut candidates = [located].into_iter().chain(lowers(namespaces, located));
    candidates.find_map(|(_, link)| {
        let address = link.permanent_address.as_ref().unwrap_or(&link.hardware_address);
        link.pkey.filter(|_| is_ports(address))
    })
}
