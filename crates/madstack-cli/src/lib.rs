//! The `madstack` program.
//!
//! It is a library only for the fuzz targets, and for the tool that makes the manual pages. That
//! library is no stable API: any release can change it.
#![forbid(unsafe_code)]

mod append;
mod capture;
mod commands;
mod exit;
mod input;
mod inquiry;
mod interrupt;
mod ladder;
mod logging;
mod nodes;
mod options;
mod output;
mod parse;
mod processes;
mod progress;
mod sweep;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};

use crate::commands::{
    claim, connections, counters, daemon, decode, demo, discover, doctor, links, listen, ping,
    ports, query, run, selftest, stats, trace,
};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use crate::commands::{daemon::print_config, decode::print_all_views};

/// InfiniBand's connection manager and management datagrams, in userspace
///
/// madstack opens and closes RDMA connections in place of the kernel's ib_cm, on InfiniBand and
/// RoCE, and reads InfiniBand fabrics. `madstack demo` needs no device. On a host with RDMA, begin
/// with `madstack doctor`.
///
/// A TIME is written as 250ms, 10s or 2m, and a bare number is seconds. Results go to standard
/// output, and all else to standard error.
#[derive(Debug, Parser)]
#[command(name = "madstack", version, after_help = EXIT_STATUSES)]
struct Program {
    /// Log each drop and each end of a connection; twice, log everything. With decode,
    /// print every field
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,

    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUSES: &str =
    "Exit status: 0 for success, 1 for failure, 2 for bad usage, 3 for a result that is partial.";

/// Each command's help is on its `Args`.
#[derive(Debug, Subcommand)]
enum Command {
    Demo(demo::Args),
    Ports(ports::Args),
    Listen(listen::Args),
    Ping(ping::Args),
    Decode(decode::Args),
    /// Run an unmodified librdmacm program on the daemon
    ///
    /// The program gets madstack's librdmacm in place of the system's, and takes the place of this
    /// process, as in `madstack run -- rping -s`. A daemon must be running.
    Run(run::Args),
    Claim(claim::Args),
    Daemon(daemon::Args),
    Stats(stats::Args),
    Connections(connections::Args),
    Doctor(doctor::Args),
    Selftest(selftest::Args),
    Query(query::Args),
    Discover(discover::Args),
    Links(links::Args),
    Trace(trace::Args),
    Counters(counters::Args),
}

/// The definitions of all commands, for manual pages and completions. This is no stable API.
#[doc(hidden)]
pub fn command() -> clap::Command {
    Program::command()
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let program = Program::parse();
    if !matches!(program.command, Command::Daemon(_)) {
        logging::start_for_command(program.verbose);
    }

    let outcome = match program.command {
        Command::Demo(args) => demo::run(&args),
        Command::Ports(args) => ports::run(&args),
        Command::Listen(args) => listen::run(&args),
        Command::Ping(args) => ping::run(&args),
        Command::Decode(args) => decode::run(&args, program.verbose > 0),
        Command::Run(args) => run::run(&args),
        Command::Daemon(args) => daemon::run(&args, program.verbose),
        Command::Claim(args) => claim::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Stats(args) => stats::run(&args),
        Command::Connections(args) => connections::run(&args),
        Command::Query(args) => query::run(&args),
        Command::Discover(args) => discover::run(&args),
        Command::Links(args) => links::run(&args),
        Command::Trace(args) => trace::run(&args),
        Command::Counters(args) => counters::run(&args),
    };
    capture::finish();
    outcome.unwrap_or_else(exit::with_error)
}
