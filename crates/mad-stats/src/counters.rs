//! All of a port's counters, and those of all ports.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use mad_wire::PortId;
use mad_wire::cm::MessageKind;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{DropCounts, DropReason, Histogram, MessageCounts, add_each};

/// One port's counters. The first four have the names of the kernel's folders in sysfs.
///
/// Each transmission counts once, when it happens. The kernel books a message and its retries
/// only when the exchange ends, and books a repeated answer twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// CM messages sent, repeats included.
    pub cm_tx_msgs: MessageCounts,
    /// Those that were repeats, after a timeout or in answer to a duplicate.
    pub cm_tx_retries: MessageCounts,
    /// Well-formed CM messages received, duplicates and strays included.
    pub cm_rx_msgs: MessageCounts,
    /// Those that had been received before.
    pub cm_rx_duplicates: MessageCounts,
    /// CM messages that were never answered, however often they were repeated.
    pub cm_timeouts: MessageCounts,
    /// Requests of other classes that were never answered.
    pub transaction_timeouts: u64,
    /// MADs thrown away, in either direction.
    pub drops: DropCounts,
    /// For each connection established, the time since it was asked for or its REQ arrived.
    pub connect_time: Histogram,
}

impl Counters {
    /// The counters that are kept for each kind of CM message, by name.
    fn message_groups(&self) -> impl Iterator<Item = (&'static str, &MessageCounts)> {
        [
            ("cm_tx_msgs", &self.cm_tx_msgs),
            ("cm_tx_retries", &self.cm_tx_retries),
            ("cm_rx_msgs", &self.cm_rx_msgs),
            ("cm_rx_duplicates", &self.cm_rx_duplicates),
            ("cm_timeouts", &self.cm_timeouts),
        ]
        .into_iter()
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        add_each(&mut self.cm_tx_msgs.0, &other.cm_tx_msgs.0);
        add_each(&mut self.cm_tx_retries.0, &other.cm_tx_retries.0);
        add_each(&mut self.cm_rx_msgs.0, &other.cm_rx_msgs.0);
        add_each(&mut self.cm_rx_duplicates.0, &other.cm_rx_duplicates.0);
        add_each(&mut self.cm_timeouts.0, &other.cm_timeouts.0);
        add_each(&mut self.drops.0, &other.drops.0);
        self.transaction_timeouts =
            self.transaction_timeouts.saturating_add(other.transaction_timeouts);
        self.connect_time.add(&other.connect_time);
    }
}

/// A table for people, which leaves out the messages and drops that never happened.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let occurs = |kind: &MessageKind| self.message_groups().any(|(_, group)| group[*kind] > 0);
        let kinds: Vec<MessageKind> = MessageKind::ALL.into_iter().filter(occurs).collect();
        if kinds.is_empty() {
            f.write_str("no CM messages")?;
        } else {
            write!(f, "{:16}", "")?;
            kinds.iter().try_for_each(|kind| write!(f, " {:>8}", kind.counter_name()))?;
            for (name, group) in self.message_groups() {
                write!(f, "\n{name:16}")?;
                kinds.iter().try_for_each(|&kind| write!(f, " {:>8}", group[kind]))?;
            }
        }
        let mut drops = self.drops.iter().filter(|&(_, count)| count > 0);
        drops.try_for_each(|(reason, count)| write!(f, "\ndropped, {reason}: {count}"))
    }
}

/// The counters of every port that has had any traffic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    ports: BTreeMap<PortId, Counters>,
}

impl Stats {
    /// A copy of one port's counters.
    pub fn port(&self, port: PortId) -> Counters {
        self.ports.get(&port).cloned().unwrap_or_default()
    }

    /// One port's counters, to add to.
    pub fn port_mut(&mut self, port: PortId) -> &mut Counters {
        self.ports.entry(port).or_default()
    }

    /// Each port and its counters.
    pub fn iter(&self) -> impl Iterator<Item = (PortId, &Counters)> {
        self.ports.iter().map(|(&port, counters)| (port, counters))
    }

    /// The sum over all ports.
    pub fn total(&self) -> Counters {
        let mut total = Counters::default();
        self.ports.values().for_each(|counters| total += counters);
        total
    }

    /// Counts a MAD that was thrown away, and logs it at debug level.
    #[doc(hidden)]
    pub fn count_drop(&mut self, port: PortId, reason: DropReason) {
        tracing::debug!(%port, reason = reason.name(), "dropped a MAD");
        self.port_mut(port).drops.0[reason as usize] += 1;
    }
}

/// A list of pairs, since the keys of a JSON object must be strings.
impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.ports)
    }
}

impl<'de> Deserialize<'de> for Stats {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { ports: Vec::deserialize(deserializer)?.into_iter().collect() })
    }
}

impl AddAssign<&Self> for Stats {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(port, counters)| *self.port_mut(port) += counters);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_the_kernels_names_and_keeps_zeroes() {
        let json = serde_json::to_value(Counters::default()).unwrap();
        let names = "req mra rej rep rtu dreq drep sidr_req sidr_rep lap apr";
        for group in ["cm_tx_msgs", "cm_tx_retries", "cm_rx_msgs", "cm_rx_duplicates"] {
            let counts = json[group].as_object().unwrap();
            assert!(counts.keys().eq(names.split(' ')), "{group}: {counts:?}");
            assert!(counts.values().all(|count| count == 0));
        }
        assert_eq!(json["drops"]["malformed"], 0);
        assert_eq!(json["connect_time"]["buckets"][0]["count"], 0);
    }

    #[test]
    fn a_table_with_no_column_is_said_in_words() {
        assert_eq!(Counters::default().to_string(), "no CM messages");
    }

    #[test]
    fn ports_count_apart_and_add_up() {
        let (first, second) = (PortId::default(), PortId { number: 2, ..PortId::default() });
        let mut stats = Stats::default();
        stats.port_mut(first).cm_rx_msgs[MessageKind::Rep] += 2;
        stats.port_mut(second).cm_rx_msgs[MessageKind::Rep] += 3;
        stats.count_drop(second, DropReason::NoAgent);
        stats += &stats.clone();
        assert_eq!(stats.port(first).cm_rx_msgs[MessageKind::Rep], 4);
        assert_eq!(stats.total().cm_rx_msgs.total(), 10);
        stats.port_mut(first).connect_time.record(std::time::Duration::from_secs(200));
        stats.port_mut(first).connect_time.record(std::time::Duration::from_millis(2));
        let json = serde_json::to_value(&stats).unwrap();
        assert_eq!(serde_json::from_value::<Stats>(json).unwrap(), stats);
        assert!(stats.total().to_string().ends_with("dropped, no_agent: 2"));
    }
}
