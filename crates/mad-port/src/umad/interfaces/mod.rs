//! Which network interfaces are a port's, and which of them has each GID. Nothing here does I/O.
//!
//! Root in a container, and any user in a namespace of their own, can give an interface any name
//! and address. So outside the stack's own namespace, an interface counts only if the kernel shows
//! that it rests on the port.

mod ipoib;
mod priority;
mod roce;
#[cfg(test)]
mod tests;

use mad_agent::{Interface, Namespace, Port};

use super::netlink::{Link, Namespaces};
use super::sysfs::Found;

/// An interface, and the namespace that it is in.
type Located<'a> = (Namespace, &'a Link);

/// Gives each port its interfaces, and each RoCE port its GIDs. `known` is an earlier result.
pub(super) fn assign(all: &mut [Found], namespaces: &Namespaces, known: &[&Port]) {
    for found in all {
        if found.port.is_roce() {
            let known = known.iter().find(|known| known.id == found.port.id);
            roce::assign(found, namespaces, known.map_or(&[], |known| &known.gids));
        } else if found.port.has_sa() {
            ipoib::assign(found, namespaces);
        }
    }
}

fn describe((namespace, link): Located<'_>) -> Interface {
    let mut interface = Interface::new(link.index, &link.name, link.mtu);
    (interface.namespace, interface.is_up) = (namespace, link.is_up());
    interface.addresses = link.addresses.iter().map(|&(ip, _)| ip).collect();
    interface.hardware_address.clone_from(&link.hardware_address);
    interface
}

/// The interfaces directly under one: what it was made on, or the links of a bond or a bridge.
fn lowers<'a>(
    namespaces: &'a Namespaces,
    (namespace, link): Located<'a>,
) -> impl Iterator<Item = Located<'a>> {
    let stacked = link.lower.and_then(|lower| lower.place(namespace));
    let stacked = stacked.and_then(|(id, index)| Some((id, namespaces.link(id, index)?)));
    let members = namespaces.links(namespace).iter().filter(|it| it.master == Some(link.index));
    stacked.into_iter().chain(members.map(move |member| (namespace, member)))
}
