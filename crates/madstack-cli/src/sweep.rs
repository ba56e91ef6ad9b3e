//! What the commands that sweep a fabric share: their options, their progress and their ending.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use mad_fabric::{Discovered, Discovery, Problems, Progress, Sweep};
use mad_topology::{NameMap, Topology};
use madstack::{Client, Config, Limits, PortChoice, Stack};
use parking_lot::Mutex;

use crate::capture::CaptureOptions;
use crate::options::{NamesOption, PortOptions, RequestOptions};
use crate::{exit, input, output, progress};

#[derive(Debug, clap::Args)]
pub(crate) struct SweepOptions {
    /// The SMPs in flight, up to 128. They have no flow control, so a busy switch may drop many
    #[arg(short = 'o', visible_short_alias = 'w', long, alias = "outstanding_smps")]
    #[arg(value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=Limits::MAX_WINDOW as i64))]
    window: u8,

    #[command(flatten)]
    pub(crate) names: NamesOption,

    #[command(flatten)]
    requests: RequestOptions,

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
        let mut config = Config::default().access(madstack::Access::Direct);
        config.limits.smi_window = self.window.into();
        let stack = Stack::open_with(self.capture.apply(config)?)?;
        Ok(self.requests.apply(pick(&stack, &self.port.choice())?))
    }
}

pub(crate) fn discover(client: &Client, names: &NameMap) -> Result<Discovered> {
    let template = "{spinner} discovering: {human_pos} nodes, {elapsed}";
    let mut found = run(client, Discovery::new(), template)?;
    found.name_nodes(names);
    Ok(found)
}

pub(crate) fn read_topology(file: &Path, names: &NameMap) -> Result<Topology> {
    let mut topology = input::parse_file(file, Topology::MAX_FILE_SIZE, |it| Topology::parse(it))?;
    topology.name_nodes(names);
    Ok(topology)
}

/// Runs a sweep. If standard error is a terminal, it shows a line made from indicatif's `template`.
pub(crate) fn run<S>(client: &Client, sweep: S, template: &str) -> Result<S::Report>
where
    S: Sweep + Send + 'static,
{
    let bar = progress::line(template)?;
    let latest = Arc::new(Mutex::new(sweep.progress()));
    let watch = {
        let latest = Arc::clone(&latest);
        move |progress| *latest.lock() = progress
    };
    let draw = || {
        let Progress { done, total, .. } = *latest.lock();
        bar.update(|state| {
            state.set_pos(done as u64);
            total.into_iter().for_each(|total| state.set_len(total as u64));
        });
    };
    Ok(progress::wait(mad_fabric::run(client, sweep, watch), draw)?)
}

/// What a sweep came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Nothing,
    Results,
    /// There are results, and `--check` has found something in them.
    Findings,
}

impl Outcome {
    pub(crate) fn new(has_results: bool, has_findings: bool) -> Self {
        match (has_results, has_findings) {
            (false, _) => Self::Nothing,
            (true, false) => Self::Results,
            (true, true) => Self::Findings,
        }
    }
}

pub(crate) fn list_problems(problems: &Problems) {
    problems.iter().for_each(output::note);
    if problems.omitted() > 0 {
        output::note(format_args!("{} more problems are not listed", problems.omitted()));
    }
}

/// Lists the problems, and gives the exit status. They matter even if `printed` found no reader.
pub(crate) fn conclude(
    printed: Result<()>,
    problems: &Problems,
    outcome: Outcome,
) -> Result<ExitCode> {
    list_problems(problems);
    output::even_if_unread(printed)?;
    if problems.leave_gap() && outcome != Outcome::Nothing {
        output::note("the result is partial");
    }
    Ok(match (problems.leave_gap(), outcome) {
        (_, Outcome::Findings) => exit::FINDINGS.into(),
        (false, _) => ExitCode::SUCCESS,
        (true, Outcome::Results) => exit::PARTIAL.into(),
        (true, Outcome::Nothing) => ExitCode::FAILURE,
    })
}
