//! `madstack daemon`

mod systemd;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use madstack_daemon::{Daemon, Settings};

use crate::logging;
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

    /// The file of Prometheus metrics [default: .metrics.prom in the daemon's folder]
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,

    /// Serve the metrics by HTTP too, such as on 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS:PORT")]
    metrics_address: Option<SocketAddr>,
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        (settings.runtime_dir, settings.is_simulated) = (self.folder.runtime_dir.clone(), self.sim);
        settings.stack = self.mode.config();
        settings.metrics_file = self.metrics_file.as_ref().map(std::path::absolute).transpose()?;
        settings.metrics_address = self.metrics_address;
        Ok(settings)
    }
}

pub(crate) fn run(args: &Args, verbosity: u8) -> Result<ExitCode> {
    let settings = args.settings()?;
    let _log = logging::start_for_daemon(verbosity)?;
    // By way of the log, so that it comes after the lines that lead to it.
    Ok(serve(settings).map_or_else(
        |error| {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn serve(settings: Settings) -> Result<()> {
    let (release, class) = (env!("CARGO_PKG_VERSION"), settings.stack.cm.mode.class().0);
    tracing::info!(
        "starting madstack {release} as process {}, on class {class:#04x}",
        process::id()
    );
    let daemon = Daemon::start(settings)?;
    let monitor = daemon.monitor();
    let on_signal = move || {
        systemd::say_stopping();
        monitor.stop();
    };
    ctrlc::set_handler(on_signal).context("cannot catch signals")?;
    systemd::feed_watchdog(daemon.monitor()).context("cannot start a thread")?;
    if daemon.monitor().status().ports.iter().all(|port| port.refusal.is_some()) {
        tracing::info!("there is no port to serve yet; `madstack doctor` says why");
    }
    tracing::info!("ready for clients in {:?}", daemon.runtime_dir());
    systemd::say_ready();
    daemon.run()?;
    tracing::info!("stopped by a signal; connections are left for a successor");
    Ok(())
}
