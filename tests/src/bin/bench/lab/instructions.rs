//! The instructions that both guests run for one connection, those of their kernels included.

use anyhow::Result;
use madstack_tests::lab::Lab;

use super::plan::{Figures, Plan};
use super::{LabArgs, Row};
use crate::table::{Table, count};

/// A run of this many connections is taken from each of the others, which leaves the start-up out.
const FEW: u32 = 10;
const MANY: u32 = 1010;
/// The name of each run, its connections, and how many of them at a time.
const RUNS: [(&str, u32, u32); 4] =
    [("warm", FEW, 1), ("few", FEW, 1), ("1", MANY, 1), ("64", MANY, 64)];

/// `busy COMMAND` prints the hundredths of a second in which the guest was not idle meanwhile.
pub(super) const BUSY: &str = r#"
ticks() { local up idle; read -r up idle </proc/uptime; ticks=$((10#${up/.} - 10#${idle/.})); }
busy() { ticks; local from=$ticks; "$@" >/dev/null; ticks; echo "ticks $((ticks - from))"; }
"#;

/// Counts the instructions to open and close a connection, which repeat better than its time does
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to set beside the kernel's
    #[arg(long, value_delimiter = ',', default_value = "floor,library,direct,daemon")]
    rows: Vec<Row>,

    #[command(flatten)]
    lab: LabArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let rows = Row::beside_kernel(&args.rows);
    let mut plan = Plan::new(&rows, 1, |plan, row| {
        let [listener, requester] = row.ends();
        plan.add(BUSY, BUSY);
        for (name, count, window) in RUNS {
            let [a, b] = ["a", "b"].map(|guest| plan.file(row, &format!("{name}{guest}")));
            plan.add(
                format!("{}; meet ready; busy wait $! >{a}", listener.listen_for(count)),
                format!("meet ready; busy {} >{b}", requester.connect(count, window)),
            );
        }
    });
    plan.counts_instructions = true;
    plan.run("instructions", &args.lab, |figures| {
        let mut table =
            Table::new(["Instructions", "One at a time", "Ratio", "64 at a time", "Ratio"]);
        for &row in &rows {
            let mut cells = vec![row.label().to_owned()];
            for run in ["1", "64"] {
                let of = |row| each(figures, row, ["few", run], MANY - FEW);
                let (own, kernel) = (of(row)?, of(Row::Kernel)?);
                cells.extend([
                    count((own / 1000.0).round() as u64 * 1000),
                    format!("{:.2}", own / kernel),
                ]);
            }
            table.row(cells);
        }
        println!("{table}");
        Ok(())
    })
}

/// The instructions of each of the `count` by which the second run is longer than the first.
pub(super) fn each(figures: &Figures, row: Row, [few, run]: [&str; 2], count: u32) -> Result<f64> {
    let ticks = |run: &str, guest: &str| {
        anyhow::Ok(figures.samples(row, &format!("{run}{guest}"), "ticks")?[0])
    };
    let more = ticks(run, "a")? + ticks(run, "b")? - ticks(few, "a")? - ticks(few, "b")?;
    Ok(more / 100.0 * Lab::INSTRUCTIONS_A_SECOND / f64::from(count))
}
