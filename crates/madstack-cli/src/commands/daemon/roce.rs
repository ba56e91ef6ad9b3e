//! The table `[roce]` of the configuration, and those under it, such as `[roce."mlx5_1/1"]`.

use std::fmt;

use anyhow::{Context, Result, bail};
use madstack::{GidKind, PortChoice, RoceDefaults};

use super::config::Choices;
use super::keys::{number, show_port};

/// The start of each key's full name.
pub(super) const PREFIX: &str = "roce.";

pub(super) fn set(choices: &mut Choices, ports: PortChoice, key: &str, text: &str) -> Result<()> {
    let mut defaults = RoceDefaults::default();
    defaults.ports = ports;
    match key {
        _ if text.is_empty() => return Ok(()),
        "tos" => defaults.tos = Some(number(text, 0..=255)? as u8),
        "version" => defaults.version = Some(version(text).context("expected 1 or 2")?),
        _ => bail!("no such key; expected one of tos, version"),
    }
    choices.settings.stack.roce_defaults.push(defaults);
    Ok(())
}

/// Also as configfs and `madstack ports` write it, such as `IB/RoCE v1`.
fn version(text: &str) -> Option<GidKind> {
    let text = text.to_ascii_lowercase();
    match ["ib/", "roce", " ", "v"].iter().fold(&*text, |rest, word| rest.trim_start_matches(word))
    {
        "1" => Some(GidKind::RoceV1),
        "2" => Some(GidKind::RoceV2),
        _ => None,
    }
}

/// The ports, the key and the value of each setting.
fn settings(choices: &Choices) -> impl Iterator<Item = (&PortChoice, &str, u8)> {
    choices.settings.stack.roce_defaults.iter().flat_map(|it| {
        let version = it.version.map(|kind| if kind == GidKind::RoceV1 { 1 } else { 2 });
        let both = [("tos", it.tos), ("version", version)];
        both.into_iter().filter_map(|(key, value)| Some((&it.ports, key, value?)))
    })
}

/// The value of `key` for all ports, in TOML.
pub(super) fn for_all(choices: &Choices, key: &str) -> String {
    let found = settings(choices).find(|it| (it.0, it.1) == (&PortChoice::ANY, key));
    found.map_or("\"\"".into(), |(.., value)| value.to_string())
}

pub(super) fn write_those_for_some(choices: &Choices, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut for_some = settings(choices).filter(|(ports, ..)| **ports != PortChoice::ANY);
    for_some.try_for_each(|(ports, key, value)| {
        writeln!(f, "{PREFIX}{}.{key} = {value}", show_port(ports))
    })
}
