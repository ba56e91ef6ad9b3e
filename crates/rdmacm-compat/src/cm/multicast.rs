//! Multicast groups: by IGMP or MLD on RoCE, and from the subnet administrator on InfiniBand.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::Waker;

use madstack::wire::sa::{JoinState, McMemberRecord, Selector, component, query};
use madstack::wire::{Mad, Rate};
use madstack::{Address, Gid, GidKind, PKey, Pending, Port, PortChoice, PortSpace, QKey, Qpn, Sa};

use super::id::{Step, ready};
use super::{Attachment, Datagrams, Detail, Event, EventKind, Kind, State, UDP_QKEY};
use crate::errors::{Errno, Result, errno_of, require};

const MULTICAST_QPN: Qpn = Qpn::from_low_bits(0xff_ffff);

#[derive(Debug)]
struct Membership {
    /// What keeps the host in the group.
    _held: Box<dyn Debug + Send>,
    to: Datagrams,
    /// Ends when the subnet administrator has dropped it. As in Linux, that is told once.
    interrupted: Option<Pending<madstack::Result<Mad>>>,
}

#[derive(Debug)]
pub(super) struct Group {
    address: SocketAddr,
    context: usize,
    is_send_only: bool,
    joining: Option<Pending<Result<Membership>>>,
    membership: Option<Membership>,
}

impl Group {
    pub(super) fn poll(&mut self, waker: &Waker) -> Option<Event> {
        let outcome = match &mut self.membership {
            Some(Membership { interrupted, .. }) => {
                ready(interrupted.as_mut()?, waker).map(drop)?;
                *interrupted = None;
                Err(Errno::ENETRESET)
            }
            None => {
                let joined = ready(self.joining.as_mut()?, waker)?;
                self.joining = None;
                joined.map(|membership| self.membership.insert(membership).to)
            }
        };
        let event = match outcome {
            Ok(_) => Event::plain(EventKind::MulticastJoin),
            Err(errno) => Event::failure(EventKind::MulticastError, errno),
        };
        Some(Event { detail: Detail::Group(self.address, self.context, outcome.ok()), ..event })
    }
}

impl State {
    pub(crate) fn join(
        &mut self,
        address: SocketAddr,
        is_send_only: bool,
        context: usize,
    ) -> Result {
        require(matches!(self.step, Step::Bound | Step::AddressResolved))?;
        require(self.kind == Kind::Datagram)?;
        let (port, attachment) = self.port()?;
        let joining = match port.is_roce() {
            true => {
                let membership = self.join_on_ethernet(attachment, address.ip(), is_send_only)?;
                self.host.stack().pending(async { Ok(membership) })
            }
            false => self.join_by_sa(port, attachment, address.ip(), is_send_only)?,
        };
        let joining = Some(joining);
        self.groups.push(Group { address, context, is_send_only, joining, membership: None });
        Ok(())
    }

    /// Where the ID receives a group's datagrams, if it does.
    pub(crate) fn receiving(&self, address: SocketAddr) -> Option<Address> {
        let group = self.groups.iter().rfind(|group| group.address == address)?;
        group.membership.as_ref().filter(|_| !group.is_send_only).map(|it| it.to.address)
    }

    pub(crate) fn leave_group(&mut self, address: SocketAddr) -> Result {
        let at = self.groups.iter().rposition(|group| group.address == address);
        let left = self.groups.remove(at.ok_or(Errno::EADDRNOTAVAIL)?);
        self.withdraw(|event| {
            matches!(event.detail, Detail::Group(of, by, _) if (of, by) == (address, left.context))
        });
        Ok(())
    }

    fn join_on_ethernet(
        &self,
        on: Attachment,
        ip: IpAddr,
        is_send_only: bool,
    ) -> Result<Membership> {
        require(!ip.is_unspecified())?;
        let mut mgid = Gid::from(ip);
        let is_routable = on.gid.kind == GidKind::RoceV2;
        if ip.is_ipv4() && !is_routable {
            mgid.0[..2].copy_from_slice(&[0xff, 0x0e]);
        }
        let socket = (is_routable && !is_send_only).then(|| subscribe(ip, on.gid.interface));
        let mut address = Address::global(on.port, on.gid, mgid);
        if let Some(grh) = &mut address.grh {
            grh.hop_limit = if is_routable { grh.hop_limit } else { 1 };
        }
        let to =
            Datagrams { address, rate: Rate::PORT_CURRENT, qpn: MULTICAST_QPN, qkey: UDP_QKEY };
        Ok(Membership { _held: Box::new(socket.transpose()?), to, interrupted: None })
    }

    /// The Q_Key of the ID's datagrams. In IPoIB's port space it is that of the broadcast group.
    pub(super) fn qkey(&self) -> Result<QKey> {
        if self.space != PortSpace::IPOIB {
            return Ok(UDP_QKEY);
        }
        let (port, on) = self.port()?;
        if port.is_roce() {
            return Ok(UDP_QKEY);
        }
        self.host.broadcast_qkey((on.port, on.pkey), || {
            let group = broadcast_group(&self.sa_of(port)?, on.pkey).wait();
            group.map(|group| group.qkey()).map_err(|error| errno_of(&error))
        })
    }

    fn sa_of(&self, port: Port) -> Result<Sa> {
        let choice = PortChoice::new(Some(port.device), Some(port.id.number));
        self.host.stack().sa(&choice).map_err(|error| errno_of(&error))
    }

