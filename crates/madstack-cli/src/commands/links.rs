//! `madstack links`

use std::process::ExitCode;

use anyhow::Result;
use mad_fabric::{Links, Listed};
use madstack::Stack;

use crate::nodes::{self, Node};
use crate::output;
use crate::sweep::{self, Outcome, SweepOptions};

const EXTRA_HELP: &str = "\
Examples:
  madstack links --degraded
  # The ports of one switch
  madstack links leaf-3-1

Exit status: 0 for a complete result, 1 for none, 2 for bad usage, 3 for a partial result, 4 if \
--check found something.";

/// List the ports of an InfiniBand fabric, each with its state, width, speed and far end
///
/// It takes the place of iblinkinfo. It walks the fabric by directed route, so it needs no subnet
/// manager, and it only reads.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Only the ports of this node: a LID, a name, a description, or with -G a GUID
    #[arg(value_name = "NODE")]
    node: Option<String>,

    /// NODE is the GUID of a port or a node
    #[arg(short = 'G', long, aliases = ["Guid", "port-guid"], requires = "node")]
    guid: bool,

    /// List the ports that are down
    #[arg(short, long)]
    down: bool,

    /// List the links that run below what both ends support and have enabled, or at 1x
    #[arg(long)]
    degraded: bool,

    /// Exit with 4 if a listed link is degraded or not active, or with --down if a port is down
    #[arg(long)]
    check: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    sweep: SweepOptions,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let node = args.node.as_ref().map(|text| Node::read(text, args.guid)).transpose()?;
    let names = args.sweep.names.read()?;
    let found = sweep::discover(&args.sweep.open(Stack::smi)?, &names)?;
    let mut listed = Listed::default();
    (listed.down, listed.degraded) = (args.down, args.degraded);
    if let Some(node) = node {
        let port = node.only_node(&nodes::end_ports(&found.topology));
        let port = port.inspect_err(|_| sweep::list_problems(&found.problems))?;
        listed.node = found.topology.find(port.node_guid);
    }

    let (links, has_nodes) = (Links::of(&found, listed), found.topology.nodes().len() > 0);
    let printed = match args.json {
        true => output::versioned_json(&links),
        false if has_nodes => output::lines(&links),
        false => Ok(()),
    };
    let has_findings = args.check
        && links
            .iter()
            .any(|(_, it)| it.is_degraded() || it.is_inactive() || args.down && it.is_down());
    sweep::conclude(printed, &found.problems, Outcome::new(has_nodes, has_findings))
}
