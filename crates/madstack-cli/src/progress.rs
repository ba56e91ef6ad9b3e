//! The line that shows a long wait, if standard error is a terminal.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use madstack::Pending;

/// How often the line is drawn. A shorter wait shows none.
pub(crate) const REDRAW: Duration = Duration::from_millis(200);

/// A line made from indicatif's `template`, which is cleared when it is dropped.
pub(crate) fn line(template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// Waits, and calls `draw` while that lasts.
pub(crate) fn wait<T>(mut pending: Pending<T>, draw: impl Fn()) -> T {
    loop {
        match pending.wait_timeout(REDRAW) {
            Ok(result) => return result,
            Err(unfinished) => pending = unfinished,
        }
        draw();
    }
}
