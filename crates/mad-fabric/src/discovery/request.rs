//! What discovery asks.

use mad_wire::smp::{
    MlnxExtendedPortInfo, NodeDescription, NodeInfo, PortInfo, Subnet, SwitchInfo,
};
use mad_wire::{
    Attribute, AttributeId, DirectedRoute, Layout, Mad, MadHeader, ManagementClass, Method,
};

/// Names a request until its outcome is in. A discovery never uses a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u32);

/// A Get to send by directed route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// To be given back with the outcome.
    pub token: Token,
    /// The way from the local port.
    pub route: DirectedRoute,
    /// The attribute to get.
    pub attribute: AttributeId,
    /// The attribute's modifier.
    pub modifier: u32,
}

impl Request {
    /// The SMP, with a transaction ID and an M_Key of zero.
    pub fn to_mad(&self) -> Mad {
        let header = MadHeader::of(Subnet::CLASS, Subnet::VERSION, Method::GET, self.attribute);
        let mut mad = Mad::new(header);
        mad.header.set_attribute_modifier(self.modifier);
        mad.set_route(&self.route);
        mad
    }
}

/// What is asked about a port that is already known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// Who is at the far end of its cable.
    Neighbor,
    Description,
    Switch,
    Port,
    Fdr10,
}

impl Question {
    pub(super) fn attribute(self) -> (AttributeId, &'static str) {
        match self {
            Self::Neighbor => (NodeInfo::ID, NodeInfo::NAME),
            Self::Description => (NodeDescription::ID, NodeDescription::NAME),
            Self::Switch => (SwitchInfo::ID, SwitchInfo::NAME),
            Self::Port => (PortInfo::ID, PortInfo::NAME),
            Self::Fdr10 => (MlnxExtendedPortInfo::ID, MlnxExtendedPortInfo::NAME),
        }
    }

    pub(super) fn modifier(self, port: u8) -> u32 {
        if matches!(self, Self::Port | Self::Fdr10) { port.into() } else { 0 }
    }
}

/// Whether a device has Mellanox's ExtendedPortInfo. Others may give its ID another meaning.
///
/// These are the devices that ibnetdiscover 44 asks, so both tell FDR10 from QDR on the same ports.
pub(super) fn tells_fdr10(vendor_id: u32, device_id: u16) -> bool {
    const BULL: u32 = 0x119f;
    match device_id {
        // ConnectX-3 to ConnectX-6, and BlueField.
        0x1003..=0x101b | 0xa2d2 => true,
        // SwitchX to Quantum.
        0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0 => true,
        // The same adapters, and then the same switches, under Bull's name.
        0x1b33
        | 0x1b40
        | 0x1b41
        | 0x1b60
        | 0x1b61
        | 0x1b73
        | 0x1b83
        | 0x1b93
        | 0x1b94
        | 0x1bb4
        | 0x1bb5
        | 0x1bc4..=0x1bc6 => vendor_id == BULL,
        0x1b02 | 0x1b50 | 0x1ba0 | 0x1bd0..=0x1bd5 | 0x1bf0 => vendor_id == BULL,
        _ => false,
    }
}
