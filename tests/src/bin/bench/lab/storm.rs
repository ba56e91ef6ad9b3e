//! More requests at once than a receive queue holds.

use anyhow::{Context, Result};
use clap::value_parser;
use serde_json::Value;

use super::plan::{Figures, Plan};
use super::{End, LabArgs, Row, STOP, cell};
use crate::spread::Spread;
use crate::table::{Table, count};

/// Asks for 10,000 connections at once, then closes all at once, and counts the repeats
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to set beside the kernel's
    #[arg(long, value_delimiter = ',', default_value = "control,library,daemon")]
    rows: Vec<Row>,
    /// How many connections. The kernel has 28,232 source ports
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=25_000))]
    connections: u32,
    /// How often each row runs
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    lab: LabArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let rows = Row::beside_kernel(&args.rows);
    let plan = Plan::new(&rows, args.rounds, |plan, row| {
        let ([listener, requester], times) = (row.ends(), plan.file(row, "times"));
        plan.add(listener.listen(), "");
        plan.alone(format!("{} >{times}", requester.connect(args.connections, args.connections)));
        plan.add(STOP, "");
        plan.add(
            format!("{} >{}", counters(listener, "/tmp/served"), plan.file(row, "listener")),
            format!("{} >{}", counters(requester, &times), plan.file(row, "requester")),
        );
    });
    plan.run("storm", &args.lab, |figures| {
        print(figures, &rows, args.connections, "Open", "connect_us", &["req", "rep", "rtu"])?;
        print(figures, &rows, args.connections, "Close", "disconnect_us", &["dreq", "drep"])
    })
}

/// Prints the CM's counters. The library's are in the `report` of its program.
fn counters(end: End, report: &str) -> String {
    match end {
        End::Kernel => "kernel-counters".into(),
        End::Library | End::Direct | End::Floor => format!("cat {report}"),
        End::Daemon => "madstack stats --json".into(),
    }
}

/// How many `messages` an end repeated, by what [`counters`] printed.
fn repeats(report: &Value, messages: &[&str]) -> Result<f64> {
    let places = [report, &report["counters"], &report["ports"][0]];
    let retries = places.iter().find_map(|place| place.get("cm_tx_retries"));
    let count = |&message: &&str| retries?[message].as_f64();
    messages
        .iter()
        .map(count)
        .sum::<Option<f64>>()
        .with_context(|| format!("no repeats in {report}"))
}

fn print(
    figures: &Figures,
    rows: &[Row],
    connections: u32,
    verb: &str,
    figure: &str,
    messages: &[&str],
) -> Result<()> {
    let title = format!("{verb} {} at once", count(connections.into()));
    let mut table = Table::new([&title, "Time, s", "Ratio", "Repeats, both ends"]);
    let kernel = figures.samples(Row::Kernel, "times", figure)?;
    for &row in rows {
        let each = figures.samples(row, "times", figure)?;
        let ends =
            figures.reports(row, "listener")?.into_iter().zip(figures.reports(row, "requester")?);
        let sums =
            ends.map(|(one, other)| Ok(repeats(&one, messages)? + repeats(&other, messages)?));
        table.row([
            row.label().to_owned(),
            Spread::of(each.iter().map(|micros| micros * f64::from(connections) / 1e6)).to_string(),
            Spread::of_ratios(&each, &kernel).to_string(),
            cell(&sums.collect::<Result<Vec<_>>>()?),
        ]);
    }
    println!("{table}");
    Ok(())
}
