//! `--capture`, which each command that sends MADs has.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use madstack::{Capture, Config};

use crate::exit::bad_usage;
use crate::{output, parse};

/// How long the program's end waits for the file.
const PATIENCE: Duration = Duration::from_secs(5);

/// It outlives the command, so that the file is completed after a failure too.
static OPEN: OnceLock<Capture> = OnceLock::new();

pub(crate) const DEFAULT_LIMIT: u64 = 1 << 30;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct CaptureOptions {
    /// Write the MADs sent and received to a pcapng file, for Wireshark or `madstack decode`
    #[arg(long, value_name = "FILE")]
    pub(crate) capture: Option<PathBuf>,

    /// End the capture at this size, such as 500K or 2G [default: 1G]
    #[arg(long, value_name = "SIZE", requires = "capture", value_parser = parse::size)]
    pub(crate) capture_limit: Option<u64>,
}

impl CaptureOptions {
    /// Creates the file, and has `config` use it.
    pub(crate) fn apply(&self, config: Config) -> Result<Config> {
        let Some(path) = &self.capture else { return Ok(config) };
        ensure!(
            path != Path::new("-"),
            bad_usage("--capture needs a file or a named pipe, not `-`")
        );
        let capture = Capture::create(path, self.capture_limit.unwrap_or(DEFAULT_LIMIT))
            .with_context(|| format!("cannot create the capture {path:?}"))?;
        Ok(config.capture(OPEN.get_or_init(|| capture).clone()))
    }
}

/// Completes the file, if there is one, and says what it lacks.
pub(crate) fn finish() {
    let Some(capture) = OPEN.get() else { return };
    if !capture.flush(PATIENCE) {
        output::note(format_args!(
            "the capture lacks its end, which took over {PATIENCE:?} to write"
        ));
    }
    let counts = capture.counts();
    for (count, cause) in [
        (counts.over_limit, "came after it reached --capture-limit"),
        (counts.overrun, "came faster than they could be written"),
        (counts.failed, "could not be written"),
    ] {
        if count > 0 {
            output::note(format_args!("the capture lacks {count} MADs, which {cause}"));
        }
    }
}
