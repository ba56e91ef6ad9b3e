//! What a daemon tells about itself.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::{Cause, Config};
use mad_agent::Port;
use mad_cm::{Rejection, Tables};
use mad_stats::Stats;
use mad_wire::cm::PortSpace;
use mad_wire::{Class, PortId, Qpn};
use serde::{Deserialize, Serialize};

/// A question about the daemon. Root, and the user that runs the daemon, see every user's
/// connections; others see their own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Question {
    /// Asks for nothing. The answer shows that all earlier requests have been taken.
    Sync,
    /// The counters and the sizes of the tables.
    Status,
    /// A page of listeners and connections, from here on.
    Entries(Cursor),
    /// The latest failures.
    Failures,
    /// Up to 256 ephemeral ports, for requests that are about to be made. Since revision 1.
    SourcePorts(PortSpace, u16),
}

/// The answer to the [`Question`] of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the question describes each")]
pub enum Answer {
    Sync,
    Status(Box<Status>),
    /// The page, and where the next begins.
    Entries(Vec<Entry>, Option<Cursor>),
    /// The oldest comes first.
    Failures(Vec<Failure>),
    SourcePorts(Vec<u16>),
}

/// A port, and whether the daemon serves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortStatus {
    /// The port.
    pub port: Port,
    /// Why the daemon does not have its CM class.
    pub refusal: Option<Cause>,
    /// Whether that is as intended: the port has no CM, the configuration leaves it out, or the
    /// kernel serves it and the configuration names no port.
    #[serde(default)]
    pub is_left_out: bool,
    /// The addresses that the daemon's address map gives the port.
    #[serde(default)]
    pub mapped_addresses: Vec<IpAddr>,
}

impl PortStatus {
    /// The status of a port under `config`.
    #[doc(hidden)]
    pub fn new(port: Port, refusal: Option<Cause>, config: &Config) -> Self {
        let is_asked_for = match config.cm_ports.is_empty() {
            true => !port.has_kernel_cm || config.cm.mode.is_beside_kernel(),
            false => config.cm_ports.iter().any(|choice| choice.allows(&port)),
        };
        let is_left_out = refusal.is_some() && !(port.has_cm() && is_asked_for);
        let mapped_addresses = config.address_map.of_port(&port).collect();
        Self { port, refusal, is_left_out, mapped_addresses }
    }
}

/// A daemon's counters and the sizes of its tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// Its process.
    pub pid: u32,
    /// Its release.
    pub release: String,
    /// How long this process has run.
    pub uptime: Duration,
    /// The class that the CM speaks on.
    pub class: Class,
    /// The ports that are there now.
    pub ports: Vec<PortStatus>,
    /// The counters of each port that has had traffic. They go on across restarts.
    pub stats: Stats,
    /// The CM's tables.
    pub tables: Tables,
    /// Clients that are connected.
    pub clients: usize,
    /// Clients of a predecessor that have yet to return.
    pub clients_away: usize,
    /// The network namespaces that it serves, beside its own.
    pub namespaces: usize,
    /// Listeners, and ports that are only held.
    pub listeners: usize,
    /// How many connections are in each state.
    pub states: BTreeMap<String, usize>,
    /// Connections and lookups that have failed.
    pub failures: u64,
    /// Requests that a quota or a sharing rule refused.
    pub refusals: u64,
    /// Clients that were ended for a bad frame or the like.
    pub clients_ended: u64,
    /// Whether a successor would find every connection.
    pub is_journal_current: bool,
}

/// A place in the list of entries. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(pub u64, pub u64);

/// A listener, a connection or a lookup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Entry {
    /// Its owner's user.
    pub uid: u32,
    /// Its owner's process, or zero if that is in a namespace that the daemon cannot see.
    pub pid: u32,
    /// The kernel's cookie for its owner's network namespace, unless that is the daemon's.
    pub namespace: Option<u64>,
    /// A state of the CM, or `LISTEN`, `BOUND`, `ROUTING`, `LOOKUP` or `JOINED`.
    pub state: String,
    /// The local port.
    pub port: Option<PortId>,
    /// Our address and port, or our service.
    pub local: Option<String>,
    /// The peer's.
    pub remote: Option<String>,
    /// Our queue pair.
    pub local_qpn: Option<Qpn>,
    /// The peer's.
    pub remote_qpn: Option<Qpn>,
    /// The time since it was asked for.
    pub age: Duration,
    /// How many of our messages were repeats.
    pub retries: u16,
}

/// A connection or a lookup that failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Failure {
    /// When, since the Unix epoch.
    pub time: Duration,
    /// How it stood just before.
    pub entry: Entry,
    /// Who gave up.
    pub gave_up: Party,
    /// How often our last message was sent.
    pub tries: u16,
    /// What happened, and the likely cause.
    pub reason: String,
    /// The peer's REJ, if that is what happened.
    pub rejection: Option<Rejection>,
}

/// Who can give a connection up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Party {
    /// This host's CM: a timer, a route, a rule or the device.
    #[default]
    Daemon,
    /// The program that owned it.
    Client,
    /// The other end.
    Peer,
}
