//! Times `madstack discover` beside ibnetdiscover, on one simulated fat tree.

use anyhow::{Result, ensure};
use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;

use crate::sweep::{Contestant, Options, race};

/// Runs `madstack discover` and ibnetdiscover in turn under ibsim, and prints their medians.
///
/// Each run must find exactly the fabric that was loaded.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// How often each program runs
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

pub(crate) fn run(Args { options: Options { radix, window }, runs }: Args) -> Result<()> {
    let tree = Topology::fat_tree(radix)?;
    println!("{} nodes, {runs} rounds\n", tree.nodes().len());
    let loaded = tree.to_string();
    let check = &|output: &str| {
        ensure!(Topology::parse(output)?.to_string() == loaded, "it found another fabric");
        Ok(())
    };
    let [peer, ours] = ["ibnetdiscover", "madstack discover"].map(|name| Contestant {
        command: format!("{name} -o {window}"),
        exit_status: 0,
        check,
    });
    println!("{}", race(&Ibsim::start(&loaded), runs, &peer, &[ours])?);
    Ok(())
}
