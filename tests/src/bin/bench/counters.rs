//! Times `madstack counters` beside ibqueryerrors, on one simulated fat tree.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;

use crate::sweep::{Contestant, ORIGIN, Options, race};

/// Runs the sweeps of `madstack counters` and ibqueryerrors in turn under ibsim, and prints their
/// medians.
///
/// Each run must find exactly the errors that were put in. OpenSM first routes the fabric, which
/// takes about 40 s.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// How often each program runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

/// How many nodes get errors.
const FAULTY: usize = 16;

/// Each node's description, port and count of symbol errors, where that is not zero.
type Errors = BTreeSet<(String, u8, u64)>;

fn inject(sim: &Ibsim, tree: &Topology) -> Errors {
    let faulty = tree.nodes().step_by(tree.nodes().len().div_ceil(FAULTY));
    let errors = faulty.zip(1..).map(|((_, node), count)| {
        let (name, port) = (node.description.to_string(), node.port_count());
        sim.console(&format!(
            r#"PerformanceSet "{name}"[{port}] PortCounters.SymbolErrorCounter={count}"#
        ));
        (name, port, count)
    });
    errors.collect()
}

fn between<'a>(line: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(line.split_once(start)?.1.split_once(end)?.0)
}

/// Both programs name the node on one line, and give its counters on later ones.
fn errors_in(output: &str) -> Errors {
    let (mut name, mut port, mut errors) = ("", None, Errors::new());
    for line in output.lines() {
        name = between(line, "\"", '"').unwrap_or(name);
        if let Some((_, rest)) = line.split_once("port ") {
            port = rest.split([' ', ':']).next().and_then(|number| number.parse().ok());
        }
        let ours = line.strip_prefix("  symbol_error_counter").map(str::trim);
        let count = ours.or_else(|| between(line, "[SymbolErrorCounter == ", ']'));
        if let (Some(port), Some(Ok(count @ 1..))) = (port, count.map(str::parse)) {
            errors.insert((name.into(), port, count));
        }
    }
    errors
}

pub(crate) fn run(Args { options: Options { radix, window }, runs }: Args) -> Result<()> {
    let tree = Topology::fat_tree(radix)?;
    let sim = Ibsim::start(&tree);
    sim.on(ORIGIN).run_opensm_once();
    fs::write(sim.dir().join("saved.topo"), sim.on(ORIGIN).run("ibnetdiscover", &["-o", "64"]))?;
    let injected = inject(&sim, &tree);
    println!("{} nodes, {} with errors, {runs} rounds\n", tree.nodes().len(), injected.len());

    let check = &|output: &str| {
        let found = errors_in(output);
        ensure!(found == injected, "it found {found:?}, and not {injected:?}");
        Ok(())
    };
    let contestant = |command, exit_status| Contestant {
        command: format!("{command} -o {window}"),
        exit_status,
        check,
    };
    let ours = [
        "madstack counters --errors",
        "madstack counters --errors --topology saved.topo",
        "madstack counters --all",
        "madstack counters --topology saved.topo",
    ];
    // That is how ibqueryerrors says that it found errors.
    let peer = contestant("ibqueryerrors --skip-sl", 1);
    println!("{}", race(&sim, runs, &peer, &ours.map(|command| contestant(command, 0)))?);
    Ok(())
}
