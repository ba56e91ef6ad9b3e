//! The `madstack` program.
//!
//! It is a library only for the fuzz targets, and for the tool that makes the manual pages. That
//! library is no stable API: any release can change it.
#![forbid(unsafe_code)]

mod capture;
mod commands;
mod endpoint;
mod inquiry;
mod interrupt;
mod ladder;
mod logging;
mod options;
mod output;
mod sweep;
mod text;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};

use crate::commands::{
    connections, counters, daemon, decode, demo, discover, doctor, listen, ping, ports, query, run,
    stats,
};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use crate::commands::{daemon::print_config, decode::print_all_views};

/// InfiniBand's connection manager and management datagrams, in userspace.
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

#[derive(Debug, Subcommand)]
enum Command {
    /// Show a connection, a loss and its repair on a simulated fabric; needs no device
    Demo(demo::Args),
    /// List the RDMA ports, what each can do, and whether its CM is free
    Ports(ports::Args),
    /// Accept connections
    Listen(listen::Args),
    /// Open connections, hold them all, close them, and print the times
    Ping(ping::Args),
    /// Show the MADs in a capture or a hex dump, by connection; needs no device
    Decode(decode::Args),
    /// Run an unmodified librdmacm program on the daemon
    Run(run::Args),
    /// Run the CM for all programs on this host
    Daemon(daemon::Args),
    /// Show the daemon's counters
    Stats(stats::Args),
    /// List the daemon's listeners and connections, or the latest that failed
    Connections(connections::Args),
    /// Check the devices, modules, permissions, ports and the daemon, and name each remedy
    Doctor(doctor::Args),
    /// Read an attribute of an InfiniBand node, or records of the subnet administrator
    Query(query::Args),
    /// Find the nodes and cables of an InfiniBand fabric, and print them as ibnetdiscover does
    Discover(discover::Args),
    /// Read the counters of one InfiniBand port, or of the whole fabric; it never resets them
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
        Command::Doctor(args) => doctor::run(&args),
        Command::Stats(args) => stats::run(&args),
        Command::Connections(args) => connections::run(&args),
        Command::Query(args) => query::run(&args),
        Command::Discover(args) => discover::run(&args),
        Command::Counters(args) => counters::run(&args),
    };
    capture::finish();
    outcome.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
