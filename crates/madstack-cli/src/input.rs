//! The small files that a command line names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};

/// Reads a file of up to `limit` bytes with `parse`. An error names the file.
pub(crate) fn parse_file<T, E>(
    path: &Path,
    limit: usize,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    parse(&read_file(path, limit)?).with_context(|| format!("cannot read {path:?}"))
}

/// Reads a file, or standard input for `-`. One byte over `limit` is read, for its parser to refuse.
pub(crate) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let read =
        File::open(source).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes)
}
