//! Times `madstack discover` beside ibnetdiscover, on one simulated fat tree.

use std::ffi::OsStr;
use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;
use madstack_tests::paths;

use crate::spread::{Spread, turns};
use crate::table::Table;

/// Runs `madstack discover` and ibnetdiscover in turn under ibsim, and prints their medians.
///
/// CPU time and memory are the program's own, without the simulator's.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The ports of each switch. 32 gives 9,472 nodes
    #[arg(long, default_value_t = 32)]
    radix: u8,
    /// The SMPs in flight
    #[arg(short = 'o', long, default_value_t = 64)]
    window: u8,
    /// How often each program runs
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

/// Wall seconds, CPU seconds and peak MiB.
type Cost = [f64; 3];

/// Runs one discovery into a file, and checks that it found the whole of `tree`.
fn measure(sim: &Ibsim, tree: &Topology, command: &[&OsStr]) -> Result<Cost> {
    let (found, usage) = (sim.dir().join("found.topo"), sim.dir().join("usage"));
    // A child's peak memory starts at its parent's, so the parent must be as small as GNU time.
    let mut time = sim.on("host-0-0-0").command("time");
    time.args(["--format", "%e %U %S %M", "--output"]).arg(&usage).args(command);
    let status = time.stdout(File::create(&found)?).status()?;
    ensure!(status.success(), "{command:?} failed ({status})");
    let is_whole = Topology::parse(fs::read(found)?)?.to_string() == tree.to_string();
    ensure!(is_whole, "{command:?} found another fabric than was loaded");

    let usage = fs::read_to_string(usage)?;
    let numbers = usage.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let &[wall, user, system, kib] = numbers.as_array().context("GNU time gave no figures")?;
    Ok([wall, user + system, kib / 1024.0])
}

pub(crate) fn run(Args { radix, window, runs }: Args) -> Result<()> {
    let (madstack, window) = (paths::program("madstack"), window.to_string());
    let commands: [&[&OsStr]; 2] = [
        &[madstack.as_ref(), "discover".as_ref(), "-o".as_ref(), window.as_ref()],
        &["ibnetdiscover", "-o", &window].map(OsStr::new),
    ];
    let tree = Topology::fat_tree(radix)?;
    println!("{} nodes, -o {window}, medians of {runs} runs\n", tree.nodes().len());

    let (sim, mut costs) = (Ibsim::start(&tree), [Vec::new(), Vec::new()]);
    for round in 0..runs.into() {
        for row in turns(commands.len(), round) {
            costs[row].push(measure(&sim, &tree, commands[row])?);
        }
    }

    let columns = |costs: Vec<Cost>| [0, 1, 2].map(|at| costs.iter().map(|it| it[at]).collect());
    let [ours, theirs]: [[Vec<f64>; 3]; 2] = costs.map(columns);
    let mut table = Table::new(["Program", "Wall time, s", "CPU time, s", "Peak memory, MiB"]);
    for (name, spreads) in [
        ("`madstack discover`", ours.clone().map(Spread::of)),
        ("`ibnetdiscover`", theirs.clone().map(Spread::of)),
        ("Theirs over ours", [0, 1, 2].map(|at| Spread::of_ratios(&theirs[at], &ours[at]))),
    ] {
        table.row([name.to_owned()].into_iter().chain(spreads.map(|it| it.to_string())));
    }
    println!("{table}");
    Ok(())
}
