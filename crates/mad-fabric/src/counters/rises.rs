//! What has risen since an earlier result.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use mad_text::{BadFile, Text};
use mad_wire::Guid;
use mad_wire::pma::Counter;
use serde::{Deserialize, Serialize, Serializer};

use super::filter::is_traffic;
use super::{FilterError, Reading, Readings};
use crate::{Place, Problems, VERSION};

/// An earlier result, as it was saved in JSON.
#[derive(Clone, Debug)]
pub struct Baseline {
    time: Option<f64>,
    ports: HashMap<(Guid, u8), HashMap<String, u64>>,
    /// Whether a port that is left out had no errors.
    omits_only_clean: bool,
}

#[derive(Deserialize)]
struct Saved {
    time: Option<f64>,
    ports: Vec<SavedPort>,
    clean_ports: Option<u64>,
    #[serde(default)]
    filtered: bool,
}

#[derive(Deserialize)]
struct SavedPort {
    node_guid: Option<Guid>,
    port: u8,
    counters: HashMap<String, u64>,
}

impl Baseline {
    /// The largest file. The largest fat tree takes 250 MiB. Read no more than this and one byte.
    pub const MAX_FILE_SIZE: usize = 512 << 20;

    /// Reads what [`Readings`] wrote as JSON.
    pub fn parse(file: &[u8]) -> Result<Self, FilterError> {
        let text = Text::decode(file, Self::MAX_FILE_SIZE).map_err(FilterError)?;
        let saved: Saved = serde_json::from_str(text.as_str()).map_err(|error| {
            let cause = mad_text::shown(&error.to_string());
            FilterError(BadFile::whole(format!(
                "it is not one result of `madstack counters --json` without --since: {cause}"
            )))
        })?;
        let ports = saved.ports.into_iter();
        let ports = ports.filter_map(|it| Some(((it.node_guid?, it.port), it.counters))).collect();
        let omits_only_clean = saved.clean_ports.is_some() && !saved.filtered;
        Ok(Self { time: saved.time, ports, omits_only_clean })
    }

    fn value(&self, port: &Reading, name: &str) -> Option<u64> {
        match self.ports.get(&(port.node_guid?, port.port)) {
            Some(counters) => counters.get(name).copied(),
            None => (self.omits_only_clean && !is_traffic(name) && name != "port_xmit_wait")
                .then_some(0),
        }
    }
}

/// One counter that is not what it was.
#[derive(Clone, Copy, Debug, Serialize)]
struct Rise {
    counter: &'static str,
    /// `None` if the baseline lacks it. It is then listed only if its whole value is an error.
    before: Option<u64>,
    now: u64,
    /// After a reset or at the maximum, the true rise may be larger.
    rise: u64,
    per_second: Option<f64>,
    reset: bool,
    saturated: bool,
    error: bool,
}

/// The counters that have risen since a [`Baseline`], were reset, or are stuck at their maximum.
///
/// A threshold applies to the rise. `Display` lists them by port. As JSON it has `version` (1),
/// `elapsed_ms`, `compared_ports`, `unknown_ports`, `ports` and the keys of [`Problems`].
#[derive(Clone, Debug)]
pub struct Rises<'a> {
    readings: &'a Readings,
    elapsed: Option<Duration>,
    ports: Vec<(&'a Reading, Vec<Rise>)>,
    compared: usize,
    /// The ports that were read now, but of which the baseline knows nothing.
    unknown: usize,
}

impl Readings {
    /// Compares these with `baseline`. With `only_errors`, traffic and waiting are left out.
    pub fn since(&self, baseline: &Baseline, only_errors: bool) -> Rises<'_> {
        let seconds = self.seconds().zip(baseline.time).map(|(now, then)| now - then);
        let elapsed = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let elapsed = elapsed.filter(|elapsed| !elapsed.is_zero());
        let mut rises =
            Rises { readings: self, elapsed, ports: Vec::new(), compared: 0, unknown: 0 };
        for port in self.ports.iter().filter(|port| port.counters().next().is_some()) {
            let rise = |now: Counter| rises.rise(port, now, baseline.value(port, now.name));
            let mut all: Vec<_> = port.counters().map(rise).collect();
            let is_known = all.iter().any(|it| it.before.is_some());
            *if is_known { &mut rises.compared } else { &mut rises.unknown } += 1;
            all.retain(|it| match only_errors || it.before.is_none() {
                true => it.error || it.reset && !is_traffic(it.counter),
                false => it.rise > 0 || it.reset || it.saturated,
            });
            if !all.is_empty() {
                rises.ports.push((port, all));
            }
        }
        rises
    }
}

