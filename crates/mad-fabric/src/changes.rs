//! What has changed in a fabric since its topology was saved.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use mad_topology::{LinkRate, Name, Node, PortRef, Topology};
use mad_wire::smp::LinkSpeed;
use mad_wire::{Guid, Text};
use serde::Serialize;

use crate::{Discovered, Place, Problems, VERSION};

/// One difference between two topologies. Nodes are told by their GUIDs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line describes its fields")]
pub enum Change {
    /// A node has gone. Its cables are listed too.
    NodeRemoved { node_kind: &'static str, guid: Guid, description: Text<64>, name: Option<Name> },
    /// A node has come. Its cables are listed too.
    NodeAdded { node_kind: &'static str, guid: Guid, description: Text<64>, name: Option<Name> },
    /// The cable between these ports has gone.
    CableRemoved { ends: [Place; 2] },
    /// There is a new cable between these ports.
    CableAdded { ends: [Place; 2] },
    /// The cable in `port` led to `was`, and leads to `now`. An adapter that has moved is `port`.
    CableMoved { port: Place, was: Place, now: Place },
    /// The link between these ports has another width or speed.
    RateChanged { ends: [Place; 2], was: LinkRate, now: LinkRate },
}

/// The differences between a saved topology and a discovery.
///
/// `Display` has a line for each. As JSON it has `version` (1), `changes` and the keys of
/// [`Problems`].
#[derive(Clone, Debug, Serialize)]
pub struct Changes<'a> {
    version: u32,
    /// Nodes first, then cables, then rates.
    pub changes: Vec<Change>,
    #[serde(flatten)]
    problems: &'a Problems,
}

/// Each cable once and in a fixed order, with any adapter's end first, and those cables first.
fn cables(topology: &Topology) -> Vec<[PortRef; 2]> {
    let order = |at: &PortRef| {
        let node = &topology[at.node];
        (node.is_switch(), node.guid(), at.number)
    };
    let mut cables: Vec<_> = topology.links().map(<[PortRef; 2]>::from).collect();
    cables.iter_mut().for_each(|ends| ends.sort_by_key(order));
    cables.sort_unstable_by_key(|ends| order(&ends[0]));
    cables
}

/// The same port in another topology, if that has it.
fn same_port(port: PortRef, from: &Topology, to: &Topology) -> Option<PortRef> {
    let node = to.find(from[port.node].guid())?;
    to[node].port(port.number).map(|_| node.port(port.number))
}

/// The same cable in another topology, if that has it.
fn same_cable([a, b]: [PortRef; 2], from: &Topology, to: &Topology) -> Option<[PortRef; 2]> {
    let (a, b) = (same_port(a, from, to)?, same_port(b, from, to)?);
    (to[a].peer() == Some(b)).then_some([a, b])
}

fn nodes_only_in<'a>(one: &'a Topology, other: &Topology) -> impl Iterator<Item = &'a Node> {
    let nodes = one.sorted().into_iter().map(|(_, node)| node);
    nodes.filter(|node| other.find(node.guid()).is_none())
}

/// The rate of a cable. Only one end may be able to tell FDR10 from QDR.
fn rate(topology: &Topology, ends: [PortRef; 2]) -> LinkRate {
    let [near, far] = ends.map(|end| topology.link(end).rate);
    if far.speed == Some(LinkSpeed::Fdr10) || near == LinkRate::default() { far } else { near }
}

impl<'a> Changes<'a> {
    /// What is different in `fabric`. A node that a partial discovery missed counts as gone.
    pub fn since(earlier: &Topology, fabric: &'a Discovered) -> Self {
        let (old, new) = (earlier, &fabric.topology);
        let mut changes = Vec::from_iter(nodes_only_in(old, new).map(|node| Change::NodeRemoved {
            node_kind: node.kind().name(),
            guid: node.guid(),
            description: node.description,
            name: node.name.clone(),
        }));
        changes.extend(nodes_only_in(new, old).map(|node| Change::NodeAdded {
            node_kind: node.kind().name(),
            guid: node.guid(),
            description: node.description,
            name: node.name.clone(),
        }));

        let places = |topology: &Topology, ends: [_; 2]| ends.map(|end| Place::of(topology, end));
        // The ends of the new cables that a move accounts for.
        let (mut moved, mut rates) = (HashSet::new(), Vec::new());
        for ends @ [a, b] in cables(old) {
            if let Some(kept) = same_cable(ends, old, new) {
                let (was, now) = (rate(old, ends), rate(new, kept));
                if was != now && was != LinkRate::default() && now != LinkRate::default() {
                    rates.push(Change::RateChanged { ends: places(new, kept), was, now });
                }
                continue;
            }
            // A cable to a node that came or went is a replacement, and no move.
            let as_move = |(stays, was): (PortRef, PortRef)| {
                let stays = same_port(stays, old, new).filter(|port| !moved.contains(port))?;
                let now = new[stays].peer()?;
                same_port(was, old, new).and(same_port(now, new, old)).map(|_| (stays, was, now))
            };
            changes.push(match [(a, b), (b, a)].into_iter().find_map(as_move) {
                Some((stays, was, now)) => {
                    moved.extend([stays, now]);
                    let [port, now] = places(new, [stays, now]);
                    Change::CableMoved { port, was: Place::of(old, was), now }
                }
                None => Change::CableRemoved { ends: places(old, ends) },
            });
        }
        let mut added = cables(new);
        added.retain(|&ends| same_cable(ends, new, old).is_none() && !moved.contains(&ends[0]));
        changes
            .extend(added.into_iter().map(|ends| Change::CableAdded { ends: places(new, ends) }));
        changes.extend(rates);
        Self { version: VERSION, changes, problems: &fabric.problems }
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeRemoved { node_kind, guid, description, name } => {
                write!(f, "gone:    {node_kind} {guid} \"{}\"", Name::or(name, description))
            }
            Self::NodeAdded { node_kind, guid, description, name } => {
                write!(f, "new:     {node_kind} {guid} \"{}\"", Name::or(name, description))
            }
            Self::CableRemoved { ends: [a, b] } => write!(f, "gone:    cable from {a} to {b}"),
            Self::CableAdded { ends: [a, b] } => write!(f, "new:     cable from {a} to {b}"),
            Self::CableMoved { port, was, now } => {
                write!(f, "moved:   {port} was cabled to {was}, and now is to {now}")
            }
            Self::RateChanged { ends: [a, b], was, now } => {
                write!(f, "changed: link from {a} to {b} was {was}, and now is {now}")
            }
        }
    }
}

impl Display for Changes<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.changes.iter().try_for_each(|change| writeln!(f, "{change}"))?;
        writeln!(f, "Changes: {}", self.changes.len())
    }
}
