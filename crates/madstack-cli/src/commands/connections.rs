//! `madstack connections`

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use madstack::daemon::{Entry, Failure, Party, PortStatus};
use nix::unistd::{Uid, User};
use serde::Serialize;

use super::ping::Reject;
use crate::options::FolderOption;
use crate::output::{self, printable};
use crate::{inquiry, processes};

const HEADINGS: [&str; 11] = [
    "State",
    "Port",
    "Local",
    "Peer",
    "QPN",
    "Peer-QPN",
    "Age",
    "Retries",
    "User",
    "Process",
    "Namespace",
];

const EXTRA_HELP: &str = "\
Examples:
  madstack connections --failed

Exit status: 0 for success, 1 if no daemon answers, 2 for bad usage.";

/// List the daemon's listeners and connections, or the latest that failed
///
/// Each has its state, addresses, queue pairs, age, retries, owner and network namespace. Root and
/// the daemon's user see everyone's, and others their own. A container sees only its namespace's.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Show the latest failures, the oldest first, each with its cause
    #[arg(long)]
    failed: bool,

    #[command(flatten)]
    folder: FolderOption,
}

#[derive(Serialize)]
struct Report {
    connections: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    state: String,
    device: Option<String>,
    port: Option<u8>,
    node_guid: Option<String>,
    local: Option<String>,
    remote: Option<String>,
    local_qpn: Option<u32>,
    remote_qpn: Option<u32>,
    age_ms: u64,
    retries: u16,
    uid: u32,
    user: Option<String>,
    pid: u32,
    process: Option<String>,
    /// The kernel's cookie for the network namespace, unless that is the daemon's.
    namespace: Option<u64>,
    namespace_name: Option<String>,
    #[serde(flatten)]
    end: Option<End>,
}

#[derive(Serialize)]
struct End {
    #[serde(serialize_with = "output::seconds_since_1970")]
    time: SystemTime,
    gave_up: Party,
    tries: u16,
    reason: String,
    reject: Option<Reject>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let connections: Vec<Row> = inquiry::ask(&args.folder, |daemon| {
        let mut names = Names { ports: daemon.ports(), ..Names::default() };
        Ok(if args.failed {
            daemon.failures()?.into_iter().map(|it| names.failure(it)).collect()
        } else {
            daemon.entries()?.into_iter().map(|it| names.row(it)).collect()
        })
    })?;
    if args.json { output::json(&Report { connections }) } else { print_table(&connections) }?;
    Ok(ExitCode::SUCCESS)
}

/// The names of devices, users, processes and their namespaces, each looked up once.
#[derive(Default)]
struct Names {
    ports: Vec<PortStatus>,
    users: HashMap<u32, Option<String>>,
    processes: HashMap<u32, Option<String>>,
    namespaces: HashMap<u32, Option<String>>,
}

impl Names {
    fn row(&mut self, entry: Entry) -> Row {
        let Entry { uid, pid, .. } = entry;
        let user = || Some(User::from_uid(Uid::from_raw(uid)).ok()??.name);
        let port = self.ports.iter().find(|known| Some(known.port.id) == entry.port);
        Row {
            state: entry.state,
            device: port.map(|known| known.port.device.clone()),
            port: entry.port.map(|id| id.number),
            node_guid: entry.port.map(|id| id.guid.to_string()),
            local: entry.local,
            remote: entry.remote,
            local_qpn: entry.local_qpn.map(|qpn| qpn.get()),
            remote_qpn: entry.remote_qpn.map(|qpn| qpn.get()),
            age_ms: entry.age.as_millis() as u64,
            retries: entry.retries,
            uid,
            user: self.users.entry(uid).or_insert_with(user).clone(),
            pid,
            process: self.processes.entry(pid).or_insert_with(|| processes::name(pid)).clone(),
            namespace: entry.namespace,
            namespace_name: entry.namespace.and_then(|_| {
                self.namespaces.entry(pid).or_insert_with(|| processes::namespace(pid)).clone()
            }),
            end: None,
        }
    }

    fn failure(&mut self, failure: Failure) -> Row {
        let Failure { time, entry, gave_up, tries, reason, rejection, .. } = failure;
        let (time, reject) = (SystemTime::UNIX_EPOCH + time, rejection.as_ref().map(Reject::from));
        Row { end: Some(End { time, gave_up, tries, reason, reject }), ..self.row(entry) }
    }
}

fn print_table(rows: &[Row]) -> Result<()> {
    let mut widths = HEADINGS.map(str::len);
    for cells in rows.iter().map(Row::cells) {
        widths = std::array::from_fn(|at| widths[at].max(cells[at].chars().count()));
    }
    let line = |cells: [String; HEADINGS.len()]| {
        let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>().trim_end().to_owned()
    };
    output::lines(std::fmt::from_fn(|f| {
        writeln!(f, "{}", line(HEADINGS.map(Into::into)))?;
        for row in rows {
            writeln!(f, "{}", line(row.cells()))?;
            if let Some(End { time, gave_up, tries, reason, .. }) = &row.end {
                let who = match gave_up {
                    Party::Peer => "the peer",
                    Party::Client => "the program",
                    _ => "this host's CM",
                };
                let time = humantime::format_rfc3339_millis(*time);
                let noun = if *tries == 1 { "try" } else { "tries" };
                writeln!(
                    f,
                    "    {time} {who} gave up after {tries} {noun}: {}",
                    printable(reason)
                )?;
            }
        }
        Ok(())
    }))
}

impl Row {
    fn cells(&self) -> [String; HEADINGS.len()] {
        let device = self.device.as_ref().or(self.node_guid.as_ref());
        let qpn = |qpn: Option<u32>| qpn.map(|qpn| format!("{qpn:#08x}"));
        [
            Some(self.state.clone()),
            device.zip(self.port).map(|(device, port)| format!("{device}/{port}")),
            self.local.clone(),
            self.remote.clone(),
            qpn(self.local_qpn),
            qpn(self.remote_qpn),
            Some(age(Duration::from_millis(self.age_ms))),
            Some(self.retries.to_string()),
            Some(self.user.clone().unwrap_or_else(|| self.uid.to_string())),
            Some(format!("{}[{}]", self.process.as_deref().unwrap_or_default(), self.pid)),
            self.namespace_name.clone().or(self.namespace.map(|cookie| format!("cookie:{cookie}"))),
        ]
        .map(|cell| cell.map_or("-".into(), |text| printable(&text)))
    }
}

/// One word, in at most two units.
fn age(age: Duration) -> String {
    match age.as_secs() {
        0 => format!("{}ms", age.as_millis()),
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ ..86400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86400, s / 3600 % 24),
    }
}
