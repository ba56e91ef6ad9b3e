//! The list of a fabric's ports, each with its link.

use std::fmt::{self, Display, Formatter};

use mad_topology::{Link, Name, NodeId, PortRef, Topology};
use serde::{Serialize, Serializer};

use crate::{Discovered, Place, Problems, VERSION};

/// Which ports [`Links`] has. With neither flag, it has all.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Listed {
    /// The ports that are down.
    pub down: bool,
    /// One end of each degraded link.
    pub degraded: bool,
    /// Only those of this node.
    pub node: Option<NodeId>,
}

/// Every port of each switch, and each port of another node by which discovery reached it.
///
/// `Display` lists them by node. As JSON it has `version` (1), `ports` and the keys of [`Problems`].
#[derive(Clone, Debug)]
pub struct Links<'a> {
    fabric: &'a Discovered,
    ports: Vec<PortRef>,
    /// The counts of all ports, of those that are down, and of degraded links.
    counts: [usize; 3],
}

impl<'a> Links<'a> {
    /// The ports of `fabric` that `listed` asks for.
    pub fn of(fabric: &'a Discovered, listed: Listed) -> Self {
        let topology = &fabric.topology;
        let mut nodes = topology.sorted();
        nodes.retain(|&(id, _)| listed.node.is_none_or(|node| node == id));
        let (mut ports, mut counts) = (Vec::new(), [0; 3]);
        for (id, node) in nodes {
            for port in (1..=node.port_count()).map(|number| id.port(number)) {
                let (link, peer) = (topology.link(port), topology[port].peer());
                if !node.is_switch() && peer.is_none() && topology.origin() != Some(port) {
                    continue;
                }
                let order = |at: PortRef| (topology[at.node].kind(), topology[at.node].guid(), at);
                let is_first_end = |peer: PortRef| {
                    order(port) <= order(peer) || listed.node.is_some_and(|it| it != peer.node)
                };
                let (is_down, is_degraded) =
                    (link.is_down(), link.is_degraded() && peer.is_some_and(is_first_end));
                for (count, is_one) in counts.iter_mut().zip([true, is_down, is_degraded]) {
                    *count += usize::from(is_one);
                }
                let is_asked_for = listed.down && is_down || listed.degraded && is_degraded;
                if is_asked_for || !(listed.down || listed.degraded) {
                    ports.push(port);
                }
            }
        }
        Self { fabric, ports, counts }
    }

    /// The ports, each with its link.
    pub fn iter(&self) -> impl Iterator<Item = (PortRef, Link)> {
        self.ports.iter().map(|&port| (port, self.fabric.topology.link(port)))
    }
}

/// A port, and the LID that serves it.
#[derive(Serialize)]
struct End {
    #[serde(flatten)]
    place: Place,
    lid: u16,
}

impl End {
    fn of(topology: &Topology, port: PortRef) -> Self {
        Self { place: Place::of(topology, port), lid: topology[topology.end_port(port)].lid.0 }
    }
}

impl Display for Links<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let topology = &self.fabric.topology;
        let mut heading = None;
        for (port, link) in self.iter() {
            let (node, own) = (&topology[port.node], topology.end_port(port));
            if heading.replace(own) != Some(own) {
                let (name, lid) = (Name::or(&node.name, &node.description), topology[own].lid);
                writeln!(f, "{} {} \"{name}\", LID {lid}", node.kind().name(), node.guid())?;
            }
            write!(f, "  port {:<3} {link}", port.number)?;
            match topology[port].peer().map(|peer| End::of(topology, peer)) {
                Some(End { place, lid }) => writeln!(f, " to {place}, LID {lid}")?,
                None if link.is_down() || link.state.is_none() => writeln!(f)?,
                None => writeln!(f, " to a node that is unknown")?,
            }
        }
        let [all, down, degraded] = self.counts;
        writeln!(f, "Ports: {all}; down: {down}; degraded links: {degraded}")
    }
}

impl Serialize for Links<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            version: u32,
            #[serde(serialize_with = "each_port")]
            ports: &'a Links<'a>,
            #[serde(flatten)]
            problems: &'a Problems,
        }

        #[derive(Serialize)]
        struct JsonPort {
            #[serde(flatten)]
            end: End,
            #[serde(flatten)]
            link: Link,
            peer: Option<End>,
        }

        fn each_port<S: Serializer>(links: &Links<'_>, to: S) -> Result<S::Ok, S::Error> {
            let topology = &links.fabric.topology;
            to.collect_seq(links.iter().map(|(port, link)| JsonPort {
                end: End::of(topology, port),
                link,
                peer: topology[port].peer().map(|peer| End::of(topology, peer)),
            }))
        }

        Json { version: VERSION, ports: self, problems: &self.fabric.problems }
            .serialize(serializer)
    }
}
