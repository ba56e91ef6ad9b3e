//! A namespace's network interfaces, as the kernel describes them.
//!
//! Only the attributes that we need are read. A whole parser would fail on any that a newer kernel
//! has changed, and an interface would be lost.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use mad_agent::Namespace;
use mad_wire::{Gid, PKey};
use netlink_packet_core::{NLM_F_DUMP, parse_ip};
use netlink_packet_route::RouteNetlinkMessage::{self, GetAddress, GetLink, GetQueueDiscipline};
use netlink_packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage};
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};

use super::socket::{Socket, attributes, number};

// The sizes of struct ifinfomsg, ifaddrmsg, tcmsg and rtgenmsg.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const QDISC_HEADER: usize = 20;
const NSID_HEADER: usize = 4;

// From linux/if_link.h and linux/net_namespace.h, where libc lacks them.
const IFLA_EVENT_BONDING_FAILOVER: u32 = 3;
const IFLA_VLAN_EGRESS_QOS: u16 = 3;
const IFLA_IPOIB_PKEY: u16 = 1;
const NETNSA_NSID: u16 = 1;

/// The kinds of interface whose packets leave by the one that `IFLA_LINK` names.
const STACKED: [&str; 5] = ["vlan", "macvlan", "macvtap", "ipvlan", "ipvtap"];

/// What each of Linux's 16 packet priorities maps to.
pub(in crate::umad) type PriorityMap = [u8; 16];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::umad) struct Link {
    pub(in crate::umad) index: u32,
    pub(in crate::umad) name: String,
    pub(in crate::umad) mtu: u32,
    pub(in crate::umad) flags: u32,
    pub(in crate::umad) hardware_address: Vec<u8>,
    /// The address that it was made with, which root in a container cannot change.
    pub(in crate::umad) permanent_address: Option<Vec<u8>>,
    pub(in crate::umad) broadcast_address: Vec<u8>,
    /// Each with the length of its prefix.
    pub(in crate::umad) addresses: Vec<(IpAddr, u8)>,
    /// The interface that a VLAN, a macvlan or an ipvlan was made on.
    pub(in crate::umad) lower: Option<Lower>,
    /// The bond or the bridge that it is part of.
    pub(in crate::umad) master: Option<u32>,
    /// The name of its hardware on the bus, such as `0000:03:00.2`.
    pub(in crate::umad) parent_device: Option<String>,
    /// Its partition, if the IPoIB driver has it.
    pub(in crate::umad) pkey: Option<PKey>,
    /// To VLAN priorities, if it is a VLAN.
    pub(in crate::umad) egress_map: Option<PriorityMap>,
    /// To traffic classes, if it has some.
    pub(in crate::umad) traffic_classes: Option<PriorityMap>,
}

/// Where a stacked interface's lower one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::umad) enum Lower {
    /// In the same namespace, with this index.
    Same(u32),
    /// In the stack's own namespace, with this index.
    Own(u32),
    /// In the namespace that has this ID in the interface's, with this index.
    Other(u32, u32),
}

impl Lower {
    /// Its namespace and index, for an upper interface in `namespace`.
    pub(in crate::umad) const fn place(self, namespace: Namespace) -> Option<(Namespace, u32)> {
        match self {
            Self::Same(index) => Some((namespace, index)),
            Self::Own(index) => Some((Namespace::OWN, index)),
            Self::Other(..) => None,
        }
    }
}

/// The GID in an IPoIB hardware address, where it follows the flags and a QPN (RFC 4391, 9.1.1).
pub(in crate::umad) fn ipoib_gid(address: &[u8]) -> Option<Gid> {
    address.get(4..)?.try_into().ok().map(Gid)
}

impl Link {
    pub(super) fn parse(payload: &[u8]) -> Option<Self> {
        let (header, rest) = payload.split_at_checked(LINK_HEADER)?;
        let (index, flags) = (number(&header[4..])?, number(&header[8..])?);
        let kind = find(rest, &[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]).map(text);
        let kind = kind.unwrap_or_default();
        let details = find(rest, &[libc::IFLA_LINKINFO, libc::IFLA_INFO_DATA]).unwrap_or_default();
        let value = |attribute| find(rest, &[attribute]);
        let lower = value(libc::IFLA_LINK).and_then(number).filter(|_| STACKED.contains(&&*kind));
        let lower_namespace = value(libc::IFLA_LINK_NETNSID).and_then(number);
        let pkey = find(details, &[IFLA_IPOIB_PKEY]).filter(|_| kind == "ipoib");
        Some(Self {
            index,
            flags,
            name: text(value(libc::IFLA_IFNAME)?),
            mtu: number(value(libc::IFLA_MTU)?)?,
            hardware_address: value(libc::IFLA_ADDRESS).unwrap_or_default().into(),
            permanent_address: value(libc::IFLA_PERM_ADDRESS).map(Vec::from),
            broadcast_address: value(libc::IFLA_BROADCAST).unwrap_or_default().into(),
            addresses: Vec::new(),
            lower: lower
                .map(|at| lower_namespace.map_or(Lower::Same(at), |id| Lower::Other(id, at))),
            master: value(libc::IFLA_MASTER).and_then(number),
            parent_device: value(libc::IFLA_PARENT_DEV_NAME).map(text),
            pkey: pkey.and_then(<[u8]>::first_chunk).map(|pkey| PKey(u16::from_ne_bytes(*pkey))),
            egress_map: (kind == "vlan").then(|| egress_map(details)),
            traffic_classes: None,
        })
    }

    pub(in crate::umad) const fn has_flags(&self, flags: i32) -> bool {
        self.flags & flags as u32 == flags as u32
    }

