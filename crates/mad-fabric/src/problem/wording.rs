//! How each problem is put to an operator.

use std::fmt::{self, Display, Formatter};

use mad_topology::{Name, Topology};
use mad_wire::smp::NodeInfo;
use mad_wire::{DirectedRoute, Layout};

use super::{Failure, Place, Problem};

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = Name::or(&self.name, &self.description);
        write!(f, "port {} of {} \"{name}\"", self.port, self.node_guid)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoReply => f.write_str("no reply; the node may be hung, or need an M_Key"),
            Self::LimitedMember => f.write_str(
                "no reply, since the local port is a limited member of the default partition and \
                 only full members answer it; read counters from a host that is a full member",
            ),
            Self::Refused(status) => write!(f, "refused: {status}"),
            Self::Malformed => f.write_str("the reply is invalid; check the node's firmware"),
        }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mute { neighbor: None, failure, .. } => {
                write!(f, "Get(NodeInfo) of the local node: {failure}")
            }
            Self::Mute { route, neighbor: Some(neighbor), failure } => {
                write!(
                    f,
                    "Get(NodeInfo) of the node at route {route}, behind {neighbor}: {failure}"
                )
            }
            Self::Incomplete { route, place, attribute, failure } => {
                write!(f, "Get({attribute}) of {place} at route {route}: {failure}")
            }
            Self::DuplicateNodeGuid { guid, route, neighbor, first_route } => write!(
                f,
                "the node at route {route}, behind {neighbor}, is left out: it has the GUID {guid} \
                 of the node at route {first_route}; give one a new GUID, or sweep again if cables \
                 were being moved"
            ),
            Self::DuplicatePortGuid { guid, ports: [a, b] } => {
                write!(f, "{a} and {b} both have the port GUID {guid}; give one a new GUID")
            }
            Self::Loopback { place, far_port } => {
                write!(f, "{place} loops back to port {far_port} of the same node")
            }
            Self::HopLimit { neighbor } => write!(
                f,
                "{neighbor} leads beyond the {} hops of a directed route; start from a nearer node",
                DirectedRoute::MAX_HOPS
            ),
            Self::LocalLinkDown { place } => {
                write!(f, "the local {place} has no link; check its cable, or choose another port")
            }
            Self::TooLarge => write!(
                f,
                "discovery stopped at its limit of {} nodes or {} ports, more than a subnet has; \
                 a node may be making up GUIDs",
                Topology::MAX_NODES,
                Topology::MAX_PORTS
            ),
            Self::Unread { lid, place, attribute, failure } => {
                write!(f, "Get({attribute}) ")?;
                place.iter().try_for_each(|place| write!(f, "of {place} "))?;
                if *attribute == NodeInfo::NAME {
                    write!(f, "at LID {lid}: {failure}; give a port number to do without it")
                } else if *failure == Failure::NoReply {
                    write!(
                        f,
                        "at LID {lid}: no reply; the node may be hung or gone, or have no route"
                    )
                } else {
                    write!(f, "at LID {lid}: {failure}")
                }
            }
            Self::NoLid { place } => write!(
                f,
                "{place} has no LID, so it cannot be asked for counters; start a subnet manager, \
                 and save any topology file again"
            ),
            Self::DuplicateLid { lid, ports: [a, b] } => write!(
                f,
                "{a} and {b} both have LID {lid}, so neither is read; let the subnet manager sweep"
            ),
            Self::StaleLid { lid, place, found_guid } => write!(
                f,
                "{place} is not read: its LID {lid} now belongs to another port, of {found_guid}; \
                 save the topology again"
            ),
            Self::UncheckedLid { lid } => write!(
                f,
                "Get(NodeInfo) at LID {lid} failed, so the topology's LIDs are taken on trust; \
                 the node may need an M_Key"
            ),
            Self::NoSuchPort { lid, port, port_count } => {
                write!(f, "the node at LID {lid} has no port {port}: its last is {port_count}")
            }
            Self::Interrupted => f.write_str("the sweep was stopped before its end"),
        }
    }
}
