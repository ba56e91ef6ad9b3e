//! Printing. `println!` is avoided, since it panics when the reader has gone.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::SystemTime;

use anyhow::{Context, Result};
use madstack::stats::Counters;
use madstack::{Stack, Tables};
use serde::{Serialize, Serializer};

/// The `version` key of every JSON output. Keys are only ever added within a version.
pub(crate) const JSON_VERSION: u32 = 1;

/// Prints a result, and a newline.
pub(crate) fn text(result: impl Display) -> Result<()> {
    stream(|out| writeln!(out, "{result}"))
}

/// Prints a struct or a map as one JSON object on one line, with the key `version` first.
pub(crate) fn json(object: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        object: T,
    }
    versioned_json(&Versioned { version: JSON_VERSION, object })
}

/// Prints a result that ends its own lines.
pub(crate) fn lines(result: impl Display) -> Result<()> {
    stream(|out| write!(out, "{result}"))
}

/// Prints an object that has a `version` of its own on one line, without holding its text.
pub(crate) fn versioned_json(object: &impl Serialize) -> Result<()> {
    stream(|out| {
        write_json(&mut *out, object)?;
        writeln!(out)
    })
}

/// Writes JSON in printable ASCII alone. JSON itself allows DEL, the C1 controls and the marks that
/// reorder text, and with those a peer or a user could steer a terminal.
pub(crate) fn write_json(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    struct Ascii;

    impl serde_json::ser::Formatter for Ascii {
        fn write_string_fragment<W>(&mut self, out: &mut W, text: &str) -> io::Result<()>
        where
            W: Write + ?Sized,
        {
            if text.bytes().all(|byte| byte < 0x7f) {
                return out.write_all(text.as_bytes());
            }
            text.encode_utf16().try_for_each(|unit| match unit {
                ..0x7f => out.write_all(&[unit as u8]),
                _ => write!(out, "\\u{unit:04x}"),
            })
        }
    }

    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Ascii))?)
}

fn stream(write: impl FnOnce(&mut BufWriter<io::StdoutLock<'_>>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).context("cannot write the output")
}

/// Tells the user something that is no part of the result.
pub(crate) fn note(message: impl Display) {
    // With no standard error, there is nobody to tell.
    let _ = writeln!(io::stderr().lock(), "madstack: {message}");
}

/// The value of a key `time` in JSON: seconds since 1970, to the millisecond.
pub(crate) fn seconds_since_1970<S: Serializer>(
    time: &SystemTime,
    to: S,
) -> Result<S::Ok, S::Error> {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    to.serialize_f64(elapsed.as_millis() as f64 / 1e3)
}

/// The cause in one of our messages, and the remedy that follows it.
pub(crate) fn cause_and_remedy(message: &str) -> (&str, Option<&str>) {
    let parts = message.split_once(". Either ").or(message.split_once("; "));
    parts.map_or((message, None), |(cause, remedy)| (cause, Some(remedy)))
}

/// Text from outside, with all that could steer a terminal or begin a line spelled out.
pub(crate) fn printable(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\'' | '\\' => c.into(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

/// Lets a command go on to its exit status, which counts even if the reader has gone.
pub(crate) fn even_if_unread(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

/// Whether the reader of our output has all that it wants, as `head` has.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The figures that end a report. `None`, and a note, if the daemon does not answer.
pub(crate) fn counters_and_tables(stack: &Stack) -> Option<(Counters, Tables)> {
    let both = stack.try_stats().and_then(|stats| Ok((stats.total(), stack.try_tables()?)));
    both.inspect_err(|error| note(error)).ok()
}

pub(crate) fn counter_table(counters: Option<&Counters>, counts_all_clients: bool) -> String {
    match counters {
        None => "The counters are unknown.".into(),
        Some(counters) if counts_all_clients => {
            format!(
                "The daemon's totals, for all its clients and not for this run alone:\n{counters}"
            )
        }
        Some(counters) => counters.to_string(),
    }
}
