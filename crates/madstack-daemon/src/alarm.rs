//! One warning for a folder that cannot be written, however many writers fail there.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Failures with less than this between them are one spell. A folder that is nearly full takes a
/// write now and then.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Alarm {
    last_failure: Mutex<Option<Instant>>,
}

impl Alarm {
    /// What a runtime folder that is full or read-only means.
    pub(crate) const RUNTIME_FOLDER: &str = "connections go on, but until the runtime folder is \
        writable again, counter files may be missing or old, and a restart may lose some \
        connections";

    /// Warns if this is the first failure of a spell.
    pub(crate) fn raise(&self, message: impl Display) {
        let before = self.last_failure.lock().replace(Instant::now());
        if before.is_none_or(|before| before.elapsed() > QUIET) {
            tracing::warn!("{message}");
        }
    }
}
