//! Prints a topology file, or a fat tree, as text, for Graphviz or as JSON.
//!
//!     cargo run -p mad-topology --example convert -- fabric.topo dot
//!     cargo run -p mad-topology --example convert -- 12 text

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::process::ExitCode;

use mad_topology::Topology;

const USAGE: &str = "usage: convert FILE|RADIX text|dot|json";

fn load(source: &str) -> Result<Topology, Box<dyn Error>> {
    if let Ok(radix) = source.parse() {
        return Ok(Topology::fat_tree(radix)?);
    }
    let mut bytes = Vec::new();
    File::open(source)?.take(Topology::MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Topology::parse(bytes)?)
}

fn convert(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [source, format] = arguments else { return Err(USAGE.into()) };
    let topology = load(source).map_err(|error| format!("{source}: {error}"))?;
    let mut out = BufWriter::new(io::stdout().lock());
    match format.as_str() {
        "text" => write!(out, "{topology}")?,
        "dot" => write!(out, "{}", topology.dot())?,
        "json" => serde_json::to_writer_pretty(&mut out, &topology)?,
        _ => return Err(USAGE.into()),
    }
    Ok(out.flush()?)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = convert(&arguments).inspect_err(|error| eprintln!("{error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
