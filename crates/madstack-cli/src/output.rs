//! Printing. `println!` is avoided, since it panics when the reader has gone.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use serde::Serialize;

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
    text(serde_json::to_string(&Versioned { version: JSON_VERSION, object })?)
}

/// Prints a result that ends its own lines.
pub(crate) fn lines(result: impl Display) -> Result<()> {
    stream(|out| write!(out, "{result}"))
}

/// Prints an object that has a `version` of its own on one line, without holding its text.
pub(crate) fn versioned_json(object: &impl Serialize) -> Result<()> {
    stream(|out| {
        serde_json::to_writer(&mut *out, object)?;
        writeln!(out)
    })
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

/// Text from outside, with all that could steer a terminal or begin a line spelled out.
pub(crate) fn printable(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\'' | '\\' => c.into(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

/// Whether the reader of our output has all that it wants, as `head` has.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
