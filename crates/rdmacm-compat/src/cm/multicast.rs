//! Multicast groups: by IGMP or MLD on RoCE, and from the subnet administrator on InfiniBand.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::Waker;

use madstack::wire::Rate;
use madstack::wire::sa::{JoinState, McMemberRecord, query};
use madstack::{Address, Gid, GidKind, PKey, Pending, Port, PortChoice, PortSpace, Qpn};

use super::id::{Step, ready};
use super::{Attachment, Datagrams, Detail, Event, EventKind, Kind, State, UDP_QKEY};
use crate::errors::{Errno, Result, errno_of, require};

const MULTICAST_QPN: Qpn = Qpn::from_low_bits(0xff_ffff);

/// What keeps the host in a group, and where to send to it.
type Membership = (Box<dyn Debug + Send>, Datagrams);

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
        let outcome = ready(self.joining.as_mut()?, waker)?;
        self.joining = None;
        let event = match outcome {
            Ok(membership) => {
                self.membership = Some(membership);
                Event::plain(EventKind::MulticastJoin)
            }
            Err(errno) => Event::failure(EventKind::MulticastError, errno),
        };
        let to = self.membership.as_ref().map(|(_, to)| *to);
        Some(Event { detail: Detail::Group(self.address, self.context, to), ..event })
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
        group.membership.as_ref().filter(|_| !group.is_send_only).map(|(_, to)| to.address)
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
        Ok((Box::new(socket.transpose()?), to))
    }

    /// A group that does not exist yet is made like the partition's broadcast group.
    fn join_by_sa(
        &self,
        port: Port,
        on: Attachment,
        ip: IpAddr,
        is_send_only: bool,
    ) -> Result<Pending<Result<Membership>>> {
        let sa = self
            .host
            .stack()
            .sa(&PortChoice::new(Some(port.device), Some(port.id.number)))
            .map_err(|error| errno_of(&error))?;
        let (space, pkey) = (self.space, PKey(on.pkey.0 | 0x8000));
        let broadcast = infiniband_mgid(Ipv4Addr::BROADCAST.into(), PortSpace::IPOIB, pkey);
        let model = sa.get(query!(McMemberRecord { mgid: broadcast }));
        Ok(self.host.stack().pending(async move {
            let model = model.await.map_err(|error| errno_of(&error))?;
            let wanted = query!(McMemberRecord {
                mgid: infiniband_mgid(ip, space, pkey),
                qkey: if space == PortSpace::IPOIB { model.qkey() } else { UDP_QKEY },
                pkey: pkey,
                sl: model.sl(),
                flow_label: model.flow_label(),
                traffic_class: model.traffic_class(),
                join_state: match is_send_only {
                    true => JoinState::SEND_ONLY_FULL_MEMBER,
                    false => JoinState::FULL_MEMBER,
                },
            });
            let held = sa.join(wanted).await.map_err(|error| errno_of(&error))?;
            let group = held.record();
            let mut address = Address::global(on.port, on.gid, group.mgid());
            (address.lid, address.sl) = (group.mlid(), group.sl());
            if let Some(grh) = &mut address.grh {
                (grh.hop_limit, grh.flow_label) = (group.hop_limit(), group.flow_label());
                grh.traffic_class = group.traffic_class();
            }
            let (rate, qkey) = (group.rate(), group.qkey());
            let membership: Membership =
                (Box::new(held), Datagrams { address, rate, qpn: MULTICAST_QPN, qkey });
            Ok(membership)
        }))
    }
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
    const ASSIGNED_BY_SA: u128 = 0xff10_a01b << 96;
    let (family, low_bits) = match ip {
        _ if ip.is_unspecified() => return Gid::default(),
        IpAddr::V6(ip) if ip.to_bits() & ASSIGNED_BY_SA == ASSIGNED_BY_SA => {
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
            ("0.0.0.0", PortSpace::UDP, "::"),
        ] {
            let mgid = infiniband_mgid(ip.parse().unwrap(), space, PKey::DEFAULT);
            assert_eq!(mgid, expected.parse().unwrap(), "{ip}");
        }
    }
}
