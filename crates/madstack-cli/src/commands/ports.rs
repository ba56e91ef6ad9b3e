//! `madstack ports`

use std::fmt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use madstack::daemon::PortStatus;
use madstack::{Cause, GidKind, PKey, Port, PortChoice, PortError, Stack};
use serde::Serialize;

use crate::commands::daemon::Choices;
use crate::options::{CmOptions, PortOptions};
use crate::output;

const EXTRA_HELP: &str = "\
Examples:
  madstack ports -C mlx5_0 --json

Exit status: 0 for success, 1 if there is no such port, 2 for bad usage.";

/// List the RDMA ports, what each can do, and who has its CM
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
    /// Whether the kernel serves it, and the configuration does not ask for it.
    #[serde(skip)]
    is_left_to_kernel: bool,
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
    /// On RoCE, the type of service where a program sets none.
    default_tos: Option<u8>,
    /// On RoCE, the version of a path that passes no router.
    roce_version: Option<u8>,
    cm_available: bool,
    /// Whether it is the daemon that has the CM class.
    cm_by_daemon: bool,
    /// Whether the kernel's ib_cm has the standard one.
    cm_by_kernel: bool,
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
    /// On RoCE, the service level of a path from it with the default type of service.
    service_level: Option<u8>,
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
    let daemons = stack.as_ref().ok().and_then(Stack::daemon).map(|daemon| daemon.ports());
    // `doctor` tells of a configuration that cannot be read.
    let config = Choices::load(None).unwrap_or_default().into_settings().stack;
    let describe = |port: &Port| {
        let refusal = stack.clone().and_then(|stack| stack.claim_cm(port.id)).err();
        let own = PortStatus::new(port.clone(), refusal.map(|it| it.kind().clone()), &config);
        let status = daemons.iter().flatten().find(|status| status.port.id == port.id);
        Entry::of(status.unwrap_or(&own), daemons.is_some())
    };
    ports.iter().map(describe).collect()
}

impl Entry {
    fn of(PortStatus { port, refusal, is_left_out, .. }: &PortStatus, has_daemon: bool) -> Self {
        let gids = port.gids.iter().map(|entry| Address {
            index: entry.index,
            gid: entry.gid.to_string(),
            address: (entry.kind != GidKind::InfiniBand).then(|| entry.gid.to_ip().to_string()),
            kind: entry.kind.to_string(),
            interface: port.interface(entry.interface).map(|interface| interface.name.clone()),
            service_level: port
                .interface(entry.interface)
                .map(|it| it.service_level(port.default_tos)),
        });
        let kinds = port.gids.iter().map(|entry| entry.kind);
        let version =
            kinds.min_by_key(|&kind| kind != port.roce_version()).unwrap_or(port.roce_version());
        Self {
            label: port.to_string(),
            is_left_to_kernel: *is_left_out && port.has_kernel_cm,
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
            default_tos: port.is_roce().then_some(port.default_tos),
            roce_version: port.is_roce().then_some(if version == GidKind::RoceV1 { 1 } else { 2 }),
            cm_available: refusal.is_none(),
            cm_by_daemon: refusal.is_none() && has_daemon,
            cm_by_kernel: port.has_kernel_cm,
            cm_error: refusal.as_ref().map(Cause::to_string),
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
        if let Some((tos, version)) = self.default_tos.zip(self.roce_version) {
            writeln!(f, "  default   RoCE v{version}, ToS {tos} (DSCP {})", tos >> 2)?;
        }
        for Address { index, gid, address, kind, interface, service_level } in &self.gids {
            write!(f, "  GID {index:<4}  {}, {kind}", address.as_ref().unwrap_or(gid))?;
            interface.iter().try_for_each(|name| write!(f, ", on {}", name.escape_debug()))?;
            service_level.iter().try_for_each(|level| write!(f, ", SL {level}"))?;
            writeln!(f)?;
        }
        match &self.cm_error {
            None if self.cm_by_daemon => write!(f, "  CM class  shared by the daemon"),
            None => write!(f, "  CM class  free"),
            Some(_) if self.is_left_to_kernel => write!(f, "  CM class  served by the kernel"),
            Some(_) if !self.has_cm => write!(f, "  CM class  none"),
            Some(cause) => write!(f, "  CM class  not ours to take: {cause}"),
        }
    }
}
