//! A sweep's counters as Prometheus metrics.

use std::fmt::{self, Display, Formatter};

use mad_wire::pma::{Capabilities, Counter, PortCountersExtended};
use madstack::stats::prometheus::{Family, Labels};

use super::readings::VERSION;
use super::{Reading, Readings};

/// The agents count data in units of this many bytes.
const DATA_UNIT: u128 = 4;

impl Readings {
    /// The counters in Prometheus's text format, labelled by `node_guid` and `port`.
    pub fn prometheus(&self) -> impl Display {
        fmt::from_fn(|f| {
            Family::new(f, "sweep_info", "The version of these metrics.")?
                .sample(&Labels::NONE.with("version", VERSION), 1)?;
            Family::new(f, "sweep_complete", "Whether every port was found and read.")?
                .sample(Labels::NONE, u8::from(!self.problems.leave_gap()))?;

            let ports: Vec<_> = self.ports.iter().map(|port| (labels(port), port)).collect();
            let mut info =
                Family::new(f, "port_info", "A port's names, and the far end of its cable.")?;
            for (labels, port) in &ports {
                info.sample(&with_details(labels, port), 1)?;
            }
            let mut complete =
                Family::new(f, "port_complete", "Whether all of a port's counters were read.")?;
            for (labels, port) in &ports {
                complete.sample(labels, u8::from(port.is_complete()))?;
            }
            let mut saturated =
                Family::new(f, "port_saturated", "A counter that is stuck at its maximum.")?;
            for (labels, port) in &ports {
                for Counter { name, .. } in port.counters().filter(Counter::is_saturated) {
                    saturated.sample(&labels.with("counter", name), 1)?;
                }
            }
            // The extended attribute has a field for every counter.
            PortCountersExtended::new()
                .counters(Capabilities::default())
                .try_for_each(|counter| write_counter(f, counter.name, &ports))
        })
    }
}

fn write_counter(f: &mut Formatter<'_>, name: &str, ports: &[(Labels, &Reading)]) -> fmt::Result {
    let (unit, scale) = if name.ends_with("_data") { ("_bytes", DATA_UNIT) } else { ("", 1) };
    // Prometheus's rules keep the word "counter" out of names.
    let stem = name.trim_start_matches("port_").trim_end_matches("_counter");
    let metric = format!("port_{stem}{unit}_total");
    let in_bytes = if scale == 1 { "" } else { ", in bytes" };
    let mut family =
        Family::new(f, &metric, &format!("The performance agent's {name}{in_bytes}."))?;
    for (labels, port) in ports {
        if let Some(counter) = port.counters().find(|counter| counter.name == name) {
            family.sample(labels, u128::from(counter.value) * scale)?;
        }
    }
    Ok(())
}

fn labels(port: &Reading) -> Labels {
    let guid = port.node_guid.map(|guid| guid.to_string()).unwrap_or_default();
    Labels::NONE.with("node_guid", guid).with("port", port.port)
}

fn with_details(labels: &Labels, port: &Reading) -> Labels {
    let labels = labels.with("lid", port.lid).with("description", port.description);
    let Some(peer) = &port.peer else { return labels };
    let labels = labels.with("peer_node_guid", peer.node_guid).with("peer_port", peer.port);
    labels.with("peer_description", peer.description)
}
