//! Paths as a REQ or a LAP carries them.

use std::collections::BTreeMap;

use mad_agent::{Address, GidEntry, Path, Port};
use mad_wire::cm::{Lap, ReqPath};
use mad_wire::{Lid, Mtu, PKey, PortId, TimeoutExp};

use crate::qp::ack_timeout;
use crate::{Error, QpPath};

pub(crate) type Ports = BTreeMap<PortId, Port>;

/// `path` for the peer, whose queue pair must allow for our adapter's `ack_delay`.
pub(crate) fn describe(path: &Path, ack_delay: TimeoutExp) -> ReqPath {
    // Beyond a router our LIDs mean nothing, and the listener takes them from the packet.
    let subnet_local = path.hop_limit <= 1;
    let lid = |lid: Lid| if subnet_local { lid } else { Lid::PERMISSIVE };
    *ReqPath::new()
        .set_local_lid(lid(path.local_lid))
        .set_remote_lid(lid(path.remote_lid))
        .set_local_gid(path.local_gid.gid)
        .set_remote_gid(path.remote_gid)
        .set_flow_label(path.flow_label)
        .set_packet_rate(path.rate)
        .set_traffic_class(path.traffic_class)
        .set_hop_limit(path.hop_limit)
        .set_sl(path.sl)
        .set_subnet_local(subnet_local)
        .set_local_ack_timeout(ack_timeout(ack_delay, path.packet_lifetime))
}

/// The same for an alternate path. It needs a local LID, since zero says that there is no such path.
pub(crate) fn describe_alternate(ports: &Ports, path: &Path, ack_delay: TimeoutExp) -> ReqPath {
    let port_lid = ports.get(&path.port).map(|port| port.lid);
    let local_lid = [path.local_lid].into_iter().chain(port_lid).find(|lid| lid.is_unicast());
    let mut path = *path;
    path.local_lid = local_lid.unwrap_or(Lid::PERMISSIVE);
    describe(&path, ack_delay)
}

/// `path` for our own queue pair. Its timeout is the bare round trip, twice the packet lifetime.
pub(crate) fn for_qp(ports: &Ports, path: &Path) -> Result<QpPath, Error> {
    let port = ports.get(&path.port).ok_or(Error::UnknownPort(path.port))?;
    let address = path.address(port).ok_or(Error::NotInPartition(path.pkey))?;
    let timeout = TimeoutExp::saturating(path.packet_lifetime.get() + 1);
    Ok(QpPath { address, rate: path.rate, timeout })
}

/// As in Linux, the packet decides whether there is a GRH, and not the hop limit in the REQ.
pub(crate) fn reverse_primary(
    ports: &Ports,
    theirs: &ReqPath,
    terms: (PKey, Mtu),
    from: &Address,
) -> Option<(Path, QpPath)> {
    reverse(ports, theirs, terms, from, from.grh.map_or(0, |grh| grh.hop_limit))
}

/// The packet came by another path, so here the hop limit in the message decides.
pub(crate) fn reverse_alternate(
    ports: &Ports,
    theirs: &ReqPath,
    terms: (PKey, Mtu),
    from: &Address,
) -> Option<(Path, QpPath)> {
    reverse(ports, theirs, terms, from, theirs.hop_limit())
}

/// Where a listener sends its messages: to the REQ's sender, and as in Linux in the traffic class
/// and flow of the `path`. Over IPv4, umad does not tell those of the packet.
pub(crate) fn way_back(from: &Address, path: &Path) -> Address {
    let mut address = *from;
    if let Some(grh) = &mut address.grh {
        (grh.traffic_class, grh.flow_label) = (path.traffic_class, path.flow_label);
    }
    address
}

/// Whether packets go the same way. The two ends of one path need not agree on its hop limit.
pub(crate) fn is_same_way(mut one: Address, other: &Address) -> bool {
    if let (Some(one), Some(other)) = (&mut one.grh, other.grh) {
        one.hop_limit = other.hop_limit;
    }
    one == *other
}

/// The peer's description of a path, turned round. `None` if it does not end at a port of the
/// adapter that received it `from` the peer, or if that port is not in the partition.
fn reverse(
    ports: &Ports,
    theirs: &ReqPath,
    (pkey, mtu): (PKey, Mtu),
    from: &Address,
    hop_limit: u8,
) -> Option<(Path, QpPath)> {
    let (port, local_gid) = local_end(ports, theirs, from)?;
    let mut path = Path::new(port.id, local_gid, theirs.local_gid());
    path.pkey = pkey;
    path.mtu = mtu;
    path.sl = theirs.sl();
    path.rate = theirs.packet_rate();
    path.traffic_class = theirs.traffic_class();
    path.flow_label = theirs.flow_label();
    path.hop_limit = hop_limit;
    let timeout = theirs.local_ack_timeout().max(TimeoutExp::saturating(1));
    path.packet_lifetime = TimeoutExp::saturating(timeout.get() - 1);
    if port.is_roce() {
        let is_ipv4 = |gid: mad_wire::Gid| gid.to_ip().is_ipv4();
        (is_ipv4(local_gid.gid) == is_ipv4(path.remote_gid)).then_some(())?;
    } else {
        let or = |lid: Lid, from_packet: Lid| if lid.is_unicast() { lid } else { from_packet };
        path.local_lid = or(theirs.remote_lid(), Lid(port.lid.0 | u16::from(from.path_bits)));
        path.remote_lid = or(theirs.local_lid(), from.lid);
        if !theirs.subnet_local() && theirs.local_lid() == Lid::PERMISSIVE {
            path.sl = from.sl;
        }
    }
    Some((path, QpPath { address: path.address(port)?, rate: path.rate, timeout }))
}

fn local_end<'a>(
    ports: &'a Ports,
    theirs: &ReqPath,
    from: &Address,
) -> Option<(&'a Port, GidEntry)> {
    let arrival = ports.get(&from.port)?;
    // Only the packet tells which RoCE version and VLAN the peer means.
    if let Some(grh) = from.grh.filter(|grh| grh.local.gid == theirs.remote_gid()) {
        return Some((arrival, grh.local));
    }
    let namespace = from.grh.map(|grh| grh.local.namespace).unwrap_or_default();
    let siblings = ports.values().filter(|port| port.id.guid == from.port.guid);
    let mut candidates = [arrival].into_iter().chain(siblings);
    candidates.find_map(|port| Some((port, port.find_gid_in(namespace, theirs.remote_gid())?)))
}

/// A LAP has the fields of a REQ's path, in other places.
macro_rules! copy_path {
    ($from:expr, $to:expr) => {
        *$to.set_local_lid($from.local_lid())
            .set_remote_lid($from.remote_lid())
            .set_local_gid($from.local_gid())
            .set_remote_gid($from.remote_gid())
            .set_flow_label($from.flow_label())
            .set_packet_rate($from.packet_rate())
            .set_traffic_class($from.traffic_class())
            .set_hop_limit($from.hop_limit())
            .set_sl($from.sl())
            .set_subnet_local($from.subnet_local())
            .set_local_ack_timeout($from.local_ack_timeout())
    };
}

pub(crate) fn to_lap(path: &ReqPath) -> Lap {
    copy_path!(path, Lap::new())
}

pub(crate) fn of_lap(lap: &Lap) -> ReqPath {
    copy_path!(lap, ReqPath::new())
}
