//! Connect time on a clean link.

use anyhow::Result;
use clap::value_parser;

use super::plan::{Figures, Plan};
use super::{LabArgs, Row, STOP, cell};
use crate::spread::Spread;
use crate::table::Table;

/// How many connections, and how many of them at a time.
const LOADS: [(u32, u32); 2] = [(200, 1), (800, 64)];

/// Times connections on a clean link, one at a time and 64 at a time
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to set beside the kernel's
    #[arg(long, value_delimiter = ',', default_value = "control,library,direct,daemon")]
    rows: Vec<Row>,
    /// How often each row runs
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    lab: LabArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let rows = Row::beside_kernel(&args.rows);
    let plan = Plan::new(&rows, args.rounds, |plan, row| {
        let [listener, requester] = row.ends();
        plan.add(listener.listen(), "");
        // QEMU translates code when it first runs, and each CM has just been loaded.
        let mut commands = vec![format!("{} >/dev/null", requester.connect(32, 16))];
        commands.extend(LOADS.map(|(count, window)| {
            format!("{} >{}", requester.connect(count, window), plan.file(row, &window.to_string()))
        }));
        plan.alone(commands.join("\n"));
        plan.add(STOP, "");
    });
    plan.run("connect", &args.lab, |figures| {
        print(figures, &rows, "Connect", "connect_us")?;
        print(figures, &rows, "Close", "disconnect_us")
    })
}

fn print(figures: &Figures, rows: &[Row], title: &str, figure: &str) -> Result<()> {
    let mut table = Table::new([title, "One at a time, µs", "Ratio", "64 at a time, µs", "Ratio"]);
    for &row in rows {
        let mut cells = vec![row.label().to_owned()];
        for case in LOADS.map(|(_, window)| window.to_string()) {
            let times = figures.samples(row, &case, figure)?;
            let kernel = figures.samples(Row::Kernel, &case, figure)?;
            cells.extend([cell(&times), Spread::of_ratios(&times, &kernel).to_string()]);
        }
        table.row(cells);
    }
    println!("{table}");
    Ok(())
}
