//! All that an open connection costs when the daemon holds it.

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use crate::memory;
use crate::sim_daemon::{self, Daemon};
use crate::table::{Table, count, number};

const BATCH: usize = 100;

/// Holds connections open between two clients of a simulated daemon, and prints their memory
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many ends of connections the daemon holds. It has both ends of each
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1000..=1_000_000))]
    ends: u32,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let daemon = Daemon::start()?;
    let (client, server) = (daemon.client()?, daemon.client()?);
    let (listener, mut offers) = (sim_daemon::listen(&server)?, sim_daemon::offers(2..1 << 24));
    let batches = args.ends as usize / 2 / BATCH;
    let ends = batches * BATCH * 2;

    let (before, heap_before) = (daemon.sample()?, memory::heap_bytes());
    let open = (0..batches).map(|_| sim_daemon::connect(&client, &listener, BATCH, &mut offers));
    let open = open.collect::<Result<Vec<_>>>()?;
    let (after, heap) = (daemon.sample()?, memory::heap_bytes() - heap_before);
    let held = client.daemon().context("no daemon")?.status()?.tables.connections;
    ensure!(held == ends, "the daemon holds {held} of {ends} ends");

    let mut table =
        Table::new([&format!("Memory at {} ends in the daemon", count(ends as u64)), "Bytes each"]);
    let mib = f64::from(1 << 20);
    for (name, bytes) in [
        ("The daemon, resident", (after.memory_mib - before.memory_mib) * mib),
        ("Its journal, in `/run`", (after.journal_mib - before.journal_mib) * mib),
        ("The client's handles, allocated", heap),
    ] {
        table.row([name, &number(bytes / ends as f64)]);
    }
    println!("{table}");
    // Dropping the handles first would close the connections one by one.
    drop(daemon);
    drop(open);
    Ok(())
}
