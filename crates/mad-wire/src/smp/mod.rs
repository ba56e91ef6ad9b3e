//! Subnet management packets, which travel on QP0 (IBTA volume 1, chapter 14).
//!
//! An attribute has the same 64 bytes whether the SMP is routed by LID or along a
//! [`DirectedRoute`]. Each attribute says what its modifier is. Where it does not, that is zero.

mod header;
mod link;
mod node;
mod port;
mod route;
mod tables;

pub use header::{DirectedHeader, SmpHeader};
pub use link::{
    ExtendedSpeeds, ExtendedSpeeds2, LinkSpeed, LinkWidth, LinkWidths, MlnxSpeeds, Speeds,
};
pub use node::{NodeDescription, NodeInfo, NodeType, SmInfo, SmState, SwitchInfo};
pub use port::{
    Capabilities, Capabilities2, GidPrefix, MlnxExtendedPortInfo, PhysicalState, PortInfo,
    PortState, SecondExtendedSpeed, VirtualLanes,
};
pub use route::DirectedRoute;
pub use tables::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, PKeyTable, SlToVlTable,
    VlArbitrationTable, VlWeight,
};

use crate::attribute::attributes;
use crate::{Class, InClass, ManagementClass, Notice};

/// The subnet management class, routed either way.
#[derive(Clone, Copy, Debug)]
pub enum Subnet {}

impl ManagementClass for Subnet {
    const CLASS: Class = Class::SUBNET_LID_ROUTED;
    const VERSION: u8 = 1;
}

/// The notice that a node sends to its subnet manager.
pub type Trap = InClass<Subnet, Notice>;

attributes! { Subnet, shared [Trap]:
    NodeDescription = 0x0010,
    NodeInfo = 0x0011,
    SwitchInfo = 0x0012,
    GuidInfo = 0x0014,
    PortInfo = 0x0015,
    PKeyTable = 0x0016,
    SlToVlTable = 0x0017,
    VlArbitrationTable = 0x0018,
    LinearForwardingTable = 0x0019,
    MulticastForwardingTable = 0x001b,
    SmInfo = 0x0020,
    MlnxExtendedPortInfo = 0xff90,
}
