//! Answers as text or JSON. Field names are those of `mad-wire`'s layouts in both.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use mad_topology::Name;
use madstack::wire::{Fields, Guid, Layout, Value};
use serde::{Serialize, Serializer};

use super::Args;
use super::session::Session;
use crate::{exit, output};

/// The fields that would let a reader of the output change the fabric.
const SECRETS: [&str; 3] = ["m_key", "sm_key", "key"];

/// A node's table.
pub(super) struct Rows {
    pub(super) kind: &'static str,
    pub(super) columns: &'static [&'static str],
    pub(super) rows: Vec<Vec<Cell>>,
    /// Why the rest is missing.
    pub(super) gap: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Cell {
    One(Value<'static>),
    Many(Vec<u8>),
}

#[derive(Serialize)]
struct Answer<'a, R> {
    kind: &'a str,
    complete: bool,
    records: Vec<R>,
}

/// Prints attributes or records. `gap` says why there may be more.
pub(super) fn records<R: Layout>(
    session: &Session<'_>,
    records: &[R],
    gap: Option<String>,
) -> Result<ExitCode> {
    let named = records.iter().map(|record| (record, node_guid(record.fields())));
    named_records(session, named, gap)
}

/// The GUID of the node that a NodeInfo or a NodeRecord is about.
fn node_guid(mut fields: Fields<'_>) -> Option<Guid> {
    fields.find_map(|field| match field {
        ("node_guid", Value::Guid(guid)) => Some(guid),
        (_, Value::Nested(inner)) => node_guid(inner),
        _ => None,
    })
}

/// Prints records, each with the name of its node as a last field, if that has one.
pub(super) fn named_records<'a, R: Layout + 'a>(
    session: &Session<'_>,
    records: impl IntoIterator<Item = (&'a R, Option<Guid>)>,
    gap: Option<String>,
) -> Result<ExitCode> {
    let (args, show_keys) = (session.args, session.args.show_keys);
    let shown = |(record, guid): (&'a R, Option<Guid>)| Shown {
        fields: record.fields(),
        show_keys,
        name: guid.and_then(|guid| session.names.get(guid)),
    };
    let records: Vec<_> = records.into_iter().map(shown).collect();
    let count = records.len();
    let printed = if args.json {
        output::json(&Answer { kind: R::NAME, complete: gap.is_none(), records })
    } else {
        output::lines(fmt::from_fn(|f| {
            records.iter().try_for_each(|record| {
                writeln!(f, "{}", R::NAME)?;
                record.write_lines(f, 2)
            })
        }))
    };
    conclude(printed, count, gap.as_deref())
}

pub(super) fn rows(args: &Args, table: &Rows) -> Result<ExitCode> {
    let printed = if args.json {
        let records = table.rows.iter().map(|cells| Row(table.columns, cells)).collect();
        output::json(&Answer { kind: table.kind, complete: table.gap.is_none(), records })
    } else {
        output::lines(table)
    };
    conclude(printed, table.rows.len(), table.gap.as_deref())
}

/// A gap matters even if `printed` found no reader.
fn conclude(printed: Result<()>, count: usize, gap: Option<&str>) -> Result<ExitCode> {
    if let Some(gap) = gap {
        output::note(format_args!("the result is partial: {gap}"));
    } else if count == 0 {
        output::note("there are no entries");
    }
    output::even_if_unread(printed)?;
    Ok(if gap.is_some() { exit::PARTIAL.into() } else { ExitCode::SUCCESS })
}

/// A layout's fields, less those that are not to be shown.
struct Shown<'a> {
    fields: Fields<'a>,
    show_keys: bool,
    name: Option<Name>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Plain(Value<'a>),
    Nested(Shown<'a>),
}

impl Shown<'_> {
    fn parts(&self) -> impl Iterator<Item = (&'static str, Part<'_>)> {
        let show_keys = self.show_keys;
        let shown =
            self.fields.clone().filter(move |(name, _)| show_keys || !SECRETS.contains(name));
        let name = self.name.as_ref().map(|name| ("name", Value::Text(name.as_bytes())));
        shown.chain(name).map(move |(name, value)| match value {
            Value::Nested(fields) => (name, Part::Nested(Shown { fields, show_keys, name: None })),
            plain => (name, Part::Plain(plain)),
        })
    }

    fn write_lines(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let width = self.parts().map(|(name, _)| name.len()).max().unwrap_or(0);
        self.parts().try_for_each(|(name, part)| match part {
            Part::Plain(value) => writeln!(f, "{:indent$}{name:width$}  {value}", ""),
            Part::Nested(inner) => {
                writeln!(f, "{:indent$}{name}", "")?;
                inner.write_lines(f, indent + 2)
            }
        })
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.parts())
    }
}

struct Row<'a>(&'a [&'a str], &'a [Cell]);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(value) => value.fmt(f),
            Self::Many(all) => {
                f.write_str(&all.iter().map(u8::to_string).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = self.columns.iter().map(|name| name.to_string()).collect();
        let rows = self.rows.iter().map(|cells| cells.iter().map(Cell::to_string).collect());
        std::iter::once(heading).chain(rows).try_for_each(|cells: Vec<String>| {
            let line: String = cells.iter().map(|cell| format!("{cell:8}  ")).collect();
            writeln!(f, "{}", line.trim_end())
        })
    }
}
