//! What holds for a whole stack.

use mad_agent::Limits;
use mad_cm::Mode;

use crate::AddressMap;

/// The settings and limits of a stack.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// Those of the connection manager.
    pub cm: mad_cm::Config,
    /// Those of all other classes.
    pub limits: Limits,
    /// The GIDs of IP addresses on InfiniBand. It goes before the host's routes.
    pub address_map: AddressMap,
}

impl Config {
    /// Speaks the CM on a vendor class, which works while the kernel's `ib_cm` is loaded. Only
    /// madstack peers that do the same will answer.
    #[must_use]
    pub fn beside_kernel(mut self) -> Self {
        self.cm.mode = Mode::BESIDE_KERNEL;
        self
    }
}
