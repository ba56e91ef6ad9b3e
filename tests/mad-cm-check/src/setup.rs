//! What holds for a whole run.

use mad_agent::Port;
use mad_cm::Config;

use crate::fabric::roce_ports;

/// How each host is set up.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Its CM's settings.
    pub config: Config,
    /// Its ports, by its number.
    pub ports: fn(usize) -> Vec<Port>,
    /// Its listeners' backlog.
    pub backlog: usize,
    /// Whether all clocks run together and no MAD outlives its path's lifetime. The stated memory
    /// must then outlast every repeat, so a request may never arrive twice.
    pub is_timely: bool,
    /// A fault that is put in on purpose.
    pub flaw: Option<Flaw>,
}

impl Default for Setup {
    fn default() -> Self {
        let config = Config::default();
        Self { config, ports: roce_ports, backlog: 8, is_timely: false, flaw: None }
    }
}

/// A fault between the CM and its surroundings, which shows that a check can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Each `Closed` is reported twice.
    ClosesTwice,
    /// No `Released` is reported.
    NeverReleases,
    /// A REP leaves with another PSN.
    ChangesPsn,
    /// A REP leaves with another QPN.
    ChangesQpn,
    /// A REP leaves with another depth.
    ChangesDepth,
    /// No timer fires while a DREP is awaited.
    WaitsForDrep,
    /// No timer fires once the last connection is gone.
    NeverForgets,
}
