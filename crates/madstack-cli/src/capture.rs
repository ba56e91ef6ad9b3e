//! `--capture`, which each command that sends MADs has.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use madstack::{Capture, Config};

use crate::output;

/// How long the program's end waits for the file.
const PATIENCE: Duration = Duration::from_secs(5);

/// It outlives the command, so that the file is completed after a failure too.
static OPEN: OnceLock<Capture> = OnceLock::new();

#[derive(Debug, clap::Args)]
pub(crate) struct CaptureOptions {
    /// Write the MADs sent and received to a pcapng file, for Wireshark or `madstack decode`
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,

    /// End the capture at this size, such as 500K or 2G
    #[arg(long, value_name = "SIZE", default_value = "1G", requires = "capture")]
    #[arg(value_parser = size)]
    capture_limit: u64,
}

impl CaptureOptions {
    /// Creates the file, and has `config` use it.
    pub(crate) fn apply(&self, config: Config) -> Result<Config> {
        let Some(path) = &self.capture else { return Ok(config) };
        ensure!(path != Path::new("-"), "--capture needs a file or a named pipe, not `-`");
        let capture = Capture::create(path, self.capture_limit)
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

/// Reads a number of bytes. K, M, G and T are powers of 1024, with or without B or iB.
fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64);
    bytes.filter(|bytes| *bytes >= 1024).ok_or("expected a size of 1K or more, such as 100M or 2G")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["1572864", "1536k", "1.5M", " 1.5 MB ", "1.5MiB"] {
            assert_eq!(size(text), Ok(3 << 19), "{text}");
        }
        assert!(["", "100", "-1G", "NaN", "1X", "big"].iter().all(|text| size(text).is_err()));
    }
}
