//! `madstack doctor`

mod findings;
mod host;

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use self::findings::{Finding, Level};
use self::host::Host;
use crate::options::{FolderOption, ModeOptions};
use crate::output;

#[derive(Debug, clap::Args)]
#[command(after_help = "It changes nothing. The exit status is 1 if there is a problem.")]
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

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let findings = findings::of(&Host::examine(&args.folder, &args.mode));
    let report = Report { ok: findings.iter().all(|it| it.level != Level::Problem), findings };
    let printed = match args.json {
        true => output::json(&report),
        false => report.findings.iter().try_for_each(output::text),
    };
    // The status counts even if the reader has gone.
    printed.or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
