//! What discovery found, and what went wrong.

use std::fmt::{self, Display, Formatter};

use mad_topology::Topology;
use mad_wire::{DirectedRoute, Guid, Status, Text, Value};
use serde::{Serialize, Serializer};

/// The result of a [`Discovery`](super::Discovery).
///
/// As JSON it is the topology's object with `complete`, `problems` and `omitted_problems` added.
/// Each problem has a `kind`, its fields, and a `message`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// All that was found. It has no nodes if the local one did not answer.
    pub topology: Topology,
    /// The first [`Self::MAX_PROBLEMS`] problems.
    pub problems: Vec<Problem>,
    /// How many more there were.
    pub omitted_problems: usize,
}

impl Report {
    /// The most problems that are kept.
    pub const MAX_PROBLEMS: usize = 1 << 16;

    /// Whether no problem may have hidden a part of the fabric. See [`Problem::leaves_gap`].
    pub fn is_complete(&self) -> bool {
        self.omitted_problems == 0 && !self.problems.iter().any(Problem::leaves_gap)
    }

    pub(super) fn add(&mut self, problem: Problem) {
        if self.problems.len() < Self::MAX_PROBLEMS {
            self.problems.push(problem);
        } else {
            self.omitted_problems += 1;
        }
    }
}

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
    /// Discovery was finished with requests still open.
    Interrupted,
}

impl Problem {
    /// Whether the topology may lack something because of it.
    pub fn leaves_gap(&self) -> bool {
        !matches!(self, Self::Loopback { .. } | Self::DuplicatePortGuid { .. })
    }

    pub(super) fn places_mut(&mut self) -> &mut [Place] {
        match self {
            Self::Mute { neighbor, .. } => neighbor.as_mut_slice(),
            Self::DuplicatePortGuid { ports, .. } => ports,
            Self::Incomplete { place, .. }
            | Self::DuplicateNodeGuid { neighbor: place, .. }
            | Self::Loopback { place, .. }
            | Self::HopLimit { neighbor: place }
            | Self::LocalLinkDown { place } => std::slice::from_mut(place),
            Self::TooLarge | Self::Interrupted => &mut [],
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
            Self::Interrupted => f.write_str("discovery was stopped before its end"),
        }
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            topology: &'a Topology,
            complete: bool,
            problems: Vec<Explained<'a>>,
            omitted_problems: usize,
        }

        #[derive(Serialize)]
        struct Explained<'a> {
            #[serde(flatten)]
            problem: &'a Problem,
            #[serde(serialize_with = "as_text")]
            message: &'a Problem,
        }

        let explain = |problem| Explained { problem, message: problem };
        Json {
            topology: &self.topology,
            complete: self.is_complete(),
            problems: self.problems.iter().map(explain).collect(),
            omitted_problems: self.omitted_problems,
        }
        .serialize(serializer)
    }
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn as_lossy_text<S: Serializer>(text: &Text<64>, serializer: S) -> Result<S::Ok, S::Error> {
    Value::Text(text.as_bytes()).serialize(serializer)
}

fn as_number<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(status.0)
}
