//! A sweep's counters as Prometheus metrics.

use std::fmt::{self, Display, Formatter};

use mad_wire::pma::Counter;
use madstack::stats::prometheus::{Family, Labels};

use super::filter::all_names;
use super::{Reading, Readings};
use crate::VERSION;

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
            write_links(f, &ports)?;
            let mut names = all_names().filter(|name| self.filter.shows(name));
            names.try_for_each(|name| write_counter(f, name, &ports))
        })
    }
}

/// A figure that is not known has no sample.
fn write_links(f: &mut Formatter<'_>, ports: &[(Labels, &Reading)]) -> fmt::Result {
    let mut gauge = |name: &str, help: &str, value: fn(&Reading) -> Option<u64>| {
        let mut family = Family::new(f, name, help)?;
        // A switch's port 0 has no link.
        let ports = ports.iter().filter(|(_, port)| port.port > 0);
        let mut known = ports.filter_map(|(labels, port)| Some((labels, value(port)?)));
        known.try_for_each(|(labels, value)| family.sample(labels, value))
    };
    gauge("port_state", "1 is Down, 2 Initialize, 3 Armed and 4 Active.", |port| {
        Some(port.link.state?.0.into())
    })?;
    gauge("port_width_lanes", "The width of a link that is up.", |port| {
        Some(port.link.rate.width?.lanes()?.into())
    })?;
    gauge("port_lane_speed_bytes_per_second", "The nominal speed of one lane.", |port| {
        Some(u64::from(port.link.rate.speed?.mbps()) * 1_000_000 / 8)
    })?;
    gauge("port_degraded", "Whether the link runs below what both ends allow.", |port| {
        port.link.state.map(|_| port.link.is_degraded().into())
    })?;
    gauge("port_cable_lost", "A port that had a link, and is down.", |port| {
        port.former_peer.as_ref().map(|_| 1)
    })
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
    let mut labels = labels.with("lid", port.lid).with("description", port.description);
    if let Some(name) = &port.name {
        labels = labels.with("name", name);
    }
    for (role, peer) in [("peer", &port.peer), ("former_peer", &port.former_peer)] {
        let Some(peer) = peer else { continue };
        labels = labels.with(&format!("{role}_node_guid"), peer.node_guid);
        labels = labels.with(&format!("{role}_port"), peer.port);
        labels = labels.with(&format!("{role}_description"), peer.description);
        if let Some(name) = &peer.name {
            labels = labels.with(&format!("{role}_name"), name);
        }
    }
    labels
}