    /// A group that does not exist yet is made like the partition's broadcast group.
    fn join_by_sa(
        &self,
        port: Port,
        on: Attachment,
        ip: IpAddr,
        is_send_only: bool,
    ) -> Result<Pending<Result<Membership>>> {
        let (sa, space, pkey) = (self.sa_of(port)?, self.space, PKey(on.pkey.0 | 0x8000));
        let model = broadcast_group(&sa, pkey);
        Ok(self.host.stack().pending(async move {
            let model = model.await.map_err(|error| errno_of(&error))?;
            let mut wanted = query!(McMemberRecord {
                mgid: infiniband_mgid(ip, space, pkey),
                qkey: UDP_QKEY,
                pkey: pkey,
                sl: model.sl(),
                flow_label: model.flow_label(),
                traffic_class: model.traffic_class(),
                join_state: match is_send_only {
                    true => JoinState::SEND_ONLY_FULL_MEMBER,
                    false => JoinState::FULL_MEMBER,
                },
            });
            // Other hosts' IPoIB asks for exactly these, and is refused if the group differs.
            if space == PortSpace::IPOIB {
                wanted = wanted
                    .with(component!(McMemberRecord, qkey), model.qkey())
                    .with(component!(McMemberRecord, mtu_selector), Selector::EXACTLY)
                    .with(component!(McMemberRecord, mtu), model.mtu())
                    .with(component!(McMemberRecord, rate_selector), Selector::EXACTLY)
                    .with(component!(McMemberRecord, rate), model.rate())
                    .with(component!(McMemberRecord, hop_limit), model.hop_limit());
            }
            let held = sa.join(wanted).await.map_err(|error| errno_of(&error))?;
            let group = held.record();
            let mut address = Address::global(on.port, on.gid, group.mgid());
            (address.lid, address.sl) = (group.mlid(), group.sl());
            if let Some(grh) = &mut address.grh {
                (grh.hop_limit, grh.flow_label) = (group.hop_limit(), group.flow_label());
                grh.traffic_class = group.traffic_class();
            }
            let to =
                Datagrams { address, rate: group.rate(), qpn: MULTICAST_QPN, qkey: group.qkey() };
            Ok(Membership { interrupted: Some(held.interrupted()), _held: Box::new(held), to })
        }))
    }
}

fn broadcast_group(sa: &Sa, pkey: PKey) -> Pending<madstack::Result<McMemberRecord>> {
    let pkey = PKey(pkey.0 | 0x8000);
    let mgid = infiniband_mgid(Ipv4Addr::BROADCAST.into(), PortSpace::IPOIB, pkey);
    sa.group(query!(McMemberRecord { mgid: mgid, pkey: pkey }))
}

/// A socket whose membership has the host send IGMP or MLD reports on `interface`.
fn subscribe(group: IpAddr, interface: u32) -> Result<socket2::Socket> {
    use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};
    let domain = Domain::for_address((group, 0).into());
    let subscribed = Socket::new(domain, Type::DGRAM, None).and_then(|socket| {
        match group {
            IpAddr::V4(ip) => {
                socket.join_multicast_v4_n(&ip, &InterfaceIndexOrAddress::Index(interface))
            }
            IpAddr::V6(ip) => socket.join_multicast_v6(&ip, interface),
        }
        .map(|()| socket)
    });
    subscribed.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EINVAL))
}

/// The MGID of an IP group, as in RFC 4391. The UDP port space has a signature of its own, which
/// keeps its groups apart from IPoIB's.
fn infiniband_mgid(ip: IpAddr, space: PortSpace, pkey: PKey) -> Gid {
    let (family, low_bits) = match ip {
        _ if ip.is_unspecified() => return Gid::default(),
        // The subnet administrator has made it up, in any scope.
        IpAddr::V6(ip) if (ip.to_bits() >> 96) & 0xfff0_ffff == 0xff10_a01b => {
            return Gid(ip.octets());
        }
        IpAddr::V4(Ipv4Addr::BROADCAST) => (0x4000, u32::MAX.into()),
        IpAddr::V4(ip) => (0x4000, u128::from(ip.to_bits() & 0x0fff_ffff)),
        IpAddr::V6(ip) => (0x6000, ip.to_bits() & ((1 << 80) - 1)),
    };
    let signature = family | if space == PortSpace::UDP { 0x01 } else { 0x1b };
    let head = Ipv6Addr::new(0xff12, signature, pkey.0, 0, 0, 0, 0, 0);
    Gid((head.to_bits() | low_bits).to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_have_the_mgids_of_linux() {
        for (ip, space, expected) in [
            ("255.255.255.255", PortSpace::IPOIB, "ff12:401b:ffff::ffff:ffff"),
            ("224.0.0.1", PortSpace::IPOIB, "ff12:401b:ffff::1"),
            ("239.1.2.3", PortSpace::UDP, "ff12:4001:ffff::f01:203"),
            ("ff02::1:ff00:a", PortSpace::IPOIB, "ff12:601b:ffff::1:ff00:a"),
            ("ff12:a01b:fe80::7", PortSpace::UDP, "ff12:a01b:fe80::7"),
            ("ff3e:b01f::7", PortSpace::UDP, "ff12:6001:ffff::7"),
            ("0.0.0.0", PortSpace::UDP, "::"),
        ] {
            let mgid = infiniband_mgid(ip.parse().unwrap(), space, PKey::DEFAULT);
            assert_eq!(mgid, expected.parse().unwrap(), "{ip}");
        }
    }
}
