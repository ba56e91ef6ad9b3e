//! The speed of data, which no CM should change.

use anyhow::Result;
use clap::value_parser;

use super::plan::Plan;
use super::{LabArgs, Row, cell};
use crate::spread::Spread;
use crate::table::Table;

const SEND_BW: &str = "timeout 60 ib_send_bw -R -F -s 16384 -n 500";
const ROWS: [Row; 3] = [Row::Kernel, Row::Control, Row::Daemon];

/// Runs `ib_send_bw -R` on the kernel's CM and on the daemon
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How often each row runs
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    lab: LabArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let plan = Plan::new(&ROWS, args.rounds, |plan, row| {
        let ([end, _], file) = (row.ends(), plan.file(row, "data"));
        let send = end.run_program(&format!("{SEND_BW} $PEER"));
        // Its server listens twice, and on any CM may be late the second time. Then both start again.
        plan.add("for try in {1..9}; do", "for try in {1..9}; do");
        plan.add(end.start_program(SEND_BW, 18515), "");
        plan.alone(format!("{send} | awk '$1 == 16384 {{ print \"mib_per_s\", $4 }}' >{file}"));
        plan.add(format!("[[ -s {file} ]] || kill $! || :; wait $! || :"), "");
        let again = format!("[[ ! -s {file} ]] || break; done");
        plan.add(&again, &again);
    });
    plan.run("bandwidth", &args.lab, |figures| {
        let kernel = figures.samples(Row::Kernel, "data", "mib_per_s")?;
        let mut table = Table::new(["`ib_send_bw -R`", "MiB/s", "Ratio"]);
        for row in ROWS {
            let speeds = figures.samples(row, "data", "mib_per_s")?;
            table.row([
                row.label(),
                &cell(&speeds),
                &Spread::of_ratios(&speeds, &kernel).to_string(),
            ]);
        }
        println!("{table}");
        Ok(())
    })
}
