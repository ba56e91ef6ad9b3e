//! Which counters a result shows, and which values count as errors.

use std::collections::HashMap;

use mad_text::{BadFile, Text, shown};
use mad_wire::pma::{Capabilities, Counter, PortCountersExtended};

const XMIT_WAIT: &str = "port_xmit_wait";

/// A choice of counters, and their thresholds. By default all are shown, and any fault is an error.
#[derive(Clone, Debug, Default)]
pub struct CounterFilter {
    shown: Option<Vec<&'static str>>,
    thresholds: HashMap<&'static str, u64>,
}

/// What is wrong with a list of counters, a file of thresholds or an earlier result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct FilterError(pub(super) BadFile);

/// The name of every counter. The extended attribute has a field for each.
pub(super) fn all_names() -> impl Iterator<Item = &'static str> {
    let all = PortCountersExtended::new();
    Vec::from_iter(all.counters(Capabilities::default()).map(|counter| counter.name)).into_iter()
}

pub(super) fn is_traffic(name: &str) -> bool {
    name.ends_with("_data") || name.ends_with("_pkts")
}

/// Waiting to send is no fault, since any busy port has some.
fn is_fault(name: &str) -> bool {
    !is_traffic(name) && name != XMIT_WAIT
}

/// The counter that `word` names, as we, our metrics or the specification spell it.
fn counter_named(word: &str) -> Result<&'static str, String> {
    let stem = |name: &str| {
        let name = name.to_ascii_lowercase().replace(['_', '-'], "");
        let name = name.trim_start_matches("madstack").trim_start_matches("port");
        ["total", "bytes", "counter"]
            .iter()
            .fold(name, |name, end| name.trim_end_matches(end))
            .into()
    };
    let wanted: String = stem(word);
    all_names().find(|name| stem(name) == wanted).ok_or_else(|| {
        format!("no counter is called {}; `madstack counters` lists them", shown(word))
    })
}

impl CounterFilter {
    /// The largest file of thresholds. Read no more than this and one byte.
    pub const MAX_FILE_SIZE: usize = 1 << 20;

    /// Shows only the counters of a list with commas. The words `errors`, `traffic` and `none`
    /// stand for those groups.
    pub fn show_only(&mut self, list: &str) -> Result<(), FilterError> {
        let mut names = Vec::new();
        for word in mad_text::words(list) {
            match word.to_ascii_lowercase().as_str() {
                "errors" => names.extend(all_names().filter(|name| is_fault(name))),
                "traffic" => names.extend(all_names().filter(|name| !is_fault(name))),
                "none" => {}
                _ => names.push(counter_named(word).map_err(|it| FilterError(BadFile::whole(it)))?),
            }
        }
        self.shown = Some(names);
        Ok(())
    }

    /// Reads ibqueryerrors' lines, such as `SymbolErrorCounter=10`, and comments after `#`.
    ///
    /// A counter is then an error only above its threshold. `PortXmitWait` is one only if it is given.
    pub fn read_thresholds(&mut self, file: &[u8]) -> Result<(), FilterError> {
        let text = Text::decode(file, Self::MAX_FILE_SIZE).map_err(FilterError)?;
        text.read_lines(|_, line| self.add_threshold(line)).map_err(FilterError)
    }

    fn add_threshold(&mut self, line: &str) -> Result<(), String> {
        let expected =
            || format!("expected a line such as LinkDownedCounter=10, found {}", shown(line));
        let (name, value) = match mad_text::words(line).take(3).collect::<Vec<_>>()[..] {
            [] => return Ok(()),
            [name, value] => (name, value.to_ascii_lowercase()),
            _ => return Err(expected()),
        };
        let value =
            value.strip_prefix("0x").map_or(value.parse(), |it| u64::from_str_radix(it, 16));
        self.thresholds.insert(counter_named(name)?, value.map_err(|_| expected())?);
        Ok(())
    }

    /// Whether any counter that it shows can be an error.
    pub fn shows_errors(&self) -> bool {
        all_names()
            .any(|name| self.shows(name) && (is_fault(name) || self.thresholds.contains_key(name)))
    }

    pub(super) fn shows(&self, name: &str) -> bool {
        self.shown.as_ref().is_none_or(|names| names.contains(&name))
    }

    /// A counter that is stuck may truly be above any threshold.
    pub(super) fn is_error(&self, counter: &Counter) -> bool {
        let threshold = self.thresholds.get(counter.name).copied();
        let threshold = threshold.or(is_fault(counter.name).then_some(0));
        threshold.is_some_and(|most| counter.value > most || counter.is_saturated())
    }

    /// Whether a switch whose ports have no fault in sum has no error either.
    pub(super) fn counts_only_faults(&self) -> bool {
        self.thresholds.keys().all(|name| is_fault(name))
    }

    /// Whether a result may lack an error counter that is not zero.
    pub(super) fn hides_faults(&self) -> bool {
        !self.thresholds.is_empty() || all_names().any(|name| is_fault(name) && !self.shows(name))
    }
}
