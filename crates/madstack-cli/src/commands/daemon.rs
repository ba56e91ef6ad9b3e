//! `madstack daemon`

use std::process::ExitCode;

use anyhow::{Context, Result};
use madstack_daemon::{Daemon, Settings};

use crate::options::{FolderOption, ModeOptions};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Serve a simulated host, which needs no device and no root
    #[arg(long)]
    sim: bool,

    #[command(flatten)]
    folder: FolderOption,

    #[command(flatten)]
    mode: ModeOptions,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let mut settings = Settings::default();
    (settings.runtime_dir, settings.is_simulated) = (args.folder.runtime_dir.clone(), args.sim);
    settings.stack = args.mode.config();
    let daemon = Daemon::start(settings)?;
    let monitor = daemon.monitor();
    ctrlc::set_handler(move || monitor.stop()).context("cannot catch signals")?;
    daemon.run()?;
    Ok(ExitCode::SUCCESS)
}
