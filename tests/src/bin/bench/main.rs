//! madstack's benchmarks. docs/performance.md has their methods and the current figures.
//!
//! Each module has its `Args` and a `run`, which prints Markdown on stdout.

mod cm_alone;
mod counters;
mod daemon_memory;
mod decode;
mod discover;
mod job_start;
mod lab;
mod links;
mod memory;
mod sim_daemon;
mod soak;
mod spread;
mod sweep;
mod table;

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// What runs when no name is given.
const DEFAULT: &[&str] = &[
    "core",
    "daemon-memory",
    "instructions",
    "connect",
    "loss",
    "storm",
    "ghosts",
    "verbs",
    "discover",
    "links",
    "counters",
    "job-start",
];

/// Measures madstack beside its peers, and prints the tables as Markdown.
///
/// `tests/run bench` builds this, and the programs that it times. Several names run in turn, each
/// with its defaults. Options need a single name. With no name, all run but `bandwidth`,
/// `decode` and `soak`.
#[derive(Parser)]
#[command(name = "bench", override_usage = "bench [NAME]...\n       bench NAME [OPTIONS]")]
#[command(subcommand_help_heading = "Names")]
enum Bench {
    Core(cm_alone::Args),
    DaemonMemory(daemon_memory::Args),
    JobStart(job_start::Args),
    Instructions(lab::instructions::Args),
    Connect(lab::connect::Args),
    Loss(lab::loss::Args),
    Storm(lab::storm::Args),
    Ghosts(lab::ghosts::Args),
    Bandwidth(lab::bandwidth::Args),
    Verbs(lab::verbs::Args),
    Discover(discover::Args),
    Links(links::Args),
    Counters(counters::Args),
    Decode(decode::Args),
    Soak(soak::Args),
}

impl Bench {
    fn run(self) -> Result<()> {
        match self {
            Self::Core(args) => cm_alone::run(args),
            Self::DaemonMemory(args) => daemon_memory::run(args),
            Self::JobStart(args) => job_start::run(args),
            Self::Instructions(args) => lab::instructions::run(args),
            Self::Connect(args) => lab::connect::run(args),
            Self::Loss(args) => lab::loss::run(args),
            Self::Storm(args) => lab::storm::run(args),
            Self::Ghosts(args) => lab::ghosts::run(args),
            Self::Bandwidth(args) => lab::bandwidth::run(args),
            Self::Verbs(args) => lab::verbs::run(args),
            Self::Discover(args) => discover::run(args),
            Self::Links(args) => links::run(args),
            Self::Counters(args) => counters::run(args),
            Self::Decode(args) => decode::run(args),
            Self::Soak(args) => soak::run(args),
        }
    }
}

/// The command line of each benchmark that was asked for.
fn commands(words: &[String]) -> Vec<Vec<&str>> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let names = if words.is_empty() { DEFAULT } else { &words };
    if names.iter().all(|name| Bench::has_subcommand(name)) {
        names.iter().map(|&name| vec![name]).collect()
    } else {
        vec![words]
    }
}

fn main() -> ExitCode {
    let words: Vec<String> = env::args().skip(1).collect();
    let mut status = ExitCode::SUCCESS;
    for command in commands(&words) {
        let bench = Bench::parse_from(["bench"].iter().chain(&command));
        println!("## bench {}\n", command.join(" "));
        if cfg!(debug_assertions) {
            println!("This is a debug build, so its times mean nothing.\n");
        }
        let began = Instant::now();
        // One that fails does not cost the figures of the others.
        if let Err(error) = bench.run() {
            eprintln!("bench {}: {error:#}", command[0]);
            status = ExitCode::FAILURE;
        }
        eprintln!("bench {} took {} s\n", command[0], began.elapsed().as_secs());
    }
    status
}
