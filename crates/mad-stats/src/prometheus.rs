//! Prometheus's text format, for all of madstack's metrics.
//!
//! It streams, since a large fabric has a million samples. Prometheus's own crates would hold each
//! of them in a registry first.

use std::fmt::{self, Display, Formatter, Write};

/// A metric whose heading has been written, and whose samples follow.
pub struct Family<'a, 'f> {
    out: &'a mut Formatter<'f>,
    name: &'a str,
}

impl<'a, 'f> Family<'a, 'f> {
    /// Begins the metric `madstack_NAME`. It is a counter if that ends in `_total`, and else a gauge.
    pub fn new(out: &'a mut Formatter<'f>, name: &'a str, help: &str) -> Result<Self, fmt::Error> {
        Self { out, name }.begin(if name.ends_with("_total") { "counter" } else { "gauge" }, help)
    }

    /// Begins a histogram.
    pub fn of_histograms(
        out: &'a mut Formatter<'f>,
        name: &'a str,
        help: &str,
    ) -> Result<Self, fmt::Error> {
        Self { out, name }.begin("histogram", help)
    }

    fn begin(self, kind: &str, help: &str) -> Result<Self, fmt::Error> {
        let name = self.name;
        writeln!(self.out, "# HELP madstack_{name} {help}\n# TYPE madstack_{name} {kind}")?;
        Ok(self)
    }

    /// Writes one sample.
    pub fn sample(&mut self, labels: &Labels, value: impl Display) -> fmt::Result {
        self.part("", labels, value)
    }

    /// Writes the samples of one histogram, in seconds.
    pub fn histogram(&mut self, labels: &Labels, times: &crate::Histogram) -> fmt::Result {
        for (most, count) in times.cumulative() {
            self.part("_bucket", &labels.with("le", most.as_secs_f64()), count)?;
        }
        self.part("_bucket", &labels.with("le", "+Inf"), times.count())?;
        self.part("_sum", labels, times.sum().as_secs_f64())?;
        self.part("_count", labels, times.count())
    }

    fn part(&mut self, suffix: &str, Labels(labels): &Labels, value: impl Display) -> fmt::Result {
        match labels.is_empty() {
            true => writeln!(self.out, "madstack_{}{suffix} {value}", self.name),
            false => writeln!(self.out, "madstack_{}{suffix}{{{labels}}} {value}", self.name),
        }
    }
}

impl fmt::Debug for Family<'_, '_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The labels of a sample.
#[derive(Clone, Debug, Default)]
pub struct Labels(String);

impl Labels {
    /// No labels.
    pub const NONE: &Self = &Self(String::new());

    /// These, and one more.
    #[must_use]
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let mut text = format!("{}{}{name}=\"", self.0, if self.0.is_empty() { "" } else { "," });
        for c in value.to_string().chars() {
            // Writing to a string cannot fail.
            let _ = match c {
                '\\' | '"' => write!(text, "\\{c}"),
                // The format can escape no control character but the newline, so all are spelled out.
                _ if c.is_control() => write!(text, "\\{}", c.escape_default()),
                _ => text.write_char(c),
            };
        }
        Self(text + "\"")
    }
}
