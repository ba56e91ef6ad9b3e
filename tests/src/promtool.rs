//! Prometheus's own check of metrics. Its package is unpacked, since installing it starts a server.

use std::io::{Seek, Write};

use anyhow::Result;

use crate::process::{output, tool};
use crate::{OrPanic, cache};

/// Panics unless `promtool check metrics` passes: the syntax, and the rules for names.
#[track_caller]
pub fn check(metrics: &str) {
    try_check(metrics).or_panic();
}

fn try_check(metrics: &str) -> Result<()> {
    let root = cache::folder("prometheus", |folder| cache::unpack_package("prometheus", folder))?;
    let mut file = tempfile::tempfile()?;
    file.write_all(metrics.as_bytes())?;
    file.rewind()?;
    output(tool(root.join("usr/bin/promtool")).args(["check", "metrics"]).stdin(file)).map(drop)
}
