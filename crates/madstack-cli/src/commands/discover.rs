//! `madstack discover`

use std::process::ExitCode;

use anyhow::Result;
use madstack::Stack;

use crate::output;
use crate::sweep::{self, SweepOptions};

const EXTRA_HELP: &str = "\
Examples:
  madstack discover > fabric.topo
  madstack discover --dot | dot -Tsvg > fabric.svg

Exit status: 0 for a complete result, 1 for none, 2 for bad usage, 3 for a partial result.";

/// Find the nodes and cables of an InfiniBand fabric, and print them as ibnetdiscover does
///
/// It walks the fabric by directed route, so it needs no subnet manager. It only reads. Nodes that
/// do not answer, duplicate GUIDs and loops are listed on standard error.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Print a graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    sweep: SweepOptions,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let found = sweep::discover(&args.sweep.open(Stack::smi)?)?;
    let has_nodes = found.topology.nodes().len() > 0;
    let printed = match args {
        Args { json: true, .. } => output::versioned_json(&found),
        _ if !has_nodes => Ok(()),
        Args { dot: true, .. } => output::lines(found.topology.dot()),
        _ => output::lines(&found.topology),
    };
    sweep::conclude(printed, &found.problems, has_nodes)
}
