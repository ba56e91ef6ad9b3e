//! The interfaces of a RoCE port's GIDs.
//!
//! sysfs gives only the name of each GID's interface, and many containers have an `eth0`. So the
//! interface must also have the address.

use mad_agent::{GidEntry, Namespace, Port};
use mad_wire::{Gid, Guid};

use super::{Located, describe, lowers, priority};
use crate::umad::netlink::{Link, Namespaces};
use crate::umad::sysfs::Found;

/// The most interfaces under one that are looked at. Linux stacks them at most 8 deep.
const MAX_LOWERS: usize = 64;

pub(super) fn assign(found: &mut Found, namespaces: &Namespaces, known: &[GidEntry]) {
    let links: Vec<_> = namespaces.all_links().collect();
    let mut open = std::mem::take(&mut found.unassigned_gids);
    // Two namespaces can have one address on interfaces of one name. Whoever had an entry keeps it.
    open.retain(|(entry, name)| {
        let is_same = |it: &&GidEntry| (it.index, it.gid) == (entry.index, entry.gid);
        let earlier = known.iter().find(is_same);
        let earlier = earlier
            .and_then(|it| Some((it.namespace, namespaces.link(it.namespace, it.interface)?)));
        let holder = earlier.filter(|(_, link)| matches(link, entry, name));
        holder.map(|holder| add(&mut found.port, namespaces, *entry, holder)).is_none()
    });
    // The stack's own namespace goes first, since the others' interfaces rest on its.
    for is_own in [true, false] {
        let all_open = open.clone();
        open.retain(|(entry, name)| {
            let is_twin = |it: &GidEntry| (it.gid, it.kind) == (entry.gid, entry.kind);
            let twins = all_open.iter().filter(|(it, of)| is_twin(it) && of == name).count();
            let holder = links.iter().copied().find(|&located @ (namespace, link)| {
                let is_its =
                    |it: &GidEntry| (it.namespace, it.interface) == (namespace, link.index);
                namespace.is_own() == is_own
                    && matches(link, entry, name)
                    && !found.port.gids.iter().any(|it| is_twin(it) && is_its(it))
                    && (is_own || (twins == 1 && rests_on_port(found, namespaces, located)))
            });
            holder.map(|holder| add(&mut found.port, namespaces, *entry, holder)).is_none()
        });
    }
    found.port.gids.sort_by_key(|entry| entry.index);
    found.port.interfaces.sort_by_key(|interface| (interface.namespace, interface.index));
    found.unassigned_gids = open;
}

fn matches(link: &Link, entry: &GidEntry, name: &str) -> bool {
    link.name == name
        && (link.has_address(entry.gid.to_ip()) || default_gid(link) == Some(entry.gid))
}

/// The link-local GID that a port has even while its interface has no address.
fn default_gid(link: &Link) -> Option<Gid> {
    let [a, b, c, d, e, f] = link.hardware_address[..] else { return None };
    let eui64 = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    Some(Gid::new(Gid::DEFAULT_PREFIX, Guid(eui64)))
}

fn add(port: &mut Port, namespaces: &Namespaces, mut entry: GidEntry, holder: Located<'_>) {
    (entry.namespace, entry.interface) = (holder.0, holder.1.index);
    if port.interface_of(&entry).is_none() {
        let mut interface = describe(holder);
        interface.service_levels = priority::service_levels(namespaces, holder);
        port.interfaces.push(interface);
    }
    port.gids.push(entry);
}

/// Whether `top` is the port's own hardware, or is stacked on one of the host's interfaces of it.
fn rests_on_port(found: &Found, namespaces: &Namespaces, top: Located<'_>) -> bool {
    let is_ports = |(namespace, link): Located<'_>| {
        let mut own = found.port.interfaces_in(Namespace::OWN);
        (namespace.is_own() && own.any(|interface| interface.index == link.index))
            || (link.parent_device.is_some() && link.parent_device == found.parent_device)
    };
    let mut stack = vec![top];
    for _ in 0..MAX_LOWERS {
        match stack.pop() {
            Some(located) if is_ports(located) => return true,
            Some(located) => stack.extend(lowers(namespaces, located)),
            None => break,
        }
    }
    false
}
