//! The type of service and the RoCE version that an operator chooses for a port.

use mad_agent::{GidKind, Port};

use crate::PortChoice;

/// Defaults for some RoCE ports. What is left out comes from rdma_cm's tree in configfs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoceDefaults {
    /// The ports that they are for.
    pub ports: PortChoice,
    /// The type of service of a path for which the program sets none: the DSCP times four, plus
    /// the ECN bits.
    pub tos: Option<u8>,
    /// [`GidKind::RoceV1`] or [`GidKind::RoceV2`].
    pub version: Option<GidKind>,
}

/// The defaults for one port go before those for its device, and those before the ones for all.
pub(crate) fn apply(all: &[RoceDefaults], port: &mut Port) {
    let mut chosen: Vec<_> =
        all.iter().filter(|it| port.is_roce() && it.ports.allows(port)).collect();
    chosen.sort_by_key(|it| (it.ports.device.is_some(), it.ports.number.is_some()));
    for defaults in chosen {
        port.default_tos = defaults.tos.unwrap_or(port.default_tos);
        port.default_gid_kind = defaults.version.or(port.default_gid_kind);
    }
}
