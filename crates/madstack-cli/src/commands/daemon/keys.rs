//! The keys of the configuration file: how each is read, and how it is shown.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use madstack::wire::TimeoutExp;
use madstack::{AddressMap, PortChoice, TimerProfile};

use super::config::Choices;
use super::roce;
use crate::{capture, parse};

pub(super) struct Key {
    /// With its table, as in `quotas.ids`.
    pub(super) name: &'static str,
    /// Takes a value, or each value of a list, as text.
    pub(super) read: fn(&mut Choices, &str) -> Result<()>,
    /// In TOML. A key for which this is empty is left out.
    show: fn(&Choices) -> String,
}

/// The one key that takes a list.
pub(super) const PORTS: &str = "ports";

const MINUTE: Duration = Duration::from_secs(60);
const TWO_HOURS: Duration = Duration::from_secs(2 * 3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

macro_rules! count {
    ($name:literal, $least:literal, $($field:ident).+) => {
        Key {
            name: $name,
            read: |it, text| number(text, $least..=u32::MAX).map(|n| it.settings.$($field).+ = n as _),
            show: |it| it.settings.$($field).+.to_string(),
        }
    };
}

macro_rules! timer {
    ($name:literal, $most:ident, $($field:ident).+) => {
        Key {
            name: $name,
            read: |it, text| time(text, $most).map(|time| it.settings.$($field).+ = time),
            show: |it| quoted(format_duration(it.settings.$($field).+)),
        }
    };
}

pub(super) const KEYS: &[Key] = &[
    Key { name: "version", read: |_, text| version(text), show: |_| "1".into() },
    Key {
        name: PORTS,
        read: |it, text| {
            it.settings.stack.cm_ports.push(parse::port_choice(text).map_err(anyhow::Error::msg)?);
            Ok(())
        },
        show: |it| {
            let ports: Vec<_> = it.settings.stack.cm_ports.iter().map(show_port).collect();
            format!("[{}]", ports.join(", "))
        },
    },
    Key {
        name: "beside_kernel",
        read: |it, text| truth(text).map(|truth| it.is_beside_kernel = truth),
        show: |it| it.is_beside_kernel.to_string(),
    },
    Key {
        name: "vendor_class",
        read: |it, text| {
            it.vendor_mode = parse::vendor_class(text).map_err(anyhow::Error::msg)?;
            Ok(())
        },
        show: |it| format!("{:#04x}", it.vendor_mode.class().0),
    },
    Key { name: "address_map", read: address_map, show: |it| show_path(&it.address_map) },
    Key {
        name: "first_unprivileged_port",
        read: |it, text| {
            number(text, 0..=65535).map(|port| it.settings.first_unprivileged_port = port as u16)
        },
        show: |it| it.settings.first_unprivileged_port.to_string(),
    },
    Key {
        name: "ephemeral_ports",
        read: |it, text| range(text).map(|range| it.settings.stack.cm.ephemeral_ports = range),
        show: |it| {
            let range = &it.settings.stack.cm.ephemeral_ports;
            format!("\"{}-{}\"", range.start(), range.end())
        },
    },
    Key {
        name: "roce.tos",
        read: |it, text| roce::set(it, PortChoice::ANY, "tos", text),
        show: |it| roce::for_all(it, "tos"),
    },
    Key {
        name: "roce.version",
        read: |it, text| roce::set(it, PortChoice::ANY, "version", text),
        show: |it| roce::for_all(it, "version"),
    },
    count!("limits.connections", 1, stack.cm.max_connections),
    count!("limits.remembered", 1, stack.cm.max_remembered),
    count!("limits.window", 1, stack.cm.window),
    count!("quotas.clients", 1, quotas.clients),
    count!("quotas.ids", 1, quotas.ids),
    count!("quotas.listeners", 1, quotas.listeners),
    // One client gets an eighth.
    count!("quotas.queued_events", 8, quotas.queued_events),
    count!("quotas.backlog", 1, quotas.backlog),
    Key {
        name: "timers.profile",
        read: |it, text| {
            it.settings.stack.cm.timers = parse::timer_profile(text).map_err(anyhow::Error::msg)?;
            Ok(())
        },
        show: |it| match it.settings.stack.cm.timers {
            TimerProfile::Linux => quoted("linux"),
            _ => quoted("adaptive"),
        },
    },
    Key {
        name: "timers.mra",
        read: |it, text| {
            it.settings.stack.cm.mra_timeout = TimeoutExp::at_least(time(text, TWO_HOURS)?);
            Ok(())
        },
        // Rounding up can pass the limit, and what is printed must read back.
        show: |it| {
            let time = it.settings.stack.cm.mra_timeout.duration().min(TWO_HOURS);
            format!("\"{}ms\"", time.as_millis())
        },
    },
    timer!("timers.drep_grace", MINUTE, stack.cm.drep_grace),
    timer!("timers.deadline", WEEK, stack.cm.default_deadline),
    timer!("timers.client_return", WEEK, return_time),
    timer!("timers.client_frame", WEEK, frame_time),
    Key {
        name: "metrics.file",
        read: |it, text| path(it, text).map(|path| it.settings.metrics_file = path),
        show: |it| show_path(&it.settings.metrics_file),
    },
    Key {
        name: "metrics.address",
        read: |it, text| {
            let given = Some(text).filter(|text| !text.is_empty());
            it.settings.metrics_address =
                given.map(parse::socket_address).transpose().map_err(anyhow::Error::msg)?;
            Ok(())
        },
        show: |it| it.settings.metrics_address.map_or_else(|| quoted(""), quoted),
    },
    Key {
        name: "capture.file",
        read: |it, text| path(it, text).map(|path| it.capture.capture = path),
        show: |it| if_capturing(it, show_path(&it.capture.capture)),
    },
    Key {
        name: "capture.limit",
        read: |it, text| {
            it.capture.capture_limit = Some(parse::size(text).map_err(anyhow::Error::msg)?);
            Ok(())
        },
        show: |it| {
            if_capturing(it, quoted(it.capture.capture_limit.unwrap_or(capture::DEFAULT_LIMIT)))
        },
    },
];

fn if_capturing(choices: &Choices, value: String) -> String {
    if choices.capture.capture.is_some() { value } else { String::new() }
}

/// A configuration file with every key that is in effect.
impl fmt::Display for Choices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        KEYS.iter().try_for_each(|key| match (key.show)(self) {
            value if value.is_empty() => Ok(()),
            value => writeln!(f, "{} = {value}", key.name),
        })?;
        roce::write_those_for_some(self, f)
    }
}

