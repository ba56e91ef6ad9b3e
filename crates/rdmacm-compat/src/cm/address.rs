//! An ID's addresses, and binding it to one.

use std::net::{IpAddr, SocketAddr};

use madstack::daemon::PortStatus;
use madstack::{
    Address, Binding, Cause, CmError, Error, Gid, GidEntry, Interface, PKey, Path, Port, PortId,
    Service,
};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_nametoindex;

use super::State;
use super::host::stands_for_any;
use super::id::Step;
use crate::errors::{Errno, Result, errno_of, require, unserved};

/// What is known of both ends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ends {
    pub(crate) local: Option<SocketAddr>,
    pub(crate) remote: Option<SocketAddr>,
    pub(crate) attachment: Option<Attachment>,
    pub(crate) remote_gid: Gid,
    pub(crate) path: Option<Path>,
    /// The subnet administrator has given no path, so `path` only names the port.
    pub(super) lacks_path: bool,
}

/// The local port that an ID is tied to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attachment {
    pub(crate) port: PortId,
    pub(crate) gid: GidEntry,
    pub(crate) pkey: PKey,
}

impl Ends {
    pub(super) fn follow(&mut self, path: Path) {
        self.attachment =
            Some(Attachment { port: path.port, gid: path.local_gid, pkey: path.pkey });
        (self.remote_gid, self.path, self.lacks_path) = (path.remote_gid, Some(path), false);
    }

    /// The interface that has the local address.
    pub(super) fn interface<'a>(&self, ports: &'a [PortStatus]) -> Option<&'a Interface> {
        let (attachment, ip) = (self.attachment?, self.local?.ip().to_canonical());
        let port = &ports.iter().find(|status| status.port.id == attachment.port)?.port;
        let has_address = || port.interfaces.iter().find(|it| it.addresses.contains(&ip));
        port.interface(attachment.gid.interface).or_else(has_address)
    }

    /// The ends of a lookup, which has no path.
    pub(super) fn face(&mut self, peer: &Address, ports: &[Port]) {
        let port = ports.iter().find(|port| port.id == peer.port);
        let pkey = port.and_then(|port| port.pkeys.get(usize::from(peer.pkey_index)).copied());
        let first_gid = port.and_then(|port| port.gids.first().copied()).unwrap_or_default();
        let gid = peer.grh.map_or(first_gid, |grh| grh.local);
        self.attachment =
            Some(Attachment { port: peer.port, gid, pkey: pkey.unwrap_or(PKey::DEFAULT) });
    }
}

impl Attachment {
    /// The port that has one of this host's addresses. It must be one that the daemon serves.
    pub(super) fn of(address: SocketAddr, ports: &[PortStatus]) -> Result<Self> {
        let (ip, scope) = (address.ip().to_canonical(), scope_of(address));
        let on_roce = |port: &Port| {
            let is_it = |it: &&GidEntry| it.gid == ip.into() && [0, it.interface].contains(&scope);
            let entries = port.gids.iter().filter(|_| port.is_roce()).filter(is_it);
            let gid = *entries.min_by_key(|entry| entry.kind != port.roce_version())?;
            Some(Self { port: port.id, gid, pkey: PKey::DEFAULT })
        };
        if let Some(found) = served(ports, on_roce) {
            return found;
        }
        let has_ip = |it: &&Interface| it.addresses.contains(&ip) && [0, it.index].contains(&scope);
        let known = ports.iter().flat_map(|status| &status.port.interfaces).find(has_ip);
        let index = known.map(|it| it.index).or_else(|| interface_with(ip, scope));
        let on_ipoib = |port: &Port| {
            let (pkey, first) = (port.interface(index?)?.pkey?, port.gids.first()?);
            let gid = GidEntry::new(first.index, first.gid, first.kind, index?);
            Some(Self { port: port.id, gid, pkey })
        };
        let mapped = ports.iter().find(|status| status.mapped_addresses.contains(&ip));
        let by_map = |port: &Port| {
            let gid =
                *port.gids.first().filter(|_| mapped.is_some_and(|it| it.port.id == port.id))?;
            Some(Self { port: port.id, gid, pkey: PKey::DEFAULT })
        };
        let missing = if index.is_some() { Errno::ENODEV } else { Errno::EADDRNOTAVAIL };
        served(ports, on_ipoib).or_else(|| served(ports, by_map)).unwrap_or(Err(missing))
    }
}

