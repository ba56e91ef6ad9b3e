//! Messages between two hosts, drawn as a ladder.

use std::fmt;
use std::time::Duration;

/// The room between the two rails.
const WIDTH: usize = 30;

#[derive(Debug)]
pub(crate) struct Ladder {
    pub(crate) left: String,
    pub(crate) right: String,
    pub(crate) rungs: Vec<Rung>,
}

#[derive(Debug)]
pub(crate) struct Rung {
    /// Since the first message.
    pub(crate) time: Duration,
    pub(crate) is_from_left: bool,
    pub(crate) message: &'static str,
    pub(crate) is_lost: bool,
    pub(crate) remark: String,
}

impl fmt::Display for Ladder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>12}  {:half$}{:>half$}", "ms", self.left, self.right, half = WIDTH / 2 + 1)?;
        for rung in &self.rungs {
            let label = format!(" {} ", rung.message);
            let (long, short) = (WIDTH - 1, WIDTH - 8);
            let arrow = match (rung.is_from_left, rung.is_lost) {
                (true, false) => format!("{label:-^long$}>"),
                (false, false) => format!("<{label:-^long$}"),
                (true, true) => format!("{:WIDTH$}", format!("{label:-^short$}x")),
                (false, true) => format!("{:>WIDTH$}", format!("x{label:-^short$}")),
            };
            let line =
                format!("{:>12.3}  |{arrow}|  {}", rung.time.as_secs_f64() * 1e3, rung.remark);
            write!(f, "\n{}", line.trim_end())?;
        }
        Ok(())
    }
}
