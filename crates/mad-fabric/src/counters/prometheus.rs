//! The writer of Prometheus's text format. It streams, as a large fabric has a million samples.

use std::fmt::{self, Display, Formatter};

use mad_wire::Text;
use mad_wire::pma::{Capabilities, Counter, PortCountersExtended};

use super::readings::VERSION;
use super::{Reading, Readings};

/// The agents count data in units of this many bytes.
const DATA_UNIT: u128 = 4;

impl Readings {
    /// The counters in Prometheus's text format, labelled by `node_guid` and `port`.
    pub fn prometheus(&self) -> impl Display {
        fmt::from_fn(|f| {
            heading(f, "sweep_info", "gauge", "The version of these metrics.")?;
            writeln!(f, "madstack_sweep_info{{version=\"{VERSION}\"}} 1")?;
            heading(f, "sweep_complete", "gauge", "Whether every port was found and read.")?;
            writeln!(f, "madstack_sweep_complete {}", u8::from(!self.problems.leave_gap()))?;

            let ports: Vec<_> = self.ports.iter().map(|port| (labels(port), port)).collect();
            heading(f, "port_info", "gauge", "A port's names, and the far end of its cable.")?;
            for (labels, port) in &ports {
                writeln!(f, "madstack_port_info{{{labels},{}}} 1", details(port))?;
            }
            heading(f, "port_complete", "gauge", "Whether all of a port's counters were read.")?;
            for (labels, port) in &ports {
                writeln!(f, "madstack_port_complete{{{labels}}} {}", u8::from(port.is_complete()))?;
            }
            heading(f, "port_saturated", "gauge", "A counter that is stuck at its maximum.")?;
            for (labels, port) in &ports {
                for Counter { name, .. } in port.counters().filter(Counter::is_saturated) {
                    writeln!(f, "madstack_port_saturated{{{labels},counter=\"{name}\"}} 1")?;
                }
            }
            // The extended attribute has a field for every counter.
            PortCountersExtended::new()
                .counters(Capabilities::default())
                .try_for_each(|counter| write_counter(f, counter.name, &ports))
        })
    }
}

fn heading(f: &mut Formatter<'_>, metric: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP madstack_{metric} {help}\n# TYPE madstack_{metric} {kind}")
}

fn write_counter(f: &mut Formatter<'_>, name: &str, ports: &[(String, &Reading)]) -> fmt::Result {
    let (unit, scale) = if name.ends_with("_data") { ("_bytes", DATA_UNIT) } else { ("", 1) };
    // Prometheus's rules keep the word "counter" out of names.
    let stem = name.trim_start_matches("port_").trim_end_matches("_counter");
    let metric = format!("port_{stem}{unit}_total");
    let in_bytes = if scale == 1 { "" } else { ", in bytes" };
    heading(f, &metric, "counter", &format!("The performance agent's {name}{in_bytes}."))?;
    for (labels, port) in ports {
        if let Some(counter) = port.counters().find(|counter| counter.name == name) {
            writeln!(f, "madstack_{metric}{{{labels}}} {}", u128::from(counter.value) * scale)?;
        }
    }
    Ok(())
}

fn labels(port: &Reading) -> String {
    let guid = port.node_guid.map(|guid| guid.to_string()).unwrap_or_default();
    format!("node_guid=\"{guid}\",port=\"{}\"", port.port)
}

fn details(port: &Reading) -> impl Display {
    fmt::from_fn(|f| {
        write!(f, "lid=\"{}\",description=\"{}\"", port.lid, escaped(&port.description))?;
        let Some(peer) = &port.peer else { return Ok(()) };
        write!(f, ",peer_node_guid=\"{}\",peer_port=\"{}\"", peer.node_guid, peer.port)?;
        write!(f, ",peer_description=\"{}\"", escaped(&peer.description))
    })
}

/// The format can escape no control character but the newline, so they are spelled out first.
fn escaped(text: &Text<64>) -> String {
    text.to_string().replace('\\', "\\\\").replace('"', "\\\"")
}
