//! One check, and what came of it.

use std::fmt::{self, Display};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use madstack::{Port, Stack};
use serde::Serialize;

use crate::interrupt::unless_interrupted;
use crate::output::{cause_and_remedy, printable};

/// The evidence, or why there is none.
pub(super) type Outcome = Result<String, Miss>;

/// Each text is a cause, a semicolon and a remedy.
#[derive(Clone, Debug)]
pub(super) enum Miss {
    Failed(String),
    /// Something was in the way.
    NotRun(String),
    /// It is for other hardware, or other flags, so the result is complete without it.
    Inapplicable(String),
}

impl From<madstack::Error> for Miss {
    fn from(error: madstack::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) fn not_run(why: impl Display) -> Miss {
    Miss::NotRun(why.to_string())
}

/// Gives `work` up after `limit`, or at an interrupt.
pub(super) async fn within<T>(
    stack: &Stack,
    limit: Duration,
    work: impl Future<Output = Result<T, Miss>>,
) -> Result<T, Miss> {
    match unless_interrupted(select(pin!(work), stack.sleep(limit))).await {
        Some(Either::Left((outcome, _))) => outcome,
        Some(Either::Right(_)) => Err(Miss::Failed(format!("it did not end in {limit:?}"))),
        None => Err(not_run("the selftest was interrupted; run it again")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Passed,
    Failed,
    NotRun,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    pub(super) check: &'static str,
    pub(super) device: Option<String>,
    pub(super) port: Option<u8>,
    pub(super) result: Verdict,
    pub(super) applies: bool,
    pub(super) message: String,
    pub(super) remedy: Option<String>,
}

impl Check {
    pub(super) fn new(check: &'static str, port: Option<&Port>, outcome: Outcome) -> Self {
        let (result, applies, text) = match outcome {
            Ok(evidence) => (Verdict::Passed, true, evidence),
            Err(Miss::Failed(why)) => (Verdict::Failed, true, why),
            Err(Miss::NotRun(why)) => (Verdict::NotRun, true, why),
            Err(Miss::Inapplicable(why)) => (Verdict::NotRun, false, why),
        };
        let (message, remedy) = match (result, cause_and_remedy(&text)) {
            (Verdict::Passed, _) => (text.as_str(), None),
            (_, (cause, None)) => (
                cause,
                Some("report it, with a --capture of this run, or of the daemon if one runs"),
            ),
            (_, parts) => parts,
        };
        let (message, remedy) = (message.into(), remedy.map(Into::into));
        let (device, port) = port.map(|port| (port.device.clone(), port.id.number)).unzip();
        Self { check, device, port, result, applies, message, remedy }
    }

    pub(super) fn is_on(&self, port: &Port) -> bool {
        self.device.as_ref() == Some(&port.device) && self.port == Some(port.id.number)
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = match self.result {
            Verdict::Passed => "passed",
            Verdict::Failed => "FAILED",
            Verdict::NotRun => "not run",
        };
        write!(f, "{result:8} {:17} ", self.check)?;
        if let Some((device, port)) = self.device.as_ref().zip(self.port) {
            write!(f, "{}/{port}: ", printable(device))?;
        }
        f.write_str(&printable(&self.message))?;
        self.remedy.iter().try_for_each(|it| write!(f, "\n{:26} remedy: {}", "", printable(it)))
    }
}
