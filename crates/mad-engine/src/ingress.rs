//! Which interface a request has come by, and whether its addresses can be true.
//!
//! The peer writes both IP addresses of a request. As in Linux, the destination must be an address
//! of the interface that the request came by, and that interface must lead back to the source.

use std::net::IpAddr;

use mad_agent::{Address, Interface, Namespace, Port};
use mad_cm::Ingress;
use mad_port::Flow;
use mad_wire::cm::{IpHeader, Message};
use mad_wire::{Gid, Lid, Mad, PKey, ServiceId};

use crate::AddressMap;
use crate::target::stands_for_any;

/// What a REQ or a SIDR_REQ says of itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claims {
    pub(crate) service: ServiceId,
    pub(crate) pkey: PKey,
    /// The requester's GID. A SIDR_REQ has none.
    gid: Option<Gid>,
    /// The source and the destination, if it has an IP CM header.
    addresses: Option<(IpAddr, IpAddr)>,
}

impl Claims {
    pub(crate) fn of(mad: &Mad) -> Option<Self> {
        let (service, pkey, gid, header) = match Message::view(mad)? {
            Message::Req(req) => {
                let gid = Some(req.primary_path().local_gid());
                (req.service_id(), req.pkey(), gid, *req.private_data().first_chunk()?)
            }
            Message::SidrReq(req) => {
                (req.service_id(), req.pkey(), None, *req.private_data().first_chunk()?)
            }
            _ => return None,
        };
        let addresses = service.to_port().and(IpHeader::from_bytes(header).addresses());
        let addresses = addresses.map(|(from, to)| (from.ip().to_canonical(), to.to_canonical()));
        Some(Self { service, pkey, gid, addresses })
    }
}

/// Judges a request that came `from` a peer to `port`, one of the host's `ports`. `has_route` asks
/// the host's routes.
pub(crate) fn check(
    (port, ports): (&Port, &[Port]),
    from: &Address,
    claims: Claims,
    map: &AddressMap,
    mut has_route: impl FnMut(Flow) -> bool,
) -> Ingress {
    let mut ingress = Ingress::of_packet(from);
    let Some((source, destination)) = claims.addresses else { return ingress };
    let mut leads_back = |Ingress { namespace, interface, .. }| {
        let flow = Flow { namespace, interface, from: destination, to: source };
        !stands_for_any(source) && !source.is_multicast() && has_route(flow)
    };
    let is_own_gid = |ip: IpAddr| port.find_gid_in(ingress.namespace, ip.into()).is_some();
    if port.is_roce() {
        // The CM checks the destination. A port's link-local GID may have no route to itself.
        let is_own = is_own_gid(source) && from.grh.is_some_and(|grh| grh.remote == source.into());
        ingress.has_valid_addresses =
            ingress.namespace != Namespace::UNKNOWN && (is_own || leads_back(ingress));
        return ingress;
    }

    // Without IPoIB a requester has only its GID to give, or an address of the map.
    let is_requesters = |gid: Gid| claims.gid.is_none_or(|own| own == gid);
    let is_in_subnet = port.gids.iter().any(|it| it.gid.prefix() == Gid::from(source).prefix());
    let is_source_true = match map.gid(source) {
        Some(gid) => is_requesters(gid),
        None if source.is_loopback() => {
            Lid(from.lid.0 ^ u16::from(port.path_bits(from.lid))) == port.lid
        }
        None => {
            source.is_unspecified() || claims.gid.map_or(is_in_subnet, |gid| gid == source.into())
        }
    };
    let is_by_gid = stands_for_any(destination) || is_own_gid(destination);
    let is_by_map = map.gid(destination).is_some_and(|gid| port.find_gid(gid).is_some());
    // A container cannot take the host's GID or mapped address by giving it to its own interface.
    let has_destination = |it: &&Interface| {
        it.addresses.contains(&destination) && (it.namespace.is_own() || !(is_by_gid || is_by_map))
    };
    let in_partition = || port.interfaces.iter().filter(|it| it.is_in_partition(claims.pkey));
    let is_containers_partition =
        in_partition().map(|it| !it.namespace.is_own()).min() == Some(true);
    let mut owners = port.interfaces.iter().filter(has_destination).peekable();
    let is_owned = owners.peek().is_some();
    ingress.has_valid_addresses = match owners.find(|it| it.is_in_partition(claims.pkey)) {
        Some(owner) => {
            (ingress.namespace, ingress.interface) = (owner.namespace, owner.index);
            (owner.namespace.is_own() && is_source_true) || leads_back(ingress)
        }
        None if is_owned || is_containers_partition => false,
        None if is_by_gid => is_source_true,
        None => {
            // With no IPoIB, only the requester's map may know the two addresses.
            let is_unchecked = |ip: IpAddr| {
                let is_known = |port: &Port| {
                    port.uses_ipoib || port.interfaces.iter().any(|it| it.addresses.contains(&ip))
                };
                !ports.iter().any(is_known) && !ip.is_loopback() && map.gid(ip).is_none()
            };
            (is_by_map || is_unchecked(destination)) && (is_source_true || is_unchecked(source))
        }
    };
    ingress
}

#[cfg(test)]
mod tests {
    use mad_agent::{Capabilities, GidEntry, GidKind};