fn version(text: &str) -> Result<()> {
    ensure!(text == "1", "this release reads only version 1");
    Ok(())
}

pub(super) fn number(text: &str, allowed: RangeInclusive<u32>) -> Result<u32> {
    let number = parse::number(text).filter(|number| allowed.contains(number));
    number
        .with_context(|| format!("expected a number from {} to {}", allowed.start(), allowed.end()))
}

fn truth(text: &str) -> Result<bool> {
    text.to_ascii_lowercase().parse().ok().context("expected true or false")
}

fn time(text: &str, most: Duration) -> Result<Duration> {
    let allowed = Duration::from_millis(1)..=most;
    parse::duration(text).ok().filter(|time| allowed.contains(time)).with_context(|| {
        format!("expected a time from 1ms to {}; a bare number is seconds", format_duration(most))
    })
}

fn range(text: &str) -> Result<RangeInclusive<u16>> {
    let end = |text| number(text, 1..=65535).ok().map(|port| port as u16);
    let range = text.split_once('-').and_then(|(first, last)| Some(end(first)?..=end(last)?));
    let range = range.filter(|range| !range.is_empty());
    range.context("expected the first and the last port, as in \"32768-60999\"")
}

pub(super) fn show_port(port: &PortChoice) -> String {
    let number = port.number.map(|number| format!("/{number}")).unwrap_or_default();
    quoted(format_args!("{}{number}", port.device.as_deref().unwrap_or_default()))
}

fn path(choices: &Choices, text: &str) -> Result<Option<PathBuf>> {
    ensure!(text.len() < 4096, "expected a path of under 4,096 bytes");
    let path = choices.folder.join(text);
    ensure!(
        text.is_empty() || !(text.ends_with('/') || path.is_dir()),
        "expected a file, not a folder"
    );
    Ok((!text.is_empty()).then_some(path))
}

fn show_path(path: &Option<PathBuf>) -> String {
    quoted(path.clone().unwrap_or_default().display())
}

fn address_map(choices: &mut Choices, text: &str) -> Result<()> {
    choices.address_map = path(choices, text)?;
    if let Some(path) = &choices.address_map {
        let map = AddressMap::parse((choices.read_file)(path, AddressMap::MAX_FILE_SIZE)?);
        choices.settings.stack.address_map = map.with_context(|| format!("in {path:?}"))?;
    }
    Ok(())
}

/// A string of JSON is one of TOML too, but for a raw DEL.
fn quoted(text: impl fmt::Display) -> String {
    serde_json::Value::from(text.to_string()).to_string().replace('\x7f', "\\u007f")
}
