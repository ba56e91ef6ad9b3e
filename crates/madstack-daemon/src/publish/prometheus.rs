//! A daemon's status in Prometheus's text format.

use std::fmt::{self, Display, Formatter};
use std::time::SystemTime;

use mad_agent::PortState;
use mad_engine::protocol::{PortStatus, Status};
use mad_stats::Counters;
use mad_stats::prometheus::{Family, Labels};

/// Within a version, metrics and the values of labels are only ever added.
const VERSION: u32 = 1;

/// A daemon's metrics in Prometheus's text format, zeros included.
///
/// A port is labelled by `node_guid` and `port`, so its series go on when its device is renamed.
/// The name is in `madstack_cm_port_info`.
pub fn prometheus(status: &Status) -> impl Display {
    fmt::from_fn(|f| write_daemon(f, status).and_then(|()| write_ports(f, status)))
}

fn write_daemon(f: &mut Formatter<'_>, status: &Status) -> fmt::Result {
    let labels = Labels::NONE.with("version", VERSION).with("release", &status.release);
    Family::new(f, "daemon_info", "The version of these metrics, the release and the CM's class.")?
        .sample(&labels.with("class", format_args!("{:#04x}", status.class.0)), 1)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (start, tables) = (now.saturating_sub(status.uptime).as_secs(), &status.tables);
    for (metric, value, help) in [
        ("daemon_start_time_seconds", start, "When the daemon started."),
        (
            "daemon_journal_current",
            status.is_journal_current.into(),
            "Whether a restart would lose nothing.",
        ),
        ("daemon_clients", status.clients as u64, "Clients that are connected."),
        (
            "daemon_clients_away",
            status.clients_away as u64,
            "Clients yet to return after a restart.",
        ),
        (
            "daemon_namespaces",
            status.namespaces as u64,
            "Network namespaces that are served, beside the daemon's own.",
        ),
        (
            "daemon_clients_ended_total",
            status.clients_ended,
            "Clients ended for a bad frame or the like.",
        ),
        (
            "daemon_refusals_total",
            status.refusals,
            "Requests that a quota or a sharing rule refused.",
        ),
        ("cm_failures_total", status.failures, "Connections and lookups that failed."),
        ("cm_listeners", status.listeners as u64, "Listeners, and ports that are only held."),
        ("cm_ids", tables.connections as u64, "Connections in any state, and lookups."),
        ("cm_source_ports", tables.source_ports as u64, "Source ports in use."),
        ("cm_remembered", tables.remembered as u64, "Rejects and closes kept to answer a repeat."),
    ] {
        Family::new(f, metric, help)?.sample(Labels::NONE, value)?;
    }
    let mut family = Family::new(f, "cm_connections", "Connections in each state.")?;
    status
        .states
        .iter()
        .try_for_each(|(state, n)| family.sample(&Labels::NONE.with("state", state), n))
}

/// A port's samples of one metric. Each may have one more label, with its value.
type Samples = fn(&PortStatus, &Counters) -> Vec<(Option<(&'static str, String)>, u64)>;

const PORT_METRICS: [(&str, &str, Samples); 11] = [
    ("cm_port_info", "The present name of a port's device.", |it, _| {
        by("device", [(&it.port.device, 1)])
    }),
    (
        "cm_port_served",
        "Whether the daemon has the CM class of a port that it is to serve.",
        |it, _| {
            (!it.is_left_out).then(|| (None, it.refusal.is_none().into())).into_iter().collect()
        },
    ),
    ("cm_port_kernel", "Whether the kernel's ib_cm serves a port.", |it, _| {
        vec![(None, it.port.has_kernel_cm.into())]
    }),
    ("cm_port_active", "Whether a port is active.", |it, _| {
        vec![(None, (it.port.state == PortState::Active).into())]
    }),
    ("cm_tx_msgs_total", "CM messages sent.", |_, it| by("message", it.cm_tx_msgs.iter())),
    ("cm_tx_retries_total", "Repeats among those sent.", |_, it| {
        by("message", it.cm_tx_retries.iter())
    }),
    ("cm_rx_msgs_total", "CM messages received.", |_, it| by("message", it.cm_rx_msgs.iter())),
    ("cm_rx_duplicates_total", "Repeats among those received.", |_, it| {
        by("message", it.cm_rx_duplicates.iter())
    }),
    ("cm_timeouts_total", "CM messages never answered.", |_, it| {
        by("message", it.cm_timeouts.iter())
    }),
    ("transaction_timeouts_total", "Requests of other classes never answered.", |_, it| {
        vec![(None, it.transaction_timeouts)]
    }),
    ("drops_total", "MADs thrown away.", |_, it| by("reason", it.drops.iter())),
];

fn by(
    label: &'static str,
    counts: impl IntoIterator<Item = (impl Display, u64)>,
) -> Vec<(Option<(&'static str, String)>, u64)> {
    counts.into_iter().map(|(name, count)| (Some((label, name.to_string())), count)).collect()
}

fn write_ports(f: &mut Formatter<'_>, status: &Status) -> fmt::Result {
    let mut ports: Vec<(Labels, &PortStatus, Counters)> = Vec::new();
    for port in &status.ports {
        let id = port.port.id;
        // Devices with the same GUID are not served, and their series must not be doubled.
        if ports.iter().all(|(_, known, _)| known.port.id != id) {
            let labels = Labels::NONE.with("node_guid", id.guid).with("port", id.number);
            ports.push((labels, port, status.stats.port(id)));
        }
    }
    for (metric, help, samples) in PORT_METRICS {
        let mut family = Family::new(f, metric, help)?;
        for (labels, port, counters) in &ports {
            for (more, count) in samples(port, counters) {
                let more = more.map(|(label, value)| labels.with(label, value));
                family.sample(more.as_ref().unwrap_or(labels), count)?;
            }
        }
    }
    let help = "The time to establish a connection.";
    let mut family = Family::of_histograms(f, "cm_connect_duration_seconds", help)?;
    ports.iter().try_for_each(|(labels, _, it)| family.histogram(labels, &it.connect_time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_within_its_label() {
        let mut port = mad_agent::Port::default();
        port.device = "a\"} 2\n\\\x1b".into();
        let mut status = Status::default();
        status.ports = vec![PortStatus::new(port, None, &Default::default()); 2];
        let text = prometheus(&status).to_string();
        assert_eq!(text.matches(r#",device="a\"} 2\\n\\\\u{1b}"} 1"#).count(), 1, "{text}");
    }
}
