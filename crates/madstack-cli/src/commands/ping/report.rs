//! What `ping` prints.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use madstack::Tables;
use madstack::stats::Counters;
use serde::Serialize;

use super::outcome::{Outcome, Reject};
use crate::output;

/// The first seven keys mean what they mean in the output of the lab's `rate`.
#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) count: u32,
    pub(super) window: u32,
    /// The time to open all, divided by their number.
    pub(super) connect_us: f64,
    pub(super) disconnect_us: f64,
    /// Of the times from asking for a connection to establishing it.
    pub(super) p50_ms: f64,
    pub(super) p99_ms: f64,
    pub(super) max_ms: f64,
    /// Connections that were not opened, or were lost while open.
    pub(super) failures: u32,
    /// Each message, and how often it came.
    pub(super) errors: BTreeMap<String, u32>,
    /// Connections that were closed without the peer's DREP. They are no failures.
    pub(super) unconfirmed_disconnects: u32,
    /// Both are `None` if the daemon does not answer.
    pub(super) counters: Option<Counters>,
    pub(super) tables: Option<Tables>,
    /// Whether those are the daemon's, and so count all its clients since it began.
    pub(super) counts_all_clients: bool,
    /// That of the first request that failed, and its REJ if it got one.
    pub(super) outcome: Outcome,
    pub(super) reject: Option<Reject>,
}

impl Report {
    pub(super) fn count_error(&mut self, error: &madstack::Error) {
        if self.errors.is_empty() {
            (self.outcome, self.reject) =
                (Outcome::of(error.kind()), error.rejection().map(Reject::from));
        }
        let mut message = error.to_string();
        // Timeouts differ only in how long they took, so the first stands for all.
        let before_time = message.split_once(" tries in ").or(message.split_once(" try in "));
        if let Some((start, _)) = before_time
            && let Some(same) = self.errors.keys().find(|known| known.starts_with(start))
        {
            message.clone_from(same);
        }
        *self.errors.entry(message).or_default() += 1;
    }

    pub(super) fn print(&self, as_json: bool) -> Result<()> {
        for (message, times) in &self.errors {
            output::note(fmt::from_fn(|f| match times {
                1 => f.write_str(message),
                _ => write!(f, "{message} ({times} times)"),
            }));
        }
        if self.unconfirmed_disconnects > 0 {
            output::note(format_args!(
                "{} disconnects got no answer",
                self.unconfirmed_disconnects
            ));
        }
        if as_json {
            return output::json(self);
        } else if self.failures == self.count {
            return Ok(());
        }
        let Self { count, window, connect_us, disconnect_us, p50_ms, p99_ms, max_ms, .. } = self;
        output::text(format_args!(
            "count {count} window {window} connect_us {connect_us:.1} disconnect_us {disconnect_us:.1} \
             p50_ms {p50_ms:.1} p99_ms {p99_ms:.1} max_ms {max_ms:.1} failures {}\n{}",
            self.failures,
            output::counter_table(self.counters.as_ref(), self.counts_all_clients),
        ))
    }
}
