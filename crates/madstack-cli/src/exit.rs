//! How a command ends. All have the same exit statuses.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use crate::output;

pub(crate) const BAD_USAGE: u8 = 2;
/// There is a result, but it has gaps.
pub(crate) const PARTIAL: u8 = 3;
/// `--check` found something.
pub(crate) const FINDINGS: u8 = 4;
/// What a shell gives for a program that SIGINT has ended.
pub(crate) const INTERRUPTED: i32 = 130;

/// A mistake on the command line that clap cannot see, as it lies in two arguments together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

pub(crate) fn bad_usage(mistake: impl Display) -> anyhow::Error {
    BadUsage(mistake.to_string()).into()
}

/// Tells of a program that did not start, and gives the status that a shell would.
pub(crate) fn cannot_run(program: &OsStr, error: &io::Error) -> ExitCode {
    output::note(format_args!("cannot run {:?}: {error}", program.display().to_string()));
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Tells of the error that a command ended with, and gives the status for it.
pub(crate) fn with_error(error: anyhow::Error) -> ExitCode {
    if output::is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("{error:#}"));
    if error.is::<BadUsage>() { BAD_USAGE.into() } else { ExitCode::FAILURE }
}
