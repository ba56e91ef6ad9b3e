//! `madstack doctor`

mod findings;
mod host;

use std::process::ExitCode;

use anyhow::Result;
use madstack::Stack;
use serde::Serialize;

pub(crate) use self::findings::Finding;
use self::findings::Level;
use self::host::Host;
use crate::options::{FolderOption, ModeOptions};
use crate::output;

const EXTRA_HELP: &str = "\
Examples:
  # For ports that the kernel's ib_cm serves too
  madstack doctor --beside-kernel

Exit status: 0 if nothing is in the way, 1 if there is a problem, 2 for bad usage.";

/// Check the devices, modules, permissions, ports and the daemon, and name each remedy
///
/// It looks at this host alone, sends nothing, and changes nothing.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    folder: FolderOption,

    #[command(flatten)]
    mode: ModeOptions,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    findings: Vec<Finding>,
}

/// `own` is the stack that this process has on the ports already. ibsim allows no second one.
pub(crate) fn examine(
    folder: &FolderOption,
    mode: &ModeOptions,
    own: Option<&Stack>,
) -> Vec<Finding> {
    findings::of(&Host::examine(folder, mode, own))
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let findings = examine(&args.folder, &args.mode, None);
    let report = Report { ok: findings.iter().all(|it| it.level != Level::Problem), findings };
    let printed = match args.json {
        true => output::json(&report),
        false => report.findings.iter().try_for_each(output::text),
    };
    output::even_if_unread(printed)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
