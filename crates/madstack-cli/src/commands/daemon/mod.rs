//! `madstack daemon`

mod config;
mod keys;
mod roce;
mod systemd;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use madstack::TimerProfile;
use madstack_daemon::Daemon;

pub(crate) use self::config::Choices;
#[cfg(feature = "fuzzing")]
pub use self::config::print_config;
use crate::capture::CaptureOptions;
use crate::options::{FolderOption, ModeOptions};
use crate::{logging, output, parse};

const EXTRA_HELP: &str = "\
Examples:
  # On ports that the kernel's ib_cm serves too
  madstack daemon --beside-kernel
  # With no device and no root
  madstack daemon --sim --runtime-dir /tmp/ms

Exit status: 0 after SIGTERM or SIGINT, 1 if it cannot start or go on, 2 for bad usage.";

/// Run the CM for all programs on this host
///
/// A port's CM has one owner, so programs share it through the daemon. It stays in the foreground,
/// needs no configuration, and serves every port that the kernel's ib_cm does not, also those that
/// come later. On
/// SIGTERM or SIGINT it closes no connection: the next daemon takes them over, as it does after a
/// kill. Flags win over the configuration.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// The configuration [default: /etc/madstack/daemon.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Check the configuration, print it with the flags and the defaults, and exit
    #[arg(long)]
    print_config: bool,

    /// Serve a simulated host, which needs no device and no root
    #[arg(long)]
    sim: bool,

    #[command(flatten)]
    folder: FolderOption,

    #[command(flatten)]
    mode: ModeOptions,

    /// `adaptive` repeats a lost message within milliseconds, and `linux` at the kernel's fixed
    /// interval [default: adaptive]
    #[arg(long, value_name = "PROFILE", value_parser = parse::timer_profile)]
    timers: Option<TimerProfile>,

    /// The file of Prometheus metrics [default: .metrics.prom in the daemon's folder]
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,

    /// Serve the metrics by HTTP too, such as on 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = crate::parse::socket_address)]
    metrics_address: Option<SocketAddr>,

    #[command(flatten)]
    capture: CaptureOptions,
}

impl Args {
    fn choices(&self) -> Result<Choices> {
        let mut choices = Choices::load(self.config.as_deref())?;
        choices.take_flags(&self.mode);
        let settings = &mut choices.settings;
        (settings.runtime_dir, settings.is_simulated) = (self.folder.runtime_dir.clone(), self.sim);
        if let Some(file) = &self.metrics_file {
            settings.metrics_file = Some(std::path::absolute(file)?);
        }
        settings.stack.cm.timers = self.timers.unwrap_or(settings.stack.cm.timers);
        settings.metrics_address = self.metrics_address.or(settings.metrics_address);
        let (flags, capture) = (&self.capture, &mut choices.capture);
        if let Some(file) = &flags.capture {
            capture.capture = Some(file.clone());
        }
        capture.capture_limit = flags.capture_limit.or(capture.capture_limit);
        Ok(choices)
    }
}

pub(crate) fn run(args: &Args, verbosity: u8) -> Result<ExitCode> {
    let choices = args.choices()?;
    if args.print_config {
        return output::lines(choices).map(|()| ExitCode::SUCCESS);
    }
    let _log = logging::start_for_daemon(verbosity)?;
    // By way of the log, so that it comes after the lines that lead to it.
    Ok(serve(choices).map_or_else(
        |error| {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn serve(mut choices: Choices) -> Result<()> {
    let capture = std::mem::take(&mut choices.capture);
    let (file, mut settings) = (choices.file.take(), choices.into_settings());
    settings.stack = capture.apply(settings.stack)?;
    let (release, class) = (env!("CARGO_PKG_VERSION"), settings.stack.cm.mode.class().0);
    tracing::info!(
        "starting madstack {release} as process {}, on class {class:#04x}",
        process::id()
    );
    file.inspect(|file| tracing::info!("configured by {file:?}"));
    let chosen = settings.stack.cm_ports.clone();
    let daemon = Daemon::start(settings)?;
    let monitor = daemon.monitor();
    let on_signal = move || {
        systemd::say_stopping();
        monitor.stop();
    };
    ctrlc::set_handler(on_signal).context("cannot catch signals")?;
    systemd::feed_watchdog(daemon.monitor()).context("cannot start a thread")?;
    let ports = daemon.monitor().status().ports;
    for choice in chosen.iter().filter(|choice| !ports.iter().any(|it| choice.allows(&it.port))) {
        tracing::warn!("the configuration names {choice}, which is not there yet");
    }
    if ports.iter().all(|port| port.refusal.is_some()) {
        tracing::info!("there is no port to serve yet; `madstack doctor` says why");
    }
    tracing::info!("ready for clients in {:?}", daemon.runtime_dir());
    systemd::say_ready();
    daemon.run()?;
    tracing::info!("stopped by a signal; connections are left for a successor");
    Ok(())
}
