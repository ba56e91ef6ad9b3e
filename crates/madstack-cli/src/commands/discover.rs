//! `madstack discover`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use mad_fabric::Changes;
use madstack::Stack;

use crate::output;
use crate::sweep::{self, Outcome, SweepOptions};

/// A graph of more nodes than this is folded.
const MAX_UNFOLDED: usize = 64;

const EXTRA_HELP: &str = "\
Examples:
  madstack discover > fabric.topo
  # What has changed since then
  madstack discover --diff fabric.topo
  madstack discover --dot | dot -Tsvg > fabric.svg

Exit status: 0 for a complete result, 1 for none, 2 for bad usage, 3 for a partial result, 4 if \
--check found a change.";

/// Find the nodes and cables of an InfiniBand fabric, and print them as ibnetdiscover does
///
/// It walks the fabric by directed route, so it needs no subnet manager. It only reads. Nodes that
/// do not answer, duplicate GUIDs and loops are listed on standard error.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Print what has changed since this topology was saved; - is standard input
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,

    /// Exit with 4 if anything has changed
    #[arg(long, requires = "diff")]
    check: bool,

    /// Print a graph for Graphviz, with degraded links marked, and with --diff also lost ones
    #[arg(long, conflicts_with = "json")]
    dot: bool,

    /// Draw every adapter and cable [default: above 64 nodes, count healthy adapters in their switch]
    #[arg(long, requires = "dot")]
    no_fold: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    sweep: SweepOptions,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let names = args.sweep.names.read()?;
    let earlier = args.diff.as_ref().map(|file| sweep::read_topology(file, &names)).transpose()?;
    let found = sweep::discover(&args.sweep.open(Stack::smi)?, &names)?;
    let nodes = found.topology.nodes().len();
    let changes = earlier.as_ref().map(|earlier| Changes::since(earlier, &found));
    let printed = match (args, &changes) {
        (Args { json: true, .. }, Some(changes)) => output::versioned_json(changes),
        (Args { json: true, .. }, None) => output::versioned_json(&found),
        _ if nodes == 0 => Ok(()),
        (Args { dot: true, .. }, _) => {
            let graph = found.topology.dot();
            let graph = earlier.as_ref().map_or(graph, |earlier| graph.since(earlier));
            output::lines(if nodes > MAX_UNFOLDED && !args.no_fold {
                graph.folded()
            } else {
                graph
            })
        }
        (_, Some(changes)) => output::lines(changes),
        (_, None) => output::lines(&found.topology),
    };
    let has_findings = args.check && changes.is_some_and(|it| !it.changes.is_empty());
    sweep::conclude(printed, &found.problems, Outcome::new(nodes > 0, has_findings))
}
