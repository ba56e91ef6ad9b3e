//! What `discover` and `counters` share: their options, their progress and their ending.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mad_fabric::{Discovered, Discovery, Problems, Progress, Sweep};
use madstack::wire::MKey;
use madstack::{Client, Config, Limits, Patience, PortChoice, Stack};
use parking_lot::Mutex;

use crate::capture::CaptureOptions;
use crate::options::{self, PortOptions};
use crate::output;

/// The exit status of a result with gaps.
const PARTIAL: u8 = 3;

/// How often the progress line is drawn. A shorter sweep shows none.
const REDRAW: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub(crate) struct SweepOptions {
    /// The SMPs in flight, up to 128. They have no flow control, so a busy switch may drop many
    #[arg(short = 'o', long, alias = "outstanding_smps", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=Limits::MAX_WINDOW as i64))]
    window: u8,

    /// The wait for each of a request's four tries, up to 1m
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = options::timeout)]
    timeout: Duration,

    /// The M_Key for SMPs
    #[arg(short = 'y', long, alias = "m_key", value_name = "KEY", value_parser = options::m_key)]
    m_key: Option<MKey>,

    #[command(flatten)]
    port: PortOptions,

    #[command(flatten)]
    capture: CaptureOptions,
}

impl SweepOptions {
    /// Opens a client by `pick`, which is [`Stack::smi`] or [`Stack::gsi`].
    pub(crate) fn open(
        &self,
        pick: impl FnOnce(&Stack, &PortChoice) -> madstack::Result<Client>,
    ) -> Result<Client> {
        let (mut config, mut patience) = (Config::default(), Patience::default());
        config.limits.smi_window = self.window.into();
        patience.timeout = self.timeout;
        let config = self.capture.apply(config.access(madstack::Access::Direct))?;
        let client = pick(&Stack::open_with(config)?, &self.port.choice())?;
        Ok(client.with_patience(patience).with_m_key(self.m_key.unwrap_or_default()))
    }
}

pub(crate) fn discover(client: &Client) -> Result<Discovered> {
    run(client, Discovery::new(), "{spinner} discovering: {human_pos} nodes, {elapsed}")
}

/// Runs a sweep. If standard error is a terminal, it shows a line made from indicatif's `template`.
pub(crate) fn run<S>(client: &Client, sweep: S, template: &str) -> Result<S::Report>
where
    S: Sweep + Send + 'static,
{
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    let latest = Arc::new(Mutex::new(sweep.progress()));
    let watch = {
        let latest = Arc::clone(&latest);
        move |progress| *latest.lock() = progress
    };
    let mut pending = mad_fabric::run(client, sweep, watch);
    loop {
        pending = match pending.wait_timeout(REDRAW) {
            Ok(report) => return Ok(report?),
            Err(pending) => pending,
        };
        let Progress { done, total, .. } = *latest.lock();
        bar.update(|state| {
            state.set_pos(done as u64);
            total.into_iter().for_each(|total| state.set_len(total as u64));
        });
    }
}

/// Lists the problems, and gives the exit status. They matter even if `printed` found no reader.
pub(crate) fn conclude(
    printed: Result<()>,
    problems: &Problems,
    has_results: bool,
) -> Result<ExitCode> {
    problems.iter().for_each(output::note);
    if problems.omitted() > 0 {
        output::note(format_args!("{} more problems are not listed", problems.omitted()));
    }
    printed.or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(match (problems.leave_gap(), has_results) {
        (false, _) => ExitCode::SUCCESS,
        (true, true) => {
            output::note("the result is partial");
            PARTIAL.into()
        }
        (true, false) => ExitCode::FAILURE,
    })
}
