//! What a sweep can find wrong.

mod list;
mod wording;

use mad_topology::{Name, NameMap, PortRef, Topology};
use mad_wire::{DirectedRoute, Guid, Lid, Status, Text};
use serde::Serialize;

pub use self::list::Problems;

/// A port of a node that was found, as an operator would look for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The node's GUID.
    pub node_guid: Guid,
    /// The node's description.
    pub description: Text<64>,
    /// The node's name, if a name map has one.
    pub name: Option<Name>,
    /// The port's number.
    pub port: u8,
}

impl Place {
    pub(crate) fn of(topology: &Topology, port: PortRef) -> Self {
        let node = &topology[port.node];
        let (description, name) = (node.description, node.name.clone());
        Self { node_guid: node.guid(), description, name, port: port.number }
    }

    pub(crate) fn name_node(&mut self, names: &NameMap) {
        self.name = names.get(self.node_guid);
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
    Refused(Status),
    /// The reply was to another question, or told of a kind of node or a port that cannot exist.
    Malformed,
    /// No reply came, and the local port is only a limited member of the default partition.
    LimitedMember,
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
        route: DirectedRoute,
        /// The port that leads to it.
        neighbor: Place,
        /// The way to the node that was kept.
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
        lid: Lid,
        /// The ports.
        ports: [Place; 2],
    },
    /// A LID of a saved topology now belongs to another port. It is not read.
    #[non_exhaustive]
    StaleLid {
        /// The LID.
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
        lid: Lid,
    },
    /// The node at a LID lacks the port that was asked for.
    #[non_exhaustive]
    NoSuchPort {
        /// The LID.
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
