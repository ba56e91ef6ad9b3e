//! Times `madstack links` beside iblinkinfo, on one simulated fat tree.

use anyhow::{Result, ensure};
use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;

use crate::sweep::{Contestant, Options, race};

/// Runs `madstack links` and iblinkinfo in turn under ibsim, and prints their medians.
///
/// iblinkinfo also runs with other windows. Each run must list both ends of every cable.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// How often each program runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

pub(crate) fn run(Args { options: Options { radix, window }, runs }: Args) -> Result<()> {
    let tree = Topology::fat_tree(radix)?;
    println!("{} nodes, {runs} rounds\n", tree.nodes().len());
    let ends = 2 * tree.links().count();
    let check = &|output: &str| {
        ensure!(output.matches(" Initialize").count() == ends, "it listed other ports");
        Ok(())
    };
    let contestant = |name: &str, window: u8| Contestant {
        command: format!("{name} -o {window}"),
        exit_status: 0,
        check,
    };
    let mut others = Vec::from([2, 16, 128].map(|window| contestant("iblinkinfo", window)));
    others.push(contestant("madstack links", window));
    println!("{}", race(&Ibsim::start(&tree), runs, &contestant("iblinkinfo", window), &others)?);
    Ok(())
}
