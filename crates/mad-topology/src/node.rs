//! Nodes and ports, and the handles that name them.

use std::num::NonZeroU32;

use mad_wire::smp::{LinkSpeed, LinkWidth, NodeType};
use mad_wire::{Guid, Lid, Oui, Text};

use crate::Name;
use crate::link::Status;

/// A node's place in one [`Topology`](crate::Topology).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(NonZeroU32);

impl NodeId {
    pub(crate) fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    /// How many nodes were added before this one. It suits tables kept beside the topology.
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// This node's port `number`.
    pub fn port(self, number: u8) -> PortRef {
        PortRef { node: self, number }
    }
}

/// A port's place in one [`Topology`](crate::Topology).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortRef {
    /// The node that has the port.
    pub node: NodeId,
    /// The port's number. Cables plug into those from 1, and 0 is a switch's own.
    pub number: u8,
}

/// What a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeKind {
    /// It passes packets on, and has one address, on port 0.
    Switch,
    /// A channel adapter. Each port has an address.
    Adapter,
    /// It joins subnets. Within one, it looks like an adapter.
    Router,
}

impl NodeKind {
    /// The kind that NodeInfo means by `code`, if any.
    pub fn from_type(code: NodeType) -> Option<Self> {
        [Self::Switch, Self::Adapter, Self::Router].into_iter().find(|&kind| code == kind.into())
    }

    /// `switch`, `adapter` or `router`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Adapter => "adapter",
            Self::Router => "router",
        }
    }
}

impl From<NodeKind> for NodeType {
    fn from(kind: NodeKind) -> Self {
        match kind {
            NodeKind::Switch => Self::SWITCH,
            NodeKind::Adapter => Self::CA,
            NodeKind::Router => Self::ROUTER,
        }
    }
}

/// A switch, an adapter or a router.
#[derive(Clone, Debug)]
pub struct Node {
    kind: NodeKind,
    guid: Guid,
    /// Indexed by number. Only a switch uses the first.
    pub(crate) ports: Box<[Port]>,
    /// Shared by the nodes of one chassis or host. Zero if it has none.
    pub system_image_guid: Guid,
    /// The vendor.
    pub vendor_id: Oui,
    /// The vendor's number for the device.
    pub device_id: u16,
    /// What the node calls itself. It can be any bytes.
    pub description: Text<64>,
    /// What the operator calls it. Text for people shows that in place of the description.
    pub name: Option<Name>,
    /// Whether a switch's port 0 can do all that an adapter's port can.
    pub enhanced_port0: bool,
}

impl Node {
    pub(crate) fn new(kind: NodeKind, guid: Guid, port_count: u8) -> Self {
        Self {
            kind,
            guid,
            ports: vec![Port::default(); usize::from(port_count) + 1].into(),
            system_image_guid: Guid(0),
            vendor_id: Oui::default(),
            device_id: 0,
            description: Text([0; 64]),
            name: None,
            enhanced_port0: false,
        }
    }

    /// What the node is.
    pub fn kind(&self) -> NodeKind {
        self.kind
    }

    /// Whether it is a switch.
    pub fn is_switch(&self) -> bool {
        self.kind == NodeKind::Switch
    }

    /// The node GUID.
    pub fn guid(&self) -> Guid {
        self.guid
    }

    /// How many ports take a cable. A switch's port 0 does not count.
    pub fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    /// Port `number`, if the node has it.
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number)).filter(|_| number > 0 || self.is_switch())
    }

    /// The port whose GUID, LID and LMC stand for port `number`: port 0 on a switch, else itself.
    pub fn end_port(&self, number: u8) -> Option<&Port> {
        self.port(number).map(|port| if self.is_switch() { &self.ports[0] } else { port })
    }

    /// Each port that has a cable: its number, the port, and the cable's far end.
    pub fn linked_ports(&self) -> impl Iterator<Item = (u8, &Port, PortRef)> {
        (0..=u8::MAX).zip(&self.ports).filter_map(|(n, port)| Some((n, port, port.peer?)))
    }

    /// Gives each end port the GUID that ibsim would: the node's plus the port's number.
    pub(crate) fn derive_port_guids(&mut self) {
        let numbers = if self.is_switch() { 0..=0 } else { 1..=self.port_count() };
        for number in numbers {
            self.ports[usize::from(number)].guid = Guid(self.guid.0.wrapping_add(number.into()));
        }
    }
}

/// One port. A switch has its GUID, LID and LMC on port 0 alone: see [`Node::end_port`].
#[derive(Clone, Debug, Default)]
pub struct Port {
    /// The port GUID, or zero if unknown.
    pub guid: Guid,
    /// The first LID, or zero until a subnet manager gives one.
    pub lid: Lid,
    /// The port has 2 to this power LIDs.
    pub lmc: u8,
    /// The link's width, if known.
    pub width: Option<LinkWidth>,
    /// The link's speed as this end tells it, if known. Only some devices tell FDR10 from QDR.
    pub speed: Option<LinkSpeed>,
    pub(crate) peer: Option<PortRef>,
    pub(crate) status: Option<Status>,
}

impl Port {
    /// The far end of the cable. A loopback plug makes a port its own peer.
    pub fn peer(&self) -> Option<PortRef> {
        self.peer
    }
}
