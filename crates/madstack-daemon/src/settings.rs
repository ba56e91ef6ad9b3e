//! What an operator can choose.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// The settings of a [`Daemon`](crate::Daemon).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Its folder, if not `$MADSTACK_RUNTIME_DIR` or else `/run/madstack`.
    pub runtime_dir: Option<PathBuf>,
    /// Whether it serves a simulated host, and no device.
    pub is_simulated: bool,
    /// The CM's mode, limits and timers, the ports to serve, and an address map.
    pub stack: mad_engine::Config,
    /// What each user may hold.
    pub quotas: Quotas,
    /// Lower ports need `CAP_NET_BIND_SERVICE`. 1,024 by default.
    pub first_unprivileged_port: u16,
    /// How long a predecessor's client is waited for while its process lives: 10 minutes by
    /// default. Then its connections are closed.
    pub return_time: Duration,
    /// How long a client may take over its hello: 10 s by default.
    pub frame_time: Duration,
    /// The file of Prometheus metrics, if not `.metrics.prom`. A relative path starts at the
    /// runtime folder.
    pub metrics_file: Option<PathBuf>,
    /// Where the metrics are served by HTTP, to anyone who can reach it. Nowhere by default.
    pub metrics_address: Option<SocketAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            runtime_dir: None,
            is_simulated: false,
            stack: mad_engine::Config::default(),
            quotas: Quotas::default(),
            first_unprivileged_port: 1024,
            return_time: Duration::from_secs(600),
            frame_time: Duration::from_secs(10),
            metrics_file: None,
            metrics_address: None,
        }
    }
}

/// What each user may hold at a time, over all its processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quotas {
    /// Clients: 2,048 by default. More are refused.
    pub clients: usize,
    /// Connections in any state, lookups and listeners: 1,048,576 by default. Beyond it calls
    /// fail, and peers' requests are rejected for lack of resources.
    pub ids: usize,
    /// Listeners, and ports that are only held: 16,384 by default.
    pub listeners: usize,
    /// Events that its clients have yet to read: 262,144 by default, and an eighth of that for one
    /// client. Beyond it peers' requests are rejected. No event of a connection is ever dropped.
    pub queued_events: usize,
    /// The most undecided requests of one listener, whatever it asks for: 16,384 by default.
    pub backlog: usize,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            clients: 2048,
            ids: 1 << 20,
            listeners: 1 << 14,
            queued_events: 1 << 18,
            backlog: 1 << 14,
        }
    }
}
