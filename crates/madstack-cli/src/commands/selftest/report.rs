//! What a selftest prints, and its exit status.

use std::fmt;
use std::process::ExitCode;
use std::time::SystemTime;

use madstack::stats::Counters;
use madstack::wire::Class;
use serde::Serialize;

use super::check::{Check, Verdict};
use super::machine::Machine;
use crate::commands::doctor::Finding;
use crate::commands::ports::Entry;
use crate::{exit, output};

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(serialize_with = "output::seconds_since_1970")]
    time: SystemTime,
    /// Whether a check passed, and none failed.
    ok: bool,
    /// Whether every check that applies has run.
    complete: bool,
    #[serde(flatten)]
    machine: Machine,
    class: Class,
    ports: Vec<Entry>,
    findings: Vec<Finding>,
    checks: Vec<Check>,
    /// `None` if the daemon does not answer.
    counters: Option<Counters>,
}

impl Report {
    pub(super) fn new(
        machine: Machine,
        class: Class,
        ports: Vec<Entry>,
        findings: Vec<Finding>,
        checks: Vec<Check>,
        counters: Option<Counters>,
    ) -> Self {
        let ok = count(&checks, Verdict::Passed) > 0 && count(&checks, Verdict::Failed) == 0;
        let complete = checks.iter().all(|it| it.result != Verdict::NotRun || !it.applies);
        let time = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        Self { time, ok, complete, machine, class, ports, findings, checks, counters }
    }

    pub(super) fn status(&self) -> ExitCode {
        match (self.ok, self.complete) {
            (true, true) => ExitCode::SUCCESS,
            (true, false) => exit::PARTIAL.into(),
            (false, _) => ExitCode::FAILURE,
        }
    }
}

fn count(checks: &[Check], result: Verdict) -> usize {
    checks.iter().filter(|it| it.result == result).count()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_seconds(self.time);
        write!(f, "Selftest at {time}\n{}", self.machine)?;
        self.ports.iter().try_for_each(|port| writeln!(f, "\n{port}"))?;
        writeln!(f, "\nThis host, as `madstack doctor` sees it:")?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        writeln!(f, "\nChecks:")?;
        self.checks.iter().try_for_each(|check| writeln!(f, "{check}"))?;
        if let Some(counters) = self.counters.as_ref().filter(|it| **it != Counters::default()) {
            writeln!(f, "\n{counters}")?;
        }
        let [passed, failed, not_run] =
            [Verdict::Passed, Verdict::Failed, Verdict::NotRun].map(|it| count(&self.checks, it));
        let inapplicable = self.checks.iter().filter(|it| !it.applies).count();
        writeln!(
            f,
            "\n{passed} passed, {failed} failed, {not_run} not run \
             ({inapplicable} of those are for other hardware or other flags)"
        )
    }
}
