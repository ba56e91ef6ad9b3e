//! `mad-cm` alone: its memory, its speed, and how both change with size.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use cpu_time::ThreadTime;
use mad_wire::CommId;
use madstack_tests::hosts::Pair;

use crate::memory;
use crate::spread::{Spread, turns};
use crate::table::{Table, count, number};

/// How many connections are opened, or closed, together.
const BATCH: u32 = 64;
const FEW: u32 = 10_000;
/// So few are in timewait at this pace that the open connections set the size of the tables.
const SLOW: Duration = Duration::from_millis(1);
/// 500,000 a second, with all the timewait that this leaves.
const FAST: Duration = Duration::from_micros(2);
/// After this on the virtual clock, closes are forgotten as fast as they come.
const MEMORY_SPAN: Duration = Duration::from_secs(100);

/// Measures two CMs that are joined in memory, on one core
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many connections are open in the large case
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1000..=3_000_000))]
    open: u32,
    /// How many connections are opened and closed in each round
    #[arg(long, default_value_t = 50_000, value_parser = value_parser!(u32).range(64..=200_000))]
    connections: u32,
    /// How often each case runs
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u8).range(1..=25))]
    rounds: u8,
    /// Print only this table
    #[arg(long)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Memory,
    Speed,
    Scaling,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let is_wanted = |part| args.only.is_none_or(|only| only == part);
    if is_wanted(Part::Memory) {
        print_memory(args.open)?;
    }
    if is_wanted(Part::Speed) {
        print_speed(&args)?;
    }
    if is_wanted(Part::Scaling) {
        print_scaling(&args)?;
    }
    Ok(())
}

fn print_memory(open: u32) -> Result<()> {
    let before = memory::resident_bytes("self")?;
    let Churn { pair, .. } = Churn::new(open, SLOW);
    let resident = memory::resident_bytes("self")? - before;
    let [requester, listener] = pair.hosts.map(|host| {
        let before = memory::heap_bytes();
        drop(host);
        before - memory::heap_bytes()
    });

    let mut table =
        Table::new([&format!("Memory at {} connections", count(open.into())), "Bytes each"]);
    for (name, bytes) in [
        ("Allocated by the requester", requester),
        ("Allocated by the listener", listener),
        ("Resident, the mean of both", resident / 2.0),
    ] {
        table.row([name, &number(bytes / f64::from(open))]);
    }
    println!("{table}");
    Ok(())
}

fn print_speed(args: &Args) -> Result<()> {
    let cases = [("500,000 a second", FAST), ("1,000 a second", SLOW)];
    let mut table = Table::new([
        "Pace of the virtual clock",
        "In timewait",
        "Remembered",
        "Whole connections a second",
        "Allocations for each message",
    ]);
    for (name, pace) in cases {
        let mut churn = Churn::new(0, pace);
        churn.warm_up()?;
        let rounds = (0..args.rounds).map(|_| churn.run(args.connections, Victim::Newest));
        let costs = rounds.collect::<Result<Vec<_>>>()?;
        let tables = churn.pair.hosts[1].cm.tables();
        table.row([
            name.to_owned(),
            count(tables.connections as u64),
            count(tables.remembered as u64),
            Spread::of(costs.iter().map(|cost| 1e9 / cost.nanos)).to_string(),
            Spread::of(costs.iter().map(|cost| cost.allocations)).to_string(),
        ]);
    }
    println!("{table}");
    Ok(())
}

fn print_scaling(args: &Args) -> Result<()> {
    let (few, many) = (count(FEW.into()), count(args.open.into()));
    let names = [few.clone(), format!("{few}, as the control"), many];
    let mut churns = [FEW, FEW, args.open].map(|open| Churn::new(open, SLOW));
    churns.iter_mut().try_for_each(Churn::warm_up)?;

    let mut rows = names.map(|name| vec![name]);
    for victim in [Victim::Newest, Victim::Random] {
        let mut times = [const { Vec::new() }; 3];
        for at in (0..args.rounds).flat_map(|round| turns(3, round.into())) {
            times[at].push(churns[at].run(args.connections, victim)?.nanos);
        }
        for (row, own) in rows.iter_mut().zip(&times) {
            row.push(Spread::of(own.iter().copied()).to_string());
            row.push(Spread::of_ratios(own, &times[0]).to_string());
        }
    }
    let mut table =
        Table::new(["Open", "Closing the newest, ns", "Ratio", "Closing at random, ns", "Ratio"]);
    rows.into_iter().for_each(|row| table.row(row));
    println!("{table}");
    Ok(())
}

/// Which connection is closed for each new one.
#[derive(Clone, Copy)]
enum Victim {
    Newest,
    /// In a large table, this one is not in the processor's cache.
    Random,
}

struct Cost {
    /// CPU time for each whole connection, at both ends together.
    nanos: f64,
    /// For each message, sent and received.
    allocations: f64,
}

/// A pair that keeps a number of connections open, while it opens and closes more.
struct Churn {
    pair: Pair,
    pace: Duration,
    open: Vec<CommId>,
    rng: fastrand::Rng,
}

impl Churn {
    fn new(open: u32, pace: Duration) -> Self {
        let (mut pair, mut ids) = (Pair::new(pace), Vec::new());
        for done in (0..open).step_by(BATCH as usize) {
            pair.open(BATCH.min(open - done), &mut ids);
        }
        Self { pair, pace, open: ids, rng: fastrand::Rng::with_seed(1) }
    }

    /// Runs until timewait and the memory of closes have stopped growing.
    fn warm_up(&mut self) -> Result<()> {
        // At the fast pace that is after timewait, since the memory is full long before.
        let connections = MEMORY_SPAN.div_duration_f64(self.pace).min(800_000.0);
        self.run(connections as u32, Victim::Newest).map(drop)
    }

    fn run(&mut self, connections: u32, victim: Victim) -> Result<Cost> {
        let batches = connections / BATCH;
        let (messages, allocations) = (self.pair.messages, memory::allocations());
        let began = ThreadTime::now();
        for _ in 0..batches {
            self.pair.open(BATCH, &mut self.open);
            self.pair.close((0..BATCH).map(|_| match victim {
                Victim::Newest => self.open.swap_remove(self.open.len() - 1),
                Victim::Random => self.open.swap_remove(self.rng.usize(..self.open.len())),
            }));
        }
        let (took, allocations) = (began.elapsed(), memory::allocations() - allocations);
        let (connections, messages) = (u64::from(batches * BATCH), self.pair.messages - messages);
        ensure!(messages == 5 * connections, "{connections} connections took {messages} messages");
        Ok(Cost {
            nanos: took.as_nanos() as f64 / connections as f64,
            allocations: allocations as f64 / messages as f64,
        })
    }
}
