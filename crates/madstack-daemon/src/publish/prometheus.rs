//! A daemon's status in Prometheus's text format.

use std::fmt::{self, Display, Formatter};
use std::time::SystemTime;

use mad_agent::PortState;
use mad_stats::{Counters, MessageCounts};
use madstack_protocol::{PortStatus, Status};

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
    heading(f, "daemon_info", "The version of these metrics, the release and the CM's class.")?;
    let (release, class) = (escaped(&status.release), status.class.0);
    let labels = format!(r#"version="{VERSION}",release="{release}",class="{class:#04x}""#);
    writeln!(f, "madstack_daemon_info{{{labels}}} 1")?;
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
        heading(f, metric, help)?;
        writeln!(f, "madstack_{metric} {value}")?;
    }
    heading(f, "cm_connections", "Connections in each state.")?;
    status.states.iter().try_for_each(|(state, count)| {
        writeln!(f, r#"madstack_cm_connections{{state="{}"}} {count}"#, escaped(state))
    })
}

fn write_ports(f: &mut Formatter<'_>, status: &Status) -> fmt::Result {
    let mut ports: Vec<(String, &PortStatus, Counters)> = Vec::new();
    for port in &status.ports {
        let id = port.port.id;
        // Devices with the same GUID are not served, and their series must not be doubled.
        if ports.iter().all(|(_, known, _)| known.port.id != id) {
            let labels = format!(r#"node_guid="{}",port="{}""#, id.guid, id.number);
            ports.push((labels, port, status.stats.port(id)));
        }
    }
    type Sample = (&'static str, String, String);
    let mut family = |metric, help, samples: &dyn Fn(&PortStatus, &Counters) -> Vec<Sample>| {
        heading(f, metric, help)?;
        for (labels, port, counters) in &ports {
            for (suffix, more, value) in samples(port, counters) {
                writeln!(f, "madstack_{metric}{suffix}{{{labels}{more}}} {value}")?;
            }
        }
        Ok(())
    };
    let plain = |value: u64| vec![("", String::new(), value.to_string())];
    let by = |label, (name, count): (&str, u64)| {
        ("", format!(r#",{label}="{name}""#), count.to_string())
    };
    let messages = |counts: MessageCounts| counts.iter().map(|it| by("message", it)).collect();

    family("cm_port_info", "The present name of a port's device.", &|it, _| {
        vec![by("device", (&escaped(&it.port.device), 1))]
    })?;
    family(
        "cm_port_served",
        "Whether the daemon has the CM class of a port that it is to serve.",
        &|it, _| {
            if it.is_left_out { Vec::new() } else { plain(it.refusal.is_none().into()) }
        },
    )?;
    family("cm_port_kernel", "Whether the kernel's ib_cm serves a port.", &|it, _| {
        plain(it.port.has_kernel_cm.into())
    })?;
    family("cm_port_active", "Whether a port is active.", &|it, _| {
        plain((it.port.state == PortState::Active).into())
    })?;
    family("cm_tx_msgs_total", "CM messages sent.", &|_, it| messages(it.cm_tx_msgs))?;
    family("cm_tx_retries_total", "Repeats among those sent.", &|_, it| {
        messages(it.cm_tx_retries)
    })?;
    family("cm_rx_msgs_total", "CM messages received.", &|_, it| messages(it.cm_rx_msgs))?;
    family("cm_rx_duplicates_total", "Repeats among those received.", &|_, it| {
        messages(it.cm_rx_duplicates)
    })?;
    family("cm_timeouts_total", "CM messages never answered.", &|_, it| messages(it.cm_timeouts))?;
    family("transaction_timeouts_total", "Requests of other classes never answered.", &|_, it| {
        plain(it.transaction_timeouts)
    })?;
    family("drops_total", "MADs thrown away.", &|_, it| {
        it.drops.iter().map(|count| by("reason", count)).collect()
    })?;
    family(HISTOGRAM, "The time to establish a connection.", &|_, it| {
        let times = &it.connect_time;
        let bounds =
            times.cumulative().map(|(most, count)| (most.as_secs_f64().to_string(), count));
        let buckets = bounds.chain([("+Inf".into(), times.count())]);
        let buckets =
            buckets.map(|(le, count)| ("_bucket", format!(r#",le="{le}""#), count.to_string()));
        let sum = ("_sum", String::new(), times.sum().as_secs_f64().to_string());
        buckets.chain([sum, ("_count", String::new(), times.count().to_string())]).collect()
    })
}

const HISTOGRAM: &str = "cm_connect_duration_seconds";

fn heading(f: &mut Formatter<'_>, metric: &str, help: &str) -> fmt::Result {
    let kind = match metric {
        HISTOGRAM => "histogram",
        _ if metric.ends_with("_total") => "counter",
        _ => "gauge",
    };
    writeln!(f, "# HELP madstack_{metric} {help}\n# TYPE madstack_{metric} {kind}")
}

/// The format can escape no control character but the newline, so they are spelled out.
fn escaped(text: &str) -> String {
    let spell = |c: char| match c {
        '\\' | '"' => format!("\\{c}"),
        _ if c.is_control() => format!("\\{}", c.escape_default()),
        _ => c.into(),
    };
    text.chars().map(spell).collect()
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