/// What `find` finds in a port that is served, or the refusal of another in which it finds something.
pub(super) fn served<T>(
    ports: &[PortStatus],
    find: impl Fn(&Port) -> Option<T>,
) -> Option<Result<T>> {
    let found = ports.iter().filter_map(|status| Some((status, find(&status.port)?)));
    let (status, found) = found.min_by_key(|(status, _)| status.refusal.is_some())?;
    Some(status.refusal.as_ref().map_or(Ok(found), |cause| Err(unserved(cause))))
}

fn interface_with(ip: IpAddr, scope: u32) -> Option<u32> {
    getifaddrs().ok()?.find_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        let own = v4.or_else(|| Some(IpAddr::V6(address.as_sockaddr_in6()?.ip())))?;
        // An IPv4 address may have a label, as in `ib0:1`.
        let name = interface.interface_name.split(':').next().filter(|_| own == ip)?;
        if_nametoindex(name).ok().filter(|&index| [0, index].contains(&scope))
    })
}

pub(super) fn is_link_local(address: SocketAddr) -> bool {
    matches!(address.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// The interface of a link-local address, or zero.
pub(super) fn scope_of(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V6(v6) if is_link_local(address) => v6.scope_id(),
        _ => 0,
    }
}

/// Linux says "in use" only where both name the very same address.
fn errno_of_bind(wanted: SocketAddr, error: &Error) -> Errno {
    let errno = errno_of(error);
    match holder_in(error).and_then(|holder| holder.socket_addr()) {
        Some(held) if stands_for_any(held) || stands_for_any(wanted) => Errno::EADDRNOTAVAIL,
        _ => errno,
    }
}

fn holder_in(error: &Error) -> Option<Service> {
    match error.kind() {
        Cause::Cm(CmError::InUse(holder)) => Some(*holder),
        _ => None,
    }
}

impl State {
    pub(crate) fn bind(&mut self, address: SocketAddr) -> Result {
        self.bind_as(address, false)
    }

    /// An ID that is about to connect holds a port only if the program has chosen one.
    pub(super) fn bind_as(&mut self, mut address: SocketAddr, is_to_connect: bool) -> Result {
        require(matches!(self.step, Step::Idle))?;
        require(!is_link_local(address) || scope_of(address) != 0)?;
        let attachment = match stands_for_any(address) {
            true => None,
            false => Some(Attachment::of(address, &self.host.stack().port_statuses())?),
        };
        self.has_chosen_port = address.port() != 0;
        let binding = (self.has_chosen_port || !is_to_connect)
            .then(|| self.hold_port(address))
            .transpose()?;
        address.set_port(match &binding {
            Some(binding) => binding.local_addr().map_or(0, |bound| bound.port()),
            None => self.host.source_port(self.space),
        });
        self.ends = Ends { local: Some(address), attachment, ..Ends::default() };
        (self.binding, self.step) = (binding, Step::Bound);
        if attachment.is_some() {
            self.note_interface();
        }
        Ok(())
    }

    /// Holds its port anew, with the present options.
    pub(super) fn rebind(&mut self) -> Result {
        self.binding = None;
        self.binding = Some(self.hold_port(self.ends.local.ok_or(Errno::EINVAL)?)?);
        Ok(())
    }

    fn hold_port(&self, address: SocketAddr) -> Result<Binding> {
        let held = self.host.stack().bind_as(self.service_at(address), self.options.reuses_address);
        held.map_err(|error| errno_of_bind(address, &error))
    }

    pub(super) fn service_at(&self, address: SocketAddr) -> Service {
        match address.ip().to_canonical().is_ipv6()
            && stands_for_any(address)
            && self.options.is_ipv6_only()
        {
            true => Service::Ipv6Only(self.space, address.port()),
            false => Service::Ip(self.space, address),
        }
    }

    /// The port as it is now.
    pub(super) fn port(&self) -> Result<(Port, Attachment)> {
        let attachment = self.ends.attachment.ok_or(Errno::EINVAL)?;
        let ports = self.host.stack().port_statuses();
        let status = ports.iter().find(|status| status.port.id == attachment.port);
        Ok((status.ok_or(Errno::ENODEV)?.port.clone(), attachment))
    }
}
