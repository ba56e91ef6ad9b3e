//! Programs that sweep a fabric under ibsim, timed in turn.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use madstack_tests::ibsim::Ibsim;
use madstack_tests::paths;

use crate::spread::{Spread, turns};
use crate::table::Table;

/// The node from which the sweeps start.
pub(crate) const ORIGIN: &str = "host-0-0-0";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The ports of each switch. 32 gives 9,472 nodes
    #[arg(long, default_value_t = 32)]
    pub(crate) radix: u8,
    /// The SMPs in flight
    #[arg(short = 'o', long, default_value_t = 64)]
    pub(crate) window: u8,
}

pub(crate) struct Contestant<'a> {
    /// The program and its arguments, between spaces.
    pub(crate) command: String,
    pub(crate) exit_status: i32,
    /// Fails unless the output is right.
    pub(crate) check: &'a dyn Fn(&str) -> Result<()>,
}

/// What [`measure`] returns.
const COLUMNS: [&str; 6] =
    ["Wall time, s", "CPU time, s", "ibsim's CPU time, s", "MADs", "Context switches", "Peak MiB"];

/// The CPU seconds and the reads of the simulator so far. It reads once for each MAD, and a few
/// times for each program.
fn work_of(sim: &Ibsim) -> Result<[f64; 2]> {
    let number = |file: &str, before: &str| -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", sim.pid()))?;
        let word = text.split_once(before).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(word.with_context(|| format!("ibsim's {file} has no figure"))?.parse()?)
    };
    Ok([number("schedstat", "")? / 1e9, number("io", "syscr:")?])
}

fn measure(sim: &Ibsim, contestant: &Contestant<'_>) -> Result<[f64; COLUMNS.len()]> {
    let Contestant { command, exit_status, check } = contestant;
    let (output, usage) = (sim.dir().join("output"), sim.dir().join("usage"));
    let (program, args) = command.split_once(' ').context("a command has arguments")?;
    let program = if program == "madstack" { paths::program(program) } else { program.into() };
    // A child's peak memory starts at its parent's, so the parent must be as small as GNU time.
    let mut time = sim.on(ORIGIN).command("time");
    time.args(["--quiet", "--format", "%U %S %c %w %M", "--output"]).arg(&usage);
    time.arg(program).args(args.split(' ')).stdout(File::create(&output)?);

    let (before, began) = (work_of(sim)?, Instant::now());
    let status = time.status()?;
    let (wall, after) = (began.elapsed().as_secs_f64(), work_of(sim)?);
    ensure!(status.code() == Some(*exit_status), "`{command}` failed ({status})");
    check(&fs::read_to_string(output)?).with_context(|| format!("`{command}` is wrong"))?;

    let usage = fs::read_to_string(usage)?;
    let numbers = usage.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let &[user, system, forced, voluntary, kib] =
        numbers.as_array().context("GNU time gave no figures")?;
    let [cpu, mads] = [0, 1].map(|at| after[at] - before[at]);
    Ok([wall, user + system, cpu, mads, forced + voluntary, kib / 1024.0])
}

/// Runs `peer`, `peer` again as a control, and each of `ours` once in each round.
pub(crate) fn race(
    sim: &Ibsim,
    rounds: u8,
    peer: &Contestant<'_>,
    ours: &[Contestant<'_>],
) -> Result<Table> {
    let rows: Vec<_> = [peer, peer].into_iter().chain(ours).collect();
    let mut costs = vec![Vec::new(); rows.len()];
    for round in 0..rounds.into() {
        for row in turns(rows.len(), round) {
            costs[row].push(measure(sim, rows[row])?);
        }
    }

    let column = |row: usize, at: usize| costs[row].iter().map(|it| it[at]).collect::<Vec<_>>();
    let mut table = Table::new(["Program", "Times as fast"].iter().chain(&COLUMNS));
    for (row, Contestant { command, .. }) in rows.iter().enumerate() {
        let name = if row == 1 { "Control: the same again".into() } else { format!("`{command}`") };
        let ratio = Spread::of_ratios(&column(0, 0), &column(row, 0));
        let spreads = (0..COLUMNS.len()).map(|at| Spread::of(column(row, at)));
        let cells = [ratio].into_iter().chain(spreads).map(|spread| spread.to_string());
        table.row([name].into_iter().chain(cells));
    }
    Ok(table)
}
