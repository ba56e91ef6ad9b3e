//! The writer of Graphviz's language.

use std::fmt::{self, Display, Formatter};

use crate::write::{quoted_id, rate};
use crate::{Node, NodeKind, Topology};

impl Topology {
    /// The fabric as a graph for Graphviz. Each edge shows its two port numbers and its rate.
    pub fn dot(&self) -> impl Display {
        fmt::from_fn(|f| {
            f.write_str("graph fabric {\n  overlap=false;\n  edge [fontsize=8];\n")?;
            let nodes = self.sorted();
            nodes.iter().try_for_each(|node| write_node(f, node))?;
            nodes.iter().try_for_each(|node| self.write_edges(f, node))?;
            f.write_str("}\n")
        })
    }

    /// Writes the cables of which `node` is the end that sorts first.
    fn write_edges(&self, f: &mut Formatter<'_>, node: &Node) -> fmt::Result {
        for (number, port, peer) in node.linked_ports() {
            let far = &self[peer.node];
            if (node.kind(), node.guid(), number) <= (far.kind(), far.guid(), peer.number) {
                write!(f, "  {} -- {} ", quoted_id(node), quoted_id(far))?;
                let (head, rate) = (peer.number, rate(port));
                writeln!(f, "[taillabel={number}, headlabel={head}, label=\"{rate}\"];")?;
            }
        }
        Ok(())
    }
}

fn write_node(f: &mut Formatter<'_>, node: &Node) -> fmt::Result {
    let shape = match node.kind() {
        NodeKind::Switch => "box",
        NodeKind::Adapter => "ellipse",
        NodeKind::Router => "hexagon",
    };
    // Graphviz expands backslashes and HTML entities even in a quoted label.
    let name = node.description.to_string();
    let name = name.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    writeln!(f, "  {} [shape={shape}, label=\"{name}\\n{}\"];", quoted_id(node), node.guid())
}