    /// Whether it is switched on and has a carrier.
    pub(in crate::umad) const fn is_up(&self) -> bool {
        self.has_flags(libc::IFF_UP | libc::IFF_LOWER_UP)
    }

    pub(in crate::umad) fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|&(own, _)| own == ip)
    }

    pub(in crate::umad) fn is_on_network_of(&self, other: IpAddr) -> bool {
        let bits = |ip: IpAddr| u128::from_be_bytes(Gid::from(ip).0);
        self.addresses.iter().any(|&(own, prefix)| {
            let in_common = (bits(own) ^ bits(other)).leading_zeros();
            own.is_ipv4() == other.is_ipv4()
                && in_common >= u32::from(prefix) + if own.is_ipv4() { 96 } else { 0 }
        })
    }

    /// Whether it rests on something that only the host's root can give to a namespace.
    pub(in crate::umad) const fn is_from_host(&self) -> bool {
        matches!(self.lower, Some(Lower::Own(_)))
            || self.parent_device.is_some()
            || self.pkey.is_some()
    }
}

pub(super) fn is_failover(payload: &[u8]) -> bool {
    let event = payload.get(LINK_HEADER..).and_then(|rest| find(rest, &[libc::IFLA_EVENT]));
    // Its VLANs pass the event on, but Linux's rdma_cm takes it from the bond alone.
    event.and_then(number) == Some(IFLA_EVENT_BONDING_FAILOVER)
        && Link::parse(payload).is_some_and(|link| link.has_flags(libc::IFF_MASTER))
}

impl Socket {
    /// Every interface, by index. `own` is the stack's namespace, if the socket is in another.
    pub(super) fn links(&self, own: Option<BorrowedFd<'_>>) -> io::Result<Vec<Link>> {
        let (mut links, mut request) = (BTreeMap::new(), LinkMessage::default());
        request.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
        self.dump(GetLink(request), |payload| {
            Link::parse(payload).map(|link| drop(links.insert(link.index, link)))
        })?;
        self.dump(GetAddress(Default::default()), |payload| {
            let (header, rest) = payload.split_at_checked(ADDRESS_HEADER)?;
            // On a point-to-point link the second is the peer's.
            let ip = find(rest, &[libc::IFA_LOCAL]).or_else(|| find(rest, &[libc::IFA_ADDRESS]))?;
            let link = links.get_mut(&number(&header[4..])?)?;
            link.addresses.push((parse_ip(ip).ok()?, header[1]));
            Some(())
        })?;
        self.dump(GetQueueDiscipline(Default::default()), |payload| {
            let (header, rest) = payload.split_at_checked(QDISC_HEADER)?;
            links.get_mut(&number(&header[4..])?)?.traffic_classes = Some(traffic_classes(rest)?);
            Some(())
        })?;
        // Only the dump of the interfaces has given our namespace an ID there.
        let own_id = own.map(|own| self.namespace_id(own)).transpose()?.flatten();
        for link in links.values_mut() {
            if let Some(Lower::Other(id, index)) = link.lower
                && Some(id) == own_id
            {
                link.lower = Some(Lower::Own(index));
            }
        }
        Ok(links.into_values().collect())
    }

    fn dump(
        &self,
        request: RouteNetlinkMessage,
        mut take: impl FnMut(&[u8]) -> Option<()>,
    ) -> io::Result<()> {
        match self.ask(request, NLM_F_DUMP, |payload| _ = take(payload))? {
            // A kernel may be built without queueing disciplines.
            Ok(()) | Err(libc::EOPNOTSUPP) => Ok(()),
            Err(errno) => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn namespace_id(&self, namespace: BorrowedFd<'_>) -> io::Result<Option<u32>> {
        let (mut request, mut id) = (NsidMessage::default(), None);
        request.attributes.push(NsidAttribute::Fd(namespace.as_raw_fd() as u32));
        let take = |payload: &[u8]| {
            id = payload.get(NSID_HEADER..).and_then(|rest| number(find(rest, &[NETNSA_NSID])?));
        };
        let outcome = self.ask(RouteNetlinkMessage::GetNsId(request), 0, take)?;
        // It is -1 if none was given.
        outcome.map(|()| id.filter(|&id| id != u32::MAX)).map_err(io::Error::from_raw_os_error)
    }
}

/// The value at the end of a `path` through nested attributes.
fn find<'a>(bytes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(bytes, |bytes, &wanted| {
        attributes(bytes).find_map(|(kind, value)| (kind == wanted).then_some(value))
    })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn egress_map(vlan: &[u8]) -> PriorityMap {
    let mut map = PriorityMap::default();
    for (_, pair) in attributes(find(vlan, &[IFLA_VLAN_EGRESS_QOS]).unwrap_or_default()) {
        if let Some((from, to)) = number(pair).zip(pair.get(4..).and_then(number))
            && let Some(entry) = map.get_mut(from as usize)
        {
            *entry = to as u8 & 7;
        }
    }
    map
}

/// Both queueing disciplines that set a device's classes begin with struct tc_mqprio_qopt.
fn traffic_classes(qdisc: &[u8]) -> Option<PriorityMap> {
    const TCA_TAPRIO_ATTR_PRIOMAP: u16 = 1;
    let options = match &*text(find(qdisc, &[libc::TCA_KIND])?) {
        "mqprio" => find(qdisc, &[libc::TCA_OPTIONS]),
        "taprio" => find(qdisc, &[libc::TCA_OPTIONS, TCA_TAPRIO_ATTR_PRIOMAP]),
        _ => None,
    };
    let (_, map) = options?.split_first().filter(|(count, _)| **count > 0)?;
    map.first_chunk().copied()
}
