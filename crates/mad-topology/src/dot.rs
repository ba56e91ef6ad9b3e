//! The writer of Graphviz's language.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display, Formatter};

use mad_wire::Guid;

use crate::write::{quoted_id, rate};
use crate::{Name, Node, NodeId, NodeKind, PortRef, Topology};

const DEGRADED: &str = "color=darkorange, fontcolor=darkorange3, penwidth=3";
const INACTIVE: &str = "color=blue, fontcolor=blue, style=dotted, penwidth=2";
/// For the nodes at a fault's ends, since in a large graph other nodes can hide its line.
const AT_DEGRADED: &str = "style=filled, fillcolor=orange";
const AT_LOST: &str = "style=filled, fillcolor=salmon";
const LOST: &str = "color=red, fontcolor=red, style=dashed, penwidth=3";

/// A fabric as a graph for Graphviz, which `Display` writes.
///
/// A degraded link is orange, and one that is up but not active is dotted and blue. A switch lists
/// its ports that are down.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dot<'a> {
    topology: &'a Topology,
    earlier: Option<&'a Topology>,
    is_folded: bool,
}

impl Topology {
    /// The fabric as a graph for Graphviz. Each edge shows its two port numbers and its rate.
    pub fn dot(&self) -> Dot<'_> {
        Dot { topology: self, earlier: None, is_folded: false }
    }
}

impl<'a> Dot<'a> {
    /// Draws only what a large fabric has room for. An adapter whose links are healthy becomes a
    /// count in its switch, and the healthy cables between two switches become one plain line.
    pub fn folded(self) -> Self {
        Self { is_folded: true, ..self }
    }

    /// Also draws the nodes and cables of `earlier` that are gone, dashed and red.
    pub fn since(self, earlier: &'a Topology) -> Self {
        Self { earlier: Some(earlier), ..self }
    }

    /// The cables of the earlier topology that this one lacks.
    fn lost_cables(&self) -> Vec<[(&'a Node, u8); 2]> {
        let Some(earlier) = self.earlier else { return Vec::new() };
        let now = self.topology;
        let far_end = |(node, number): (&Node, u8)| {
            let peer = now[now.find(node.guid())?].port(number)?.peer()?;
            Some((now[peer.node].guid(), peer.number))
        };
        let cables = earlier.links().map(|(a, b)| [a, b].map(|it| (&earlier[it.node], it.number)));
        cables.filter(|&[near, far]| far_end(near) != Some((far.0.guid(), far.1))).collect()
    }

    fn style(&self, port: PortRef) -> Option<&'static str> {
        let link = self.topology.link(port);
        link.is_degraded().then_some(DEGRADED).or(link.is_inactive().then_some(INACTIVE))
    }

    /// The adapters that are only counted.
    fn hidden(&self, damaged: &HashSet<Guid>) -> HashSet<NodeId> {
        let topology = self.topology;
        let is_healthy = |&(id, node): &(NodeId, &Node)| {
            node.kind() == NodeKind::Adapter
                && !damaged.contains(&node.guid())
                && node.linked_ports().next().is_some()
                && node.linked_ports().all(|(number, _, peer)| {
                    topology[peer.node].is_switch() && !topology.link(id.port(number)).is_degraded()
                })
        };
        topology.nodes().filter(|it| self.is_folded && is_healthy(it)).map(|(id, _)| id).collect()
    }

    /// The lines of a node's label below its name and its GUID.
    fn remarks(&self, id: NodeId, hidden: &HashSet<NodeId>) -> String {
        let node = &self.topology[id];
        let adapters = node.linked_ports().filter(|(.., peer)| hidden.contains(&peer.node));
        let down = (1..=node.port_count()).filter(|&n| self.topology.link(id.port(n)).is_down());
        let adapters = match adapters.count() {
            0 => String::new(),
            1 => "\\n1 adapter".into(),
            count => format!("\\n{count} adapters"),
        };
        match down.collect::<Vec<_>>() {
            down if down.is_empty() => adapters,
            down => format!("{adapters}\\ndown: {}", ranges(&down)),
        }
    }

