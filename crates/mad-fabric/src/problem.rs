//! What a sweep can find wrong, and how it is put to an operator.

use std::fmt::{self, Display, Formatter};

use mad_topology::{PortRef, Topology};
use mad_wire::smp::NodeInfo;
use mad_wire::{DirectedRoute, Guid, Layout, Lid, Status, Text, Value};
use serde::{Serialize, Serializer};

/// A port of a node that was found, as an operator would look for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The node's GUID.
    pub node_guid: Guid,
    /// The node's description.
    #[serde(serialize_with = "as_lossy_text")]
    pub description: Text<64>,
    /// The port's number.
    pub port: u8,
}

impl Place {
    pub(crate) fn of(topology: &Topology, port: PortRef) -> Self {
        let node = &topology[port.node];
        Self { node_guid: node.guid(), description: node.description, port: port.number }
    }
}

/// Why a request gave nothing to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Failure {
    /// No reply came.
    NoReply,
    /// The reply had this status.
    Refused(#[serde(serialize_with = "as_number")] Status),
    /// The reply was to another question, or told of a kind of node or a port that cannot exist.
    Malformed,
}

/// Something that an operator should know about a fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Problem {
    /// A link is up, but the node at its far end did not say who it is.
    #[non_exhaustive]
    Mute {
        /// The way to the node.
        #[serde(serialize_with = "as_text")]
        route: DirectedRoute,
        /// The port that leads to it. `None` for the local node.
        neighbor: Option<Place>,
        /// What came instead.
        failure: Failure,
    },
    /// A node said who it is, but not all else. Only its first such failure is listed.
    #[non_exhaustive]
    Incomplete {
        /// The way to the node.
        #[serde(serialize_with = "as_text")]
        route: DirectedRoute,
        /// The node, and the port that the request was about.
        place: Place,
        /// The name of the attribute that is missing.
        attribute: &'static str,
        /// What came instead.
        failure: Failure,
    },
    /// A node gave the GUID of another. It is left out, with all that only it leads to.
    #[non_exhaustive]
    DuplicateNodeGuid {
        /// The GUID.
        guid: Guid,
        /// The way to the node that is left out.
        #[serde(serialize_with = "as_text")]
        route: DirectedRoute,
        /// The port that leads to it.
        neighbor: Place,
        /// The way to the node that was kept.
        #[serde(serialize_with = "as_text")]
        first_route: DirectedRoute,
    },
    /// Two ports have one GUID. Both are in the topology.
    #[non_exhaustive]
    DuplicatePortGuid {
        /// The GUID.
        guid: Guid,
        /// The ports.
        ports: [Place; 2],
    },
    /// A cable joins a node to itself, or a plug a port to itself. It is in the topology.
    #[non_exhaustive]
    Loopback {
        /// One end.
        place: Place,
        /// The number of the other.
        far_port: u8,
    },
    /// A link is up, but leads further than the 63 hops of a directed route.
    #[non_exhaustive]
    HopLimit {
        /// The last port that can be reached.
        neighbor: Place,
    },
    /// The local adapter's port has no link.
    #[non_exhaustive]
    LocalLinkDown {
        /// The port.
        place: Place,
    },
    /// The fabric has more nodes or ports than a [`Topology`] holds.
    TooLarge,
    /// The performance agent at a LID did not give all its counters. Only its first failure is listed.
    #[non_exhaustive]
    Unread {
        /// The LID.
        #[serde(serialize_with = "as_lid")]
        lid: Lid,
        /// The node, if known, and the port that the request was about.
        place: Option<Place>,
        /// The name of the attribute that is missing.
        attribute: &'static str,
        /// What came instead.
        failure: Failure,
    },
    /// A port has no LID, so its counters cannot be asked for. A switch is listed once.
    #[non_exhaustive]
    NoLid {
        /// The port.
        place: Place,
    },
    /// Two ports have one LID. Neither is read, since either might answer.
    #[non_exhaustive]
    DuplicateLid {
        /// The LID.
        #[serde(serialize_with = "as_lid")]
        lid: Lid,
        /// The ports.
        ports: [Place; 2],
    },
    /// A LID of a saved topology now belongs to another port. It is not read.
    #[non_exhaustive]
    StaleLid {
        /// The LID.
        #[serde(serialize_with = "as_lid")]
        lid: Lid,
        /// The port that had it.
        place: Place,
        /// The node that has it.
        found_guid: Guid,
    },
    /// A node gives counters but not its NodeInfo, so a saved topology is taken on trust.
    /// Only the first is listed.
    #[non_exhaustive]
    UncheckedLid {
        /// The LID.
        #[serde(serialize_with = "as_lid")]
        lid: Lid,
    },
    /// The node at a LID lacks the port that was asked for.
    #[non_exhaustive]
    NoSuchPort {
        /// The LID.
        #[serde(serialize_with = "as_lid")]
        lid: Lid,
        /// The number that was asked for.
        port: u8,
        /// How many ports it has.
        port_count: u8,
    },
    /// The sweep was finished with requests still open.
    Interrupted,
}

impl Problem {
    /// Whether the results may lack something because of it.
    pub fn leaves_gap(&self) -> bool {
        !matches!(
            self,
            Self::Loopback { .. } | Self::DuplicatePortGuid { .. } | Self::UncheckedLid { .. }
        )
    }

    pub(crate) fn places_mut(&mut self) -> &mut [Place] {
        match self {
            Self::Mute { neighbor: place, .. } | Self::Unread { place, .. } => place.as_mut_slice(),
            Self::DuplicatePortGuid { ports, .. } | Self::DuplicateLid { ports, .. } => ports,
            Self::Incomplete { place, .. }
            | Self::DuplicateNodeGuid { neighbor: place, .. }
            | Self::Loopback { place, .. }
            | Self::HopLimit { neighbor: place }
            | Self::NoLid { place }
            | Self::StaleLid { place, .. }
            | Self::LocalLinkDown { place } => std::slice::from_mut(place),
            Self::NoSuchPort { .. }
            | Self::UncheckedLid { .. }
            | Self::TooLarge
            | Self::Interrupted => &mut [],
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of {} \"{}\"", self.port, self.node_guid, self.description)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoReply => f.write_str("no reply; the node may be hung, or need an M_Key"),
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

pub(crate) fn as_text<S: Serializer>(
    value: &impl Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn as_lossy_text<S: Serializer>(text: &Text<64>, serializer: S) -> Result<S::Ok, S::Error> {
    Value::Text(text.as_bytes()).serialize(serializer)
}

fn as_number<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(status.0)
}

fn as_lid<S: Serializer>(lid: &Lid, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(lid.0)
}
