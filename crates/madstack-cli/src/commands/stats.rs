//! `madstack stats`

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use madstack::Tables;
use madstack::daemon::Status;
use madstack::stats::Counters;
use serde::Serialize;

use crate::inquiry;
use crate::options::FolderOption;
use crate::output::{self, printable};

const PERIOD: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

const EXTRA_HELP: &str = "\
Examples:
  madstack stats --watch

Exit status: 0 for success, 1 if no daemon answers, 2 for bad usage.";

/// Show the daemon's counters
///
/// They are its clients, its connections by state, and each port's messages and drops.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Print one JSON object; with --watch, one on each line
    #[arg(long)]
    json: bool,

    /// Print again every second, across restarts of the daemon
    #[arg(long)]
    watch: bool,

    /// Print metrics in Prometheus's text format
    #[arg(long, conflicts_with_all = ["json", "watch"])]
    prometheus: bool,

    #[command(flatten)]
    folder: FolderOption,
}

#[derive(Serialize)]
struct Report {
    #[serde(serialize_with = "output::seconds_since_1970")]
    time: SystemTime,
    pid: u32,
    release: String,
    uptime_ms: u64,
    class: u8,
    journal_current: bool,
    clients: usize,
    clients_away: usize,
    clients_ended: u64,
    listeners: usize,
    failures: u64,
    refusals: u64,
    states: BTreeMap<String, usize>,
    tables: Tables,
    ports: Vec<PortReport>,
}

#[derive(Serialize)]
struct PortReport {
    device: String,
    port: u8,
    node_guid: String,
    state: String,
    cm_available: bool,
    cm_by_kernel: bool,
    #[serde(skip)]
    is_left_to_kernel: bool,
    /// Why the daemon does not have the CM class.
    cm_error: Option<String>,
    #[serde(flatten)]
    counters: Counters,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    args.print(inquiry::status(&args.folder)?)?;
    let mut is_away = false;
    if args.watch {
        loop {
            thread::sleep(PERIOD);
            let status = inquiry::status(&args.folder);
            let was_away = std::mem::replace(&mut is_away, status.is_err());
            match status {
                Ok(status) => args.print(status)?,
                Err(_) if was_away => {}
                Err(silence) => output::note(silence),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn print(&self, status: Status) -> Result<()> {
        if self.prometheus {
            return output::lines(madstack_daemon::prometheus(&status));
        }
        let report = Report::of(status);
        match (self.json, self.watch) {
            (true, _) => output::json(&report),
            (_, true) => {
                let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
                let time = humantime::format_rfc3339_seconds(report.time);
                output::text(format_args!("{clear}{time}\n{report}"))
            }
            _ => output::lines(report),
        }
    }
}

impl Report {
    fn of(status: Status) -> Self {
        let ports = status.ports.into_iter().map(|it| PortReport {
            port: it.port.id.number,
            node_guid: it.port.id.guid.to_string(),
            state: it.port.state.to_string(),
            cm_available: it.refusal.is_none(),
            cm_by_kernel: it.port.has_kernel_cm,
            is_left_to_kernel: it.is_left_out && it.port.has_kernel_cm,
            cm_error: it.refusal.map(|cause| cause.to_string()),
            counters: status.stats.port(it.port.id),
            device: it.port.device,
        });
        Self {
            time: SystemTime::now(),
            pid: status.pid,
            release: status.release,
            uptime_ms: status.uptime.as_millis() as u64,
            class: status.class.0,
            journal_current: status.is_journal_current,
            clients: status.clients,
            clients_away: status.clients_away,
            clients_ended: status.clients_ended,
            listeners: status.listeners,
            failures: status.failures,
            refusals: status.refusals,
            states: status.states,
            tables: status.tables,
            ports: ports.collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pid, class, clients, clients_away, clients_ended, .. } = self;
        let uptime = humantime::format_duration(Duration::from_secs(self.uptime_ms / 1000));
        let release = printable(&self.release);
        writeln!(
            f,
            "daemon       process {pid}, release {release}, class {class:#04x}, up {uptime}"
        )?;
        if !self.journal_current {
            writeln!(f, "journal      behind: the runtime folder is full or read-only")?;
        }
        writeln!(
            f,
            "clients      {clients} connected, {clients_away} away, {clients_ended} ended"
        )?;
        writeln!(f, "listeners    {}", self.listeners)?;
        let states = self.states.iter().filter(|&(_, &count)| count > 0);
        let states: Vec<_> =
            states.map(|(it, count)| format!("{count} {}", printable(it))).collect();
        writeln!(
            f,
            "connections  {}",
            if states.is_empty() { "0".into() } else { states.join(", ") }
        )?;
        writeln!(f, "failed       {}\nrefused      {}", self.failures, self.refusals)?;
        self.ports.iter().try_for_each(|port| write!(f, "\n{port}"))
    }
}

impl fmt::Display for PortReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, state, node_guid, counters, .. } = self;
        writeln!(f, "{}/{port}  {state}, node GUID {node_guid}", printable(&self.device))?;
        match &self.cm_error {
            Some(_) if self.is_left_to_kernel => writeln!(f, "served by the kernel")?,
            Some(cause) => writeln!(f, "not served: {}", printable(cause))?,
            None if *counters == Counters::default() => writeln!(f, "no traffic yet")?,
            None => writeln!(f, "{counters}")?,
        }
        if let count @ 1.. = counters.connect_time.count() {
            let mean = counters.connect_time.sum().div_f64(count as f64);
            writeln!(f, "established {count}, in {mean:.1?} on average")?;
        }
        Ok(())
    }
}