    /// Writes the cables of which `id` is the end that sorts first.
    fn write_edges(
        &self,
        f: &mut Formatter<'_>,
        id: NodeId,
        hidden: &HashSet<NodeId>,
    ) -> fmt::Result {
        let (node, mut bundles) = (&self.topology[id], BTreeMap::<_, usize>::new());
        for (number, port, peer) in node.linked_ports() {
            let (far, link) = (&self.topology[peer.node], self.topology.link(id.port(number)));
            if hidden.contains(&peer.node)
                || (node.kind(), node.guid(), number) > (far.kind(), far.guid(), peer.number)
            {
                continue;
            }
            let style = self.style(id.port(number));
            if self.is_folded && !link.is_degraded() {
                *bundles.entry((far.guid(), peer.node, style)).or_default() += 1;
                continue;
            }
            let best = link.could_be.map(|best| format!("\\ncould be {best}")).unwrap_or_default();
            let label = format!("{}{best}", rate(port));
            write_edge(f, [(node, number), (far, peer.number)], &label, style)?;
        }
        bundles.into_iter().try_for_each(|((_, far, style), cables)| {
            let (near, far) = (quoted_id(node), quoted_id(&self.topology[far]));
            let style = style.unwrap_or("color=\"#00000030\"");
            writeln!(f, "  {near} -- {far} [tooltip=\"cables: {cables}\", {style}];")
        })
    }
}

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("graph fabric {\n")?;
        if !self.is_folded {
            f.write_str("  rankdir=LR;\n  ranksep=1.5;\n  overlap=false;\n  edge [fontsize=8];\n")?;
        } else {
            // Ranks would put a hundred switches into one row, and take minutes for their edges.
            f.write_str(
                "  layout=sfdp;\n  overlap=prism;\n  sep=\"+16\";\n  outputorder=edgesfirst;\n",
            )?;
            f.write_str("  node [style=filled, fillcolor=white];\n  edge [fontsize=14];\n")?;
        }
        let lost = self.lost_cables();
        let mut ends: Vec<_> = lost.iter().flatten().map(|&(node, _)| node).collect();
        let damaged = ends.iter().map(|node| node.guid()).collect();
        let hidden = self.hidden(&damaged);
        let mut nodes = self.topology.sorted();
        nodes.retain(|(id, _)| !hidden.contains(id));
        for &(id, node) in &nodes {
            let mut links = node.linked_ports().map(|(n, ..)| self.topology.link(id.port(n)));
            let style = links.any(|link| link.is_degraded()).then_some(AT_DEGRADED);
            let style = damaged.contains(&node.guid()).then_some(AT_LOST).or(style);
            write_node(f, node, &self.remarks(id, &hidden), style)?;
        }
        ends.retain(|node| self.topology.find(node.guid()).is_none());
        ends.sort_unstable_by_key(|node| node.guid());
        ends.dedup_by_key(|node| node.guid());
        ends.into_iter().try_for_each(|node| write_node(f, node, "\\ngone", Some(LOST)))?;

        nodes.iter().try_for_each(|&(id, _)| self.write_edges(f, id, &hidden))?;
        lost.into_iter().try_for_each(|ends| write_edge(f, ends, "gone", Some(LOST)))?;
        f.write_str("}\n")
    }
}

/// Such as `2, 5-8`, with a new line after every six.
fn ranges(numbers: &[u8]) -> String {
    let runs = numbers.chunk_by(|a, b| b - a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let runs: Vec<_> = runs.collect();
    runs.chunks(6).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\\n")
}

fn write_node(
    f: &mut Formatter<'_>,
    node: &Node,
    remarks: &str,
    style: Option<&str>,
) -> fmt::Result {
    let shape = match node.kind() {
        NodeKind::Switch => "box",
        NodeKind::Adapter => "ellipse",
        NodeKind::Router => "hexagon",
    };
    // Graphviz expands backslashes and HTML entities even in a quoted label.
    let name = Name::or(&node.name, &node.description).to_string();
    let name = name.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let (id, guid) = (quoted_id(node), node.guid());
    write!(f, "  {id} [shape={shape}, label=\"{name}\\n{guid}{remarks}\"")?;
    end_attributes(f, style)
}

fn write_edge(
    f: &mut Formatter<'_>,
    [(near, tail), (far, head)]: [(&Node, u8); 2],
    label: &str,
    style: Option<&str>,
) -> fmt::Result {
    let (near, far) = (quoted_id(near), quoted_id(far));
    write!(f, "  {near} -- {far} [taillabel={tail}, headlabel={head}, label=\"{label}\"")?;
    end_attributes(f, style)
}

fn end_attributes(f: &mut Formatter<'_>, style: Option<&str>) -> fmt::Result {
    style.iter().try_for_each(|style| write!(f, ", {style}"))?;
    f.write_str("];\n")
}