    use super::*;

    const POD: Namespace = Namespace(7);
    const PEER: &str = "fe80::b";

    /// The host has 10.0.0.1 in the default partition, and a container 10.5.0.1 in partition 5.
    fn infiniband_port() -> Port {
        let mut port = Port::default();
        (port.capabilities, port.lid, port.uses_ipoib) = (Capabilities::INFINIBAND, Lid(1), true);
        port.gids = vec![GidEntry::new(0, "fe80::a".parse().unwrap(), GidKind::InfiniBand, 0)];
        for (namespace, ip, pkey) in
            [(Namespace::OWN, "10.0.0.1", 0xffff), (POD, "10.5.0.1", 0x8005)]
        {
            let mut interface = Interface::new(3, "ib0", 2044);
            (interface.namespace, interface.pkey) = (namespace, Some(PKey(pkey)));
            interface.addresses = vec![ip.parse().unwrap()];
            port.interfaces.push(interface);
        }
        port
    }

    /// The namespace that gets a request to the first port. Each interface leads to its own /16 alone.
    fn taker(ports: &[Port], map: &str, pkey: u16, [from, to]: [&str; 2]) -> Option<Namespace> {
        let addresses = Some((from.parse().unwrap(), to.parse().unwrap()));
        let (service, pkey, gid) = (ServiceId(0), PKey(pkey), PEER.parse().ok());
        let network = |ip: IpAddr| Gid::from(ip).0[..14].to_vec();
        let has_route = |flow: Flow| network(flow.from) == network(flow.to);
        let (claims, map) =
            (Claims { service, pkey, gid, addresses }, AddressMap::parse(map).unwrap());
        let from = Address::new(ports[0].id, Lid(2));
        let ingress = check((&ports[0], ports), &from, claims, &map, has_route);
        ingress.has_valid_addresses.then_some(ingress.namespace)
    }

    #[test]
    fn a_request_needs_its_destination_in_its_partition_and_a_route_back() {
        for (pkey, addresses, expected) in [
            (0xffff, ["10.0.0.2", "10.0.0.1"], Some(Namespace::OWN)),
            (0x0005, ["10.5.0.2", "10.5.0.1"], Some(POD)),
            (0x8005, ["10.0.0.2", "10.0.0.1"], None),
            (0xffff, ["10.5.0.2", "10.5.0.1"], None),
            (0x8005, ["10.0.0.2", "10.5.0.1"], None),
            (0xffff, ["127.0.0.1", "10.0.0.1"], None),
            (0x8005, ["0.0.0.0", "10.5.0.1"], None),
            (0x8005, ["0.0.0.0", "0.0.0.0"], None),
            // It may be the address of a container that has no client.
            (0xffff, ["10.0.0.2", "10.0.0.9"], None),
        ] {
            assert_eq!(taker(&[infiniband_port()], "", pkey, addresses), expected, "{addresses:?}");
        }
    }

    #[test]
    fn a_request_by_gid_lid_or_map_reaches_the_host_and_claims_no_other_source() {
        let map = "10.9.0.1 fe80::a\n10.9.0.2 fe80::b\n10.9.0.3 fe80::c";
        for (addresses, is_taken) in [
            ([PEER, "fe80::a"], true),
            ([PEER, "::"], true),
            (["0.0.0.0", "10.0.0.1"], true),
            (["10.9.0.2", "10.9.0.1"], true),
            (["10.9.0.2", "10.0.0.1"], true),
            (["2001:db8::1", "::"], false),
            (["10.0.0.2", "0.0.0.0"], false),
            (["127.0.0.1", "127.0.0.1"], false),
            (["10.9.0.3", "10.9.0.1"], false),
            (["10.9.0.2", "10.9.0.3"], false),
        ] {
            let expected = is_taken.then_some(Namespace::OWN);
            assert_eq!(
                taker(&[infiniband_port()], map, 0xffff, addresses),
                expected,
                "{addresses:?}"
            );
        }
    }

    #[test]
    fn without_ipoib_a_listener_needs_no_map() {
        let mut port = infiniband_port();
        (port.interfaces, port.uses_ipoib) = (Vec::new(), false);
        let (mut ports, addresses) = (vec![port], ["10.9.0.2", "10.0.0.1"]);
        assert_eq!(taker(&ports, "", 0xffff, addresses), Some(Namespace::OWN));
        assert_eq!(taker(&ports, "10.9.0.2 fe80::c", 0xffff, addresses), None);
        // The destination is now another port's address, as that of a RoCE port may be.
        ports.push(infiniband_port());
        ports[1].uses_ipoib = false;
        assert_eq!(taker(&ports, "", 0xffff, addresses), None);
    }

    #[test]
    fn a_container_cannot_take_the_hosts_gid_or_mapped_address() {
        for own in ["fe80::a", "10.9.0.1"] {
            let mut ports = [infiniband_port()];
            ports[0].interfaces[1].addresses.push(own.parse().unwrap());
            let by = |pkey| taker(&ports, "10.9.0.1 fe80::a", pkey, [PEER, own]);
            assert_eq!([0xffff, 0x8005].map(by), [Some(Namespace::OWN), None]);
        }
    }
}