impl Rises<'_> {
    fn rise(&self, port: &Reading, now: Counter, before: Option<u64>) -> Rise {
        let (reset, saturated) = (Some(now.value) < before, now.is_saturated());
        let rise = now.value - before.filter(|_| !reset).unwrap_or(0);
        let mut risen = now;
        risen.value = if saturated { now.value } else { rise };
        Rise {
            counter: now.name,
            before,
            now: now.value,
            rise,
            per_second: before.and(self.elapsed).map(|elapsed| rise as f64 / elapsed.as_secs_f64()),
            reset,
            saturated,
            error: port.filter.is_error(&risen),
        }
    }

    /// Whether an error counter has risen by more than its threshold, or is stuck and cannot tell.
    pub fn has_errors(&self) -> bool {
        self.ports.iter().flat_map(|(_, rises)| rises).any(|rise| rise.error)
    }

    /// How many ports were in both results.
    pub fn compared_ports(&self) -> usize {
        self.compared
    }
}

impl Display for Rises<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (port, rises) in &self.ports {
            port.write_heading(f)?;
            for Rise { counter, before, rise, per_second, reset, saturated, .. } in rises {
                write!(f, "  {counter:<32}{:>20}", format!("+{rise}"))?;
                per_second.iter().try_for_each(|rate| write!(f, "  {}/s", rounded(*rate)))?;
                match (before, reset, saturated) {
                    (.., true) => writeln!(f, "  (saturated: stuck at its maximum)")?,
                    (None, ..) => writeln!(f, "  (its whole value, since the file lacks it)")?,
                    (Some(before), true, _) => writeln!(f, "  (reset: it was {before})")?,
                    _ => writeln!(f)?,
                }
            }
            writeln!(f)?;
        }
        write!(f, "Ports that changed: {} of {}", self.ports.len(), self.compared)?;
        match self.elapsed {
            Some(elapsed) => write!(f, ", in {:.1} s", elapsed.as_secs_f64())?,
            None => write!(f, "; no rates, since the file has no earlier time")?,
        }
        match self.unknown {
            0 => writeln!(f),
            unknown => writeln!(f, "; not in the file: {unknown}"),
        }
    }
}

/// With at least three significant digits, since one error in a day is a rate too.
fn rounded(rate: f64) -> String {
    let decimals = if rate > 0.0 { (2.0 - rate.log10().floor()).max(0.0) } else { 0.0 };
    format!("{rate:.0$}", decimals as usize)
}

impl Serialize for Rises<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            version: u32,
            elapsed_ms: Option<u128>,
            compared_ports: usize,
            unknown_ports: usize,
            ports: Vec<JsonPort<'a>>,
            #[serde(flatten)]
            problems: &'a Problems,
        }

        #[derive(Serialize)]
        struct JsonPort<'a> {
            #[serde(flatten)]
            place: Option<Place>,
            lid: u16,
            peer: &'a Option<Place>,
            rises: &'a [Rise],
        }

        let ports = self.ports.iter().map(|(port, rises)| JsonPort {
            place: port.place(),
            lid: port.lid.0,
            peer: &port.peer,
            rises,
        });
        Json {
            version: VERSION,
            elapsed_ms: self.elapsed.map(|elapsed| elapsed.as_millis()),
            compared_ports: self.compared,
            unknown_ports: self.unknown,
            ports: ports.collect(),
            problems: &self.readings.problems,
        }
        .serialize(serializer)
    }
}
