//! `madstack discover`

use std::process::ExitCode;

use anyhow::Result;
use madstack::Stack;

use crate::output;
use crate::sweep::{self, SweepOptions};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print a graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,

    /// Print JSON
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
