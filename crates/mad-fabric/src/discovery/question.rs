//! What discovery asks.

use mad_wire::smp::{MlnxExtendedPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad_wire::{Attribute, AttributeId, Layout};

/// What is asked about a port that is already known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SmpQuery {
    /// Who is at the far end of its cable.
    Neighbor,
    Description,
    Switch,
    Port,
    Fdr10,
}

impl SmpQuery {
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
