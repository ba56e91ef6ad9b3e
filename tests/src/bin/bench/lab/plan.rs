//! The guests' scripts, and the figures that they leave.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use madstack_tests::lab::{Lab, Run};
use serde_json::Value;

use super::{LabArgs, Row};
use crate::spread::turns;

const PRELUDE: &str = r#"
# Only MADs are to be lost, and not ARP.
ip neighbour replace $PEER lladdr 52:54:00:00:00:0$OTHER dev eth0
# The first row is not to pay for reading the programs from the host.
cat /lab/programs/{madstack,librdmacm.so} >/dev/null
# Like `meet` it waits for the other guest, but it starts no process, which would disturb the times.
mkfifo /tmp/silence
exec 9<>/tmp/silence
await() { until [[ -e /out/$1 ]]; do read -rt 0.2 -u 9 || :; done; rm /out/$1; }
"#;

/// Far more than one row takes in one round.
const TURN_LIMIT: Duration = Duration::from_secs(600);

/// The scripts of the listener's guest and the requester's, as far as they are written.
pub(super) struct Plan {
    scripts: [String; 2],
    round: usize,
    turns: u32,
    pub(super) counts_instructions: bool,
}

impl Plan {
    /// Has `turn` write each row's part in each round, once that row's CMs are ready.
    pub(super) fn new(rows: &[Row], rounds: u8, mut turn: impl FnMut(&mut Self, Row)) -> Self {
        let mut plan = Self {
            scripts: [PRELUDE; 2].map(String::from),
            round: 0,
            turns: 0,
            counts_instructions: false,
        };
        for round in 0..rounds.into() {
            plan.round = round;
            for row in turns(rows.len(), round).into_iter().map(|at| rows[at]) {
                let [listener, requester] = row.ends();
                plan.add(listener.prepare(), requester.prepare());
                turn(&mut plan, row);
                plan.turns += 1;
            }
            plan.add("meet round", format!("meet round; : >round-{round}"));
        }
        plan
    }

    pub(super) fn round(&self) -> usize {
        self.round
    }

    /// Adds a line to each script.
    pub(super) fn add(&mut self, listener: impl AsRef<str>, requester: impl AsRef<str>) {
        for (script, line) in self.scripts.iter_mut().zip([listener.as_ref(), requester.as_ref()]) {
            script.extend([line, "\n"]);
        }
    }

    /// Has the requester's guest run `command`, while the other keeps still.
    pub(super) fn alone(&mut self, command: impl AsRef<str>) {
        let command = command.as_ref();
        self.add("meet ready; await finished", format!("meet ready\n{command}\n: >finished"));
    }

    /// The file for this round's figures of a row. `case` tells apart several of them.
    pub(super) fn file(&self, row: Row, case: &str) -> String {
        file(row, case, self.round)
    }

    /// Boots the lab, and has `print` show the rounds that were finished, even if a later one fails.
    pub(super) fn run(
        self,
        name: &str,
        args: &LabArgs,
        print: impl FnOnce(&Figures) -> Result<()>,
    ) -> Result<()> {
        let [listener, requester] = self.scripts;
        let lab = Lab::new(format!("bench-{name}")).kernel(args.kernel).capture(false);
        let lab = lab.count_instructions(self.counts_instructions);
        let run = lab.a(listener).b(requester).timeout(TURN_LIMIT * self.turns).try_run()?;
        let rounds = (0..).take_while(|round| run.path(format!("round-{round}")).exists()).count();
        if rounds > 0 {
            println!("Linux {}, rounds: {rounds}\n", args.kernel);
            print(&Figures { run: &run, rounds })?;
        }
        ensure!(run.passed(), "the lab failed\n{run}");
        Ok(())
    }
}

fn file(row: Row, case: &str, round: usize) -> String {
    format!("{row:?}-{case}-{round}.txt")
}

/// What the finished rounds left.
pub(super) struct Figures<'a> {
    pub(super) run: &'a Run,
    rounds: usize,
}

impl Figures<'_> {
    /// The report of each round that ran the case. It is JSON, or else pairs of a name and a number.
    pub(super) fn reports(&self, row: Row, case: &str) -> Result<Vec<Value>> {
        let files = (0..self.rounds).map(|round| self.run.path(file(row, case, round)));
        let parse = |text: String| {
            if text.starts_with('{') {
                return Ok(serde_json::from_str(&text)?);
            }
            let words: Vec<&str> = text.split_whitespace().collect();
            let pairs = words.as_chunks().0.iter();
            pairs.map(|&[name, value]| Ok((name, value.parse::<f64>()?))).collect()
        };
        let reports = files.map_while(|path| fs::read_to_string(path).ok()).map(parse);
        let reports = reports.collect::<Result<Vec<_>>>();
        let reports = reports.with_context(|| format!("cannot read {}", file(row, case, 0)))?;
        ensure!(!reports.is_empty(), "no guest left {}", file(row, case, 0));
        Ok(reports)
    }

    /// One figure from each of [`Self::reports`].
    pub(super) fn samples(&self, row: Row, case: &str, figure: &str) -> Result<Vec<f64>> {
        let pick = |report: &Value| {
            report[figure].as_f64().with_context(|| format!("{row:?}-{case} has no {figure}"))
        };
        self.reports(row, case)?.iter().map(pick).collect()
    }
}
