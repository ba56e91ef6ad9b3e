//! What holds for a whole stack.

use std::path::PathBuf;
use std::time::Duration;

use mad_agent::Limits;
use mad_capture::Capture;
use mad_cm::Mode;

use crate::{AddressMap, PortChoice, RoceDefaults};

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
    /// The ports whose CM class may be taken. If there are none, all may. A port that was taken is
    /// kept when its device is renamed.
    pub cm_ports: Vec<PortChoice>,
    /// The default type of service and version of RoCE ports.
    pub roce_defaults: Vec<RoceDefaults>,
    /// How long a REQ waits for a service whose listener closed in the last 10 s, before it is
    /// rejected. Zero by default, and at least 500 ms in a daemon.
    pub relisten_grace: Duration,
    /// Whether the CM is the daemon's or the stack's own. Through a daemon, its settings hold.
    pub access: Access,
    /// The daemon's folder, if not `$MADSTACK_RUNTIME_DIR` or else `/run/madstack`.
    pub runtime_dir: Option<PathBuf>,
    /// Where to record each MAD that is sent or received. A daemon's client cannot have this.
    pub capture: Option<Capture>,
}

/// Whose CM a stack uses. Other classes always go to the port directly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// The daemon's, if one is running or is being restarted. Otherwise the stack's own.
    #[default]
    Auto,
    /// The daemon's.
    Daemon,
    /// The stack's own, which no other program can then share.
    Direct,
}

impl Config {
    /// Sets whose CM is used.
    #[must_use]
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Records each MAD that is sent or received.
    #[must_use]
    pub fn capture(self, capture: Capture) -> Self {
        Self { capture: Some(capture), ..self }
    }

    /// Speaks the CM on a vendor class, which works while the kernel's `ib_cm` is loaded. Only
    /// madstack peers that do the same will answer.
    #[must_use]
    pub fn beside_kernel(mut self) -> Self {
        self.cm.mode = Mode::BESIDE_KERNEL;
        self
    }
}
