//! Connect time on a link that loses packets.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::plan::{Figures, Plan};
use super::plot::{self, Line, Panel};
use super::{End, LabArgs, Row, STOP, cell};
use crate::spread::Spread;
use crate::table::{Table, number};

const WINDOW: u32 = 16;
/// The percentage in the main table.
const MAIN_LOSS: u8 = 2;

/// Times connections, 16 at a time, with packets lost each way, and plots time against loss
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to set beside the kernel's
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "control,library,daemon,to-linux,from-linux")]
    rows: Vec<Row>,
    /// How many connections each run makes. Above 2% of loss, it makes 3 in 10 of them
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(10..=10_000))]
    connections: u32,
    /// How often each row runs at 2%
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    /// In how many of those rounds the rows also run at the other rates
    #[arg(long, default_value_t = 1)]
    plot_rounds: u8,
    /// The other rates, in percent
    #[arg(long, value_delimiter = ',', default_value = "0,1,5,10")]
    #[arg(value_parser = value_parser!(u8).range(..=20))]
    rates: Vec<u8>,
    /// Where the plot goes [default: target/lab/bench-loss/connect-under-loss.svg]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    lab: LabArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let rows = Row::beside_kernel(&args.rows);
    let mut rates = [&args.rates[..], &[MAIN_LOSS]].concat();
    rates.sort_unstable();
    rates.dedup();
    ensure!(rates.len() <= 6, "one listener serves every rate, so name at most 5");

    let plan = Plan::new(&rows, args.rounds, |plan, row| {
        let is_plotted = plan.round() < args.plot_rounds.into() && row != Row::Control;
        plan.add(row.ends()[0].listen(), "");
        for &percent in if is_plotted { &rates[..] } else { &[MAIN_LOSS] } {
            // The kernel would take minutes.
            let count =
                if percent > MAIN_LOSS { args.connections * 3 / 10 } else { args.connections };
            measure(plan, row, percent, count);
        }
        plan.add(STOP, "");
    });
    plan.run("loss", &args.lab, |figures| {
        print_main(figures, &rows)?;
        if args.plot_rounds > 0 {
            let path = args.plot.clone().unwrap_or(figures.run.path("connect-under-loss.svg"));
            let panels = print_curves(figures, &rows, &rates)?;
            fs::write(&path, plot::draw(&panels))
                .with_context(|| format!("cannot write {path:?}"))?;
            eprintln!("the plot is in {}", path.display());
        }
        Ok(())
    })
}

fn measure(plan: &mut Plan, row: Row, percent: u8, count: u32) {
    let requester = row.ends()[1];
    let connect = requester.connect(count, WINDOW);
    let connect = format!("{connect} >{}", plan.file(row, &percent.to_string()));
    // Closing is not timed. The loss ends before it where that can be done, to save waiting.
    let mend = ": >/out/connected; loss 0; meet mended";
    let connect = match requester {
        End::Library => format!("{connect}; {mend}"),
        _ => format!("WHILE_CONNECTED='{mend}' {connect}"),
    };
    plan.add(
        format!("loss {percent}; meet lossy; await connected; loss 0; meet mended; await closed"),
        format!("loss {percent}; meet lossy\n{connect}\n: >closed"),
    );
}

fn print_main(figures: &Figures, rows: &[Row]) -> Result<()> {
    let samples = |row, figure| figures.samples(row, &MAIN_LOSS.to_string(), figure);
    let title = format!("{MAIN_LOSS}% lost each way");
    let mut table =
        Table::new([&title, "p50, ms", "p99, ms", "Kernel's p99 over it", "All open, s"]);
    for &row in rows {
        let (p99, counts) = (samples(row, "p99_ms")?, samples(row, "count")?);
        let each = samples(row, "connect_us")?.into_iter();
        table.row([
            row.label().to_owned(),
            cell(&samples(row, "p50_ms")?),
            cell(&p99),
            Spread::of_ratios(&samples(Row::Kernel, "p99_ms")?, &p99).to_string(),
            Spread::of(each.zip(counts).map(|(micros, count)| micros * count / 1e6)).to_string(),
        ]);
    }
    println!("{table}");
    Ok(())
}

/// Prints the medians at each rate, and returns them for the plot.
fn print_curves(figures: &Figures, rows: &[Row], rates: &[u8]) -> Result<[Panel; 2]> {
    let panel = |title, figure| {
        let line = |&row: &Row| {
            let point = |percent: &u8| {
                let samples = figures.samples(row, &percent.to_string(), figure)?;
                Ok((f64::from(*percent), Spread::of(samples).median))
            };
            Ok(Line { name: row.label(), points: rates.iter().map(point).collect::<Result<_>>()? })
        };
        let lines = rows.iter().filter(|&&row| row != Row::Control).map(line);
        anyhow::Ok(Panel { title, lines: lines.collect::<Result<_>>()? })
    };
    let [p50, p99] =
        [panel("Median connect time", "p50_ms")?, panel("p99 connect time", "p99_ms")?];

    let headings = rates.iter().map(|percent| format!("{percent}%"));
    let mut table = Table::new(["p50 / p99, ms".to_owned()].into_iter().chain(headings));
    for (p50, p99) in p50.lines.iter().zip(&p99.lines) {
        let pairs = p50.points.iter().zip(&p99.points);
        let cells = pairs.map(|(p50, p99)| format!("{} / {}", number(p50.1), number(p99.1)));
        table.row([p50.name.to_owned()].into_iter().chain(cells));
    }
    println!("{table}");
    Ok([p50, p99])
}
