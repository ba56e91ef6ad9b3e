//! Requests that a Linux listener sees a second time.
//!
//! Linux forgets a REQ once it is rejected or closed, and then takes a repeat for a new request.

use anyhow::Result;
use clap::value_parser;

use super::plan::Plan;
use super::{End, LabArgs, Row, STOP};
use crate::table::{Table, count};

const WINDOW: u32 = 32;
const ROWS: [Row; 2] = [Row::Kernel, Row::DaemonToLinux];
/// A mode of the lab's `requests`, what it does, and the percentage that is lost.
const CASES: [(&str, &str, u8); 5] = [
    ("reject", "Rejects at once", 0),
    ("dither", "Rejects, every 20th after 50 ms", 0),
    ("accept", "Accepts", 0),
    ("reject", "Rejects at once", 2),
    ("accept", "Accepts", 2),
];

/// Counts the requests that a Linux listener sees twice, from the kernel and from the daemon
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many requests each run makes
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=20_000))]
    requests: u32,
    /// How often each row runs. The counts are added up
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    lab: LabArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let ask = format!("requests ask $PEER 7471 {} {WINDOW}", args.requests);
    let plan = Plan::new(&ROWS, args.rounds, |plan, row| {
        for (mode, _, percent) in CASES {
            let loss = format!("loss {percent}");
            plan.add(End::Kernel.start_program(&format!("requests {mode} 7471"), 7471), "");
            plan.add(&loss, &loss);
            // A repeat may still be in the listener's queue.
            plan.alone(format!("{}; sleep 0.3", row.ends()[1].run_program(&ask)));
            let file = plan.file(row, &format!("{mode}{percent}"));
            plan.add(format!("{STOP}; cp /tmp/served {file}"), "");
        }
    });
    plan.run("ghosts", &args.lab, |figures| {
        let mut table = Table::new([
            "The Linux listener",
            "Loss",
            "Requests made",
            "Seen from the kernel",
            "Seen from the daemon",
        ]);
        for (mode, label, percent) in CASES {
            let [kernel, ours] =
                ROWS.map(|row| figures.samples(row, &format!("{mode}{percent}"), "seen"));
            let seen = [kernel?, ours?];
            let made = u64::from(args.requests) * seen[0].len() as u64;
            let [kernel, ours] = seen.map(|rounds| count(rounds.iter().sum::<f64>() as u64));
            table.row([label, &format!("{percent}%"), &count(made), &kernel, &ours]);
        }
        println!("{table}");
        Ok(())
    })
}
