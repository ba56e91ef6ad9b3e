//! The graph.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use mad_wire::Guid;

use crate::{Node, NodeId, NodeKind, Port, PortRef};

/// Nodes with distinct GUIDs, and cables that each have two ends.
///
/// Index it with a [`NodeId`] or a [`PortRef`]. As with a slice, that panics if there is no such
/// node or port; [`Node::port`] does not.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub(crate) nodes: Vec<Node>,
    by_guid: HashMap<Guid, NodeId>,
    port_count: usize,
    origin: Option<PortRef>,
}

/// Why a [`Topology`] cannot be built as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// This node has the GUID already.
    #[error("another node has the same GUID")]
    DuplicateGuid(NodeId),
    /// It would exceed [`Topology::MAX_NODES`] or [`Topology::MAX_PORTS`].
    #[error(
        "a topology holds at most {} nodes and {} ports",
        Topology::MAX_NODES,
        Topology::MAX_PORTS
    )]
    TooLarge,
    /// The node has no such port for a cable.
    #[error("the node has no port {} for a cable", .0.number)]
    NoSuchPort(PortRef),
    /// This port has a cable to somewhere else.
    #[error("port {} has another cable", .0.number)]
    PortTaken(PortRef),
    /// No fat tree has this radix.
    #[error("a fat tree needs an even radix from 2 to {}, not {}", Topology::MAX_RADIX, .0)]
    BadRadix(u8),
}

impl Topology {
    /// The most nodes. A subnet has LIDs for 49,151.
    pub const MAX_NODES: usize = 1 << 16;
    /// The most ports of all nodes together. The largest fat tree has 263,424.
    pub const MAX_PORTS: usize = 1 << 21;

    /// A topology with no nodes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node with ports 1 to `ports`. All else about it starts as zero.
    pub fn add_node(
        &mut self,
        kind: NodeKind,
        guid: Guid,
        ports: u8,
    ) -> Result<NodeId, BuildError> {
        if let Some(other) = self.find(guid) {
            return Err(BuildError::DuplicateGuid(other));
        }
        let port_count = self.port_count + usize::from(ports);
        if self.nodes.len() == Self::MAX_NODES || port_count > Self::MAX_PORTS {
            return Err(BuildError::TooLarge);
        }
        let id = NodeId::new(self.nodes.len());
        self.nodes.push(Node::new(kind, guid, ports));
        self.by_guid.insert(guid, id);
        self.port_count = port_count;
        Ok(id)
    }

    /// Puts a cable between two ports, unless it is there already.
    pub fn connect(&mut self, a: PortRef, b: PortRef) -> Result<(), BuildError> {
        for (end, other) in [(a, b), (b, a)] {
            let port = self.nodes.get(end.node.index()).and_then(|node| node.port(end.number));
            let port = port.filter(|_| end.number > 0).ok_or(BuildError::NoSuchPort(end))?;
            if port.peer.is_some_and(|peer| peer != other) {
                return Err(BuildError::PortTaken(end));
            }
        }
        self[a].peer = Some(b);
        self[b].peer = Some(a);
        Ok(())
    }

    /// Pulls the cable out of `port`, and returns where it led.
    pub fn disconnect(&mut self, port: PortRef) -> Option<PortRef> {
        let peer = self[port].peer.take()?;
        self[peer].peer = None;
        Some(peer)
    }

    /// The port from which the fabric was discovered, if known.
    pub fn origin(&self) -> Option<PortRef> {
        self.origin
    }

    /// Records the port from which the fabric was discovered.
    ///
    /// # Panics
    ///
    /// If there is no such port.
    pub fn set_origin(&mut self, port: PortRef) {
        assert!(self[port.node].port(port.number).is_some(), "the origin must exist");
        self.origin = Some(port);
    }

    /// The nodes, in the order in which they were added.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId::new(index), node))
    }

    /// Each cable once.
    pub fn links(&self) -> impl Iterator<Item = (PortRef, PortRef)> {
        self.nodes()
            .flat_map(|(id, node)| node.linked_ports().map(move |(n, _, peer)| (id.port(n), peer)))
            .filter(|(near, far)| near <= far)
    }

    /// The node with this node GUID.
    pub fn find(&self, guid: Guid) -> Option<NodeId> {
        self.by_guid.get(&guid).copied()
    }

    /// The first node with exactly this description. It searches them all.
    pub fn find_described(&self, description: &str) -> Option<NodeId> {
        let matches = |node: &Node| node.description.as_bytes() == description.as_bytes();
        self.nodes.iter().position(matches).map(NodeId::new)
    }

    /// Switches, adapters, then routers, each by GUID: one fabric always gives the same order.
    pub fn sorted(&self) -> Vec<(NodeId, &Node)> {
        let mut nodes: Vec<_> = self.nodes().collect();
        nodes.sort_unstable_by_key(|(_, node)| (node.kind(), node.guid()));
        nodes
    }

    /// The port that holds the address of `port`: port 0 on a switch, else itself.
    pub fn end_port(&self, port: PortRef) -> PortRef {
        if self[port.node].is_switch() { port.node.port(0) } else { port }
    }
}

impl Index<NodeId> for Topology {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Topology {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}

impl Index<PortRef> for Topology {
    type Output = Port;

    fn index(&self, port: PortRef) -> &Port {
        &self[port.node].ports[usize::from(port.number)]
    }
}

impl IndexMut<PortRef> for Topology {
    fn index_mut(&mut self, port: PortRef) -> &mut Port {
        &mut self[port.node].ports[usize::from(port.number)]
    }
}
