//! Our connect time beside the kernel's, from one boot of the lab.
//!
//! Times under emulation vary twofold, so the rows take turns, and each is divided by the
//! kernel's time in the same round.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use madstack_tests::lab::{Kernel, Lab, Run};
use madstack_tests::paths;

use crate::spread::{Spread, turns};
use crate::table::Table;

/// One way to connect, as commands for the guests. They see `$PORT`, `$COUNT` and `$WINDOW`.
struct Row {
    name: &'static str,
    /// Readies either guest, whichever row came before.
    prepare: &'static str,
    /// Starts a server as the last background job, and waits until it listens. The server exits
    /// when `$COUNT` connections have been closed.
    server: &'static str,
    /// Prints `connect_us` and `disconnect_us`, as `rate client` does.
    client: &'static str,
    /// If it runs librdmacm programs: what goes before one, and the wait for it to listen.
    librdmacm: Option<[&'static str; 2]>,
}

/// What every row is divided by.
const BASELINE: Row = Row {
    name: "kernel",
    prepare: "daemon-cm stop; kernel-cm",
    server: "rate server $PORT $COUNT & wait-for-listener $PORT",
    client: "rate client $PEER $PORT $COUNT $WINDOW",
    librdmacm: Some(["", "wait-for-listener 18515"]),
};

const ROWS: &[Row] = &[
    // Its distance from 1 is the noise.
    Row { name: "control", ..BASELINE },
    Row {
        name: "madstack",
        prepare: "daemon-cm stop; no-kernel-cm",
        server: ": >/tmp/said; madstack listen $PORT --count $COUNT --linger 0 &>/tmp/said &
                 wait-for-text /tmp/said listening",
        client: "madstack ping $PEER:$PORT --count $COUNT --window $WINDOW",
        librdmacm: None,
    },
    Row {
        name: "run",
        prepare: "daemon-cm",
        server:
            ": >/tmp/said; MADSTACK_DEBUG=1 madstack run -- rate server $PORT $COUNT &>/tmp/said &
                 wait-for-text /tmp/said listening",
        client: "madstack run -- rate client $PEER $PORT $COUNT $WINDOW",
        librdmacm: Some(["MADSTACK_DEBUG=1 madstack run --", "wait-for-text /tmp/said listening"]),
    },
];

struct Load {
    count: u32,
    window: u32,
}

const LOADS: [Load; 2] = [Load { count: 200, window: 1 }, Load { count: 800, window: 64 }];
const FIGURES: [&str; 2] = ["connect_us", "disconnect_us"];
const SEND_BW: &str = "timeout 60 ib_send_bw -R -F -s 16384 -n 500";
/// Far more than one row takes in one round.
const TURN_LIMIT: Duration = Duration::from_secs(180);

/// Times connections between two guests, on the kernel's CM and on ours.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The rows to set beside the kernel's [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// How often each row runs
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The guests' kernel
    #[arg(long, default_value_t)]
    kernel: Kernel,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let is_chosen = |row: &&Row| args.rows.is_empty() || args.rows.iter().any(|it| it == row.name);
    let rows: Vec<&Row> = [&BASELINE].into_iter().chain(ROWS.iter().filter(is_chosen)).collect();
    let program = paths::program("madstack");
    println!("Linux {}, {} rounds, {}", args.kernel, args.rounds, program.display());

    let [server, client] = scripts(&rows, args.rounds)?;
    let lab = Lab::new("bench-connect").kernel(args.kernel).capture(false).a(server).b(client);
    let run = lab.timeout(TURN_LIMIT * args.rounds * rows.len() as u32).try_run()?;
    ensure!(run.passed(), "the lab failed\n{run}");
    for figure in FIGURES {
        for load in &LOADS {
            println!("\n{figure}: {} connections, {} at a time", load.count, load.window);
            print_table(&run, &rows, |row| file_of(row, load), figure)?;
        }
    }
    println!("\nmib_per_s: {SEND_BW}");
    let rows: Vec<&Row> = rows.into_iter().filter(|row| row.librdmacm.is_some()).collect();
    print_table(&run, &rows, bandwidth_file_of, "mib_per_s")?;
    Ok(())
}

/// The scripts of the server's guest and the client's.
fn scripts(rows: &[&Row], rounds: u32) -> Result<[String; 2]> {
    let [mut server, mut client] = [String::new(), String::new()];
    let total: u32 = LOADS.iter().map(|load| load.count).sum();
    for round in 0..rounds as usize {
        for row in turns(rows.len(), round).into_iter().map(|at| rows[at]) {
            let start = format!("export PORT=7471; {}", row.prepare);
            writeln!(server, "{start}\nCOUNT={total}\n{}", row.server)?;
            writeln!(server, "meet listening; wait $!; meet done")?;
            writeln!(client, "{start}\nmeet listening")?;
            for load @ Load { count, window } in &LOADS {
                writeln!(client, "COUNT={count} WINDOW={window}")?;
                writeln!(client, "{{ {}\n}} >>{}", row.client, file_of(row, load))?;
            }
            writeln!(client, "meet done")?;
            if let Some([serve, send]) = bandwidth_scripts(row) {
                (server, client) = (server + &serve, client + &send);
            }
        }
    }
    Ok([server, client])
}

/// Its server listens twice, and on any CM may be late the second time. Then both start again.
fn bandwidth_scripts(row: &Row) -> Option<[String; 2]> {
    let ([run, listening], file) = (row.librdmacm?, bandwidth_file_of(row));
    let serve = format!(
        ": >/tmp/said; {run} {SEND_BW} &>/tmp/said &
         {listening}; meet listening; meet sent; [[ -s sent ]] || kill $! || :; wait $! || :"
    );
    let send = format!(
        "meet listening; {run} {SEND_BW} $PEER | awk '$1 == 16384 {{ print \"mib_per_s\", $4 }}' >sent
         cat sent >>{file}; meet sent"
    );
    Some([serve, send].map(|half| {
        format!("for try in {{1..9}}; do\n{half}\n[[ ! -s sent ]] || break\ndone\nmeet done\n")
    }))
}

fn bandwidth_file_of(row: &Row) -> String {
    format!("{}-bandwidth.txt", row.name)
}

fn file_of(row: &Row, load: &Load) -> String {
    format!("{}-{}.txt", row.name, load.window)
}

fn print_table(
    run: &Run,
    rows: &[&Row],
    file_of: impl Fn(&Row) -> String,
    figure: &str,
) -> Result<()> {
    let mut table = Table::new(["Both ends", figure, "Of the kernel's"]);
    let baseline = samples(run, &file_of(&BASELINE), figure)?;
    for row in rows {
        let times = samples(run, &file_of(row), figure)?;
        ensure!(times.len() == baseline.len(), "{} lacks rounds", file_of(row));
        let ratio = Spread::of_ratios(&times, &baseline);
        table.row([row.name.to_owned(), Spread::of(times).to_string(), ratio.to_string()]);
    }
    print!("\n{table}");
    Ok(())
}

/// The figure from each round.
fn samples(run: &Run, file: &str, figure: &str) -> Result<Vec<f64>> {
    let text = run.read(file);
    let words: Vec<&str> = text.split_whitespace().collect();
    let values = words.windows(2).filter(|pair| pair[0] == figure).map(|pair| pair[1].parse());
    let values: Vec<f64> = values.collect::<Result<_, _>>().with_context(|| file.to_owned())?;
    ensure!(!values.is_empty(), "{file} has no {figure}");
    Ok(values)
}
