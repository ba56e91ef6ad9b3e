//! The comparison with tshark, for use on any capture.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use madstack_tests::tshark;

/// Compares madstack's reading of the CM messages in captures with tshark's, field by field.
///
/// Exits with 0 if each capture has such messages, and no field differs.
#[derive(Parser)]
#[command(name = "compare-decoders")]
struct Args {
    /// Files in any format that tshark reads
    #[arg(required = true)]
    captures: Vec<PathBuf>,
}

fn main() -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for capture in Args::parse().captures {
        let name = capture.display();
        let comparison =
            tshark::compare_cm(&capture).with_context(|| format!("cannot compare {name}"))?;
        println!("{name}: {comparison}");
        if comparison.messages.is_empty() || !comparison.differences.is_empty() {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
