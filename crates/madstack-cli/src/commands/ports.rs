//! `madstack ports`

use std::fmt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use madstack::{Cause, GidKind, PKey, Port, PortChoice, PortError, Stack};
use serde::Serialize;

use crate::options::{CmOptions, PortOptions};
use crate::output;

const EXTRA_HELP: &str = "\
Examples:
  madstack ports -C mlx5_0 --json

Exit status: 0 for success, 1 if there is no such port, 2 for bad usage.";

/// List the RDMA ports, what each can do, and whether its CM is free
///
/// Listing needs no permission. Without a daemon, each port's CM class is taken for an instant, since
/// only that shows it to be free.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    port: PortOptions,

    #[command(flatten)]
    cm: CmOptions,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    ports: Vec<Entry>,
}

#[derive(Serialize)]
pub(crate) struct Entry {
    #[serde(skip)]
    label: String,
    device: String,
    port: u8,
    node_guid: String,
    state: String,
    has_smi: bool,
    is_roce: bool,
    has_cm: bool,
    has_sa: bool,
    lid: u16,
    lmc: u8,
    sm_lid: u16,
    pkeys: Vec<PKey>,
    gids: Vec<Address>,
    cm_available: bool,
    /// Whether it is the daemon that has the CM class.
    cm_by_daemon: bool,
    /// Why the CM class cannot be taken.
    cm_error: Option<String>,
}

#[derive(Serialize)]
struct Address {
    index: u8,
    gid: String,
    /// The IP address, on RoCE.
    address: Option<String>,
    kind: String,
    interface: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let stack = Stack::open_with(args.cm.config());
    if let Err(error) = &stack
        && matches!(error.kind(), Cause::NoDaemon { .. })
    {
        return Err(error.clone().into());
    }
    let report = Report { ports: describe(&stack, &chosen(&stack, args.port.choice())?) };
    drop(stack);

    if args.json {
        output::json(&report)?;
    } else {
        report.ports.iter().try_for_each(output::text)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The ports that `choice` allows, from sysfs if there is no stack. It is an error if none does.
pub(crate) fn chosen(stack: &madstack::Result<Stack>, choice: PortChoice) -> Result<Vec<Port>> {
    let all = match stack {
        Ok(stack) => stack.ports(),
        Err(_) => mad_port::list_ports().context("cannot list the ports")?,
    };
    if all.iter().any(|port| choice.allows(port)) {
        return Ok(all.into_iter().filter(|port| choice.allows(port)).collect());
    }
    let present: Vec<String> = all.iter().map(Port::to_string).collect();
    let cause = match present.join(", ") {
        present if present.is_empty() => PortError::NoDevice.into(),
        present => Cause::NoSuchPort { wanted: choice, present },
    };
    Err(cause).context("cannot list the ports")
}

/// Only taking a class shows that it is free, so drop the stack soon after.
pub(crate) fn describe(stack: &madstack::Result<Stack>, ports: &[Port]) -> Vec<Entry> {
    let has_daemon = stack.as_ref().is_ok_and(|stack| stack.daemon().is_some());
    let claim = |port: &Port| stack.clone()?.claim_cm(port.id);
    ports.iter().map(|port| Entry::of(port, claim(port).err(), has_daemon)).collect()
}

impl Entry {
    fn of(port: &Port, refusal: Option<madstack::Error>, has_daemon: bool) -> Self {
        let gids = port.gids.iter().map(|entry| Address {
            index: entry.index,
            gid: entry.gid.to_string(),
            address: (entry.kind != GidKind::InfiniBand).then(|| entry.gid.to_ip().to_string()),
            kind: entry.kind.to_string(),
            interface: port.interface(entry.interface).map(|interface| interface.name.clone()),
        });
        Self {
            label: port.to_string(),
            device: port.device.clone(),
            port: port.id.number,
            node_guid: port.id.guid.to_string(),
            state: port.state.to_string(),
            has_smi: port.has_smi(),
            is_roce: port.is_roce(),
            has_cm: port.has_cm(),
            has_sa: port.has_sa(),
            lid: port.lid.0,
            lmc: port.lmc,
            sm_lid: port.sm_lid.0,
            pkeys: port.pkeys.iter().filter(|pkey| pkey.partition() != 0).copied().collect(),
            gids: gids.collect(),
            cm_available: refusal.is_none(),
            cm_by_daemon: refusal.is_none() && has_daemon,
            cm_error: refusal.map(|error| error.kind().to_string()),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (self.is_roce, self.has_smi || self.has_cm) {
            (true, _) => "RoCE",
            (false, true) => "InfiniBand",
            (false, false) => "no MADs",
        };
        writeln!(f, "{}  {kind}, {}, node GUID {}", self.label, self.state, self.node_guid)?;
        let yes = |has: bool| if has { "yes" } else { "no" };
        let (smi, cm, sa) = (yes(self.has_smi), yes(self.has_cm), yes(self.has_sa));
        writeln!(f, "  has       SMI {smi}, CM {cm}, SA {sa}")?;
        if self.has_smi || self.has_sa {
            writeln!(
                f,
                "  LID       {}, LMC {}, subnet manager at {}",
                self.lid, self.lmc, self.sm_lid
            )?;
            let pkeys: Vec<_> = self.pkeys.iter().map(PKey::to_string).collect();
            writeln!(f, "  P_Keys    {}", pkeys.join(" "))?;
        }
        for Address { index, gid, address, kind, interface } in &self.gids {
            write!(f, "  GID {index:<4}  {}, {kind}", address.as_ref().unwrap_or(gid))?;
            interface.iter().try_for_each(|name| write!(f, ", on {}", name.escape_debug()))?;
            writeln!(f)?;
        }
        match &self.cm_error {
            None if self.cm_by_daemon => write!(f, "  CM class  shared by the daemon"),
            None => write!(f, "  CM class  free"),
            Some(cause) => write!(f, "  CM class  not ours to take: {cause}"),
        }
    }
}
