//! The instructions of an RDMA read or write through `madstack-verbs`, beside perftest's.

use anyhow::Result;

use super::instructions::{BUSY, each};
use super::plan::Plan;
use super::{LabArgs, Row};
use crate::table::{Table, count};

const FEW: u32 = 100;
const MANY: u32 = 5100;
/// The size and the depth of `verbs-bw`, with a completion for each operation and no CM.
const PERFTEST: &str = "-F -x 1 -s 4096 -t 16 -Q 1";

/// Counts the instructions and allocations of RDMA reads and writes through the safe API
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    lab: LabArgs,
}

/// Each row's name, and its server and client for `$n` operations.
fn rows() -> [(&'static str, String, String); 5] {
    let perftest = |name: &str| {
        let program = format!("{name} {PERFTEST} -n $n");
        let start = format!(
            "{program} >/dev/null & until grep -q ':4853 ' /proc/net/tcp*; do sleep 0.1; done"
        );
        (start, format!("{program} $PEER"))
    };
    let ours = |verb: &str| {
        let start = ": >/tmp/said; verbs-bw serve [::]:7471 2>/tmp/said & wait-for-text /tmp/said listening";
        (start.to_owned(), format!("verbs-bw {verb} $PEER:7471 $n"))
    };
    [
        ("`ib_read_bw`", perftest("ib_read_bw")),
        ("`ib_read_bw -e`", perftest("ib_read_bw -e")),
        ("Our read", ours("read")),
        ("`ib_write_bw`", perftest("ib_write_bw")),
        ("Our write", ours("write")),
    ]
    .map(|(name, (server, client))| (name, server, client))
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut plan = Plan::new(&[Row::Kernel], 1, |plan, row| {
        plan.add(BUSY, BUSY);
        for (index, (_, server, client)) in rows().iter().enumerate() {
            for (run, n) in [("warm", FEW), ("few", FEW), ("many", MANY)] {
                let [a, b, said] =
                    ["a", "b", "said"].map(|part| plan.file(row, &format!("{index}{run}{part}")));
                plan.add(
                    format!("n={n}; {server}; meet ready; busy wait $! >{a}"),
                    format!("n={n}; meet ready; busy {client} >{b} 2>{said}"),
                );
            }
        }
    });
    plan.counts_instructions = true;
    plan.run("verbs", &args.lab, |figures| {
        let mut table =
            Table::new(["4 KiB, 16 at a time", "Instructions for each", "Allocations in all"]);
        for (index, (name, ..)) in rows().into_iter().enumerate() {
            let runs = ["few", "many"].map(|run| format!("{index}{run}"));
            let instructions = each(figures, Row::Kernel, [&runs[0], &runs[1]], MANY - FEW)?;
            let allocations =
                figures.samples(Row::Kernel, &format!("{index}manysaid"), "allocations");
            let allocations = allocations.map(|it| it[0].to_string()).unwrap_or_default();
            table.row([name, &count((instructions / 100.0).round() as u64 * 100), &allocations]);
        }
        println!("{table}");
        Ok(())
    })
}
