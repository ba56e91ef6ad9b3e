//! A scripted peer on raw umad, which puts the other guest's CM through each cell of the state and
//! message table, and prints what it did as JSON. It judges nothing.
//!
//! The program on top of that CM is `cm-puppet`, which calls in by TCP and is steered from here.

mod link;
mod peer;
mod probe;
mod table;
mod trial;

use std::sync::Mutex;
use std::thread;

use clap::Parser;
use serde_json::{Value, json};

use self::link::Link;
use self::table::{Cell, Stimulus};

/// How many cells are under way at a time. Six of them wait for the retries to be used up.
const WORKERS: usize = 24;

#[derive(Parser)]
struct Args {
    /// The TCP port on which the puppet calls
    port: u16,

    /// Leave out the cells that wait for the retries to be used up, which takes over a minute
    #[arg(long)]
    quick: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let link = Link::open(args.port)?;
    let mut cells = Cell::all();
    cells.retain(|cell| !args.quick || cell.stimulus != Stimulus::Silence);
    cells.sort_by_key(|cell| cell.stimulus != Stimulus::Silence);

    let cells = Mutex::new(cells.into_iter());
    let next = || cells.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(cell) = next() {
                    println!("{}", report(&link, cell));
                }
            });
        }
    });
    Ok(())
}

fn report(link: &Link, cell: Cell) -> Value {
    let mut report = json!({
        "state": cell.state.to_string(),
        "role": cell.role.to_string(),
        "stimulus": cell.stimulus.to_string(),
    });
    if let Some(obstacle) = cell.state.obstacle() {
        report["unreachable"] = obstacle.into();
        return report;
    }
    match trial::run(link, cell) {
        Ok((answers, next)) => {
            (report["answers"], report["next"]) = (answers.into(), next.to_string().into());
        }
        Err(error) => report["error"] = format!("{error:#}").into(),
    }
    report
}
