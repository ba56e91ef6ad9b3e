//! Times `madstack decode` beside tshark, on a capture that it makes.

use std::fs::{self, File};
use std::io::BufWriter;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mad_capture::{Envelope, Writer};
use mad_wire::cm::{CmMessage, Drep, Dreq, IpHeader, PortSpace, Rep, Req, Rtu};
use mad_wire::{CommId, Mad, Qpn, ServiceId};
use madstack_tests::paths;

use crate::spread::Spread;
use crate::table::{Table, count, number};

/// Makes a capture of RoCE v2 connections in a temporary folder, and prints how long
/// `madstack decode` and tshark take to print it, and their peak memory.
///
/// Every packet is a MAD, which is the most work for `decode`. On 1 GB tshark takes about a
/// minute, and gigabytes of memory.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The size of the capture
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..100_000))]
    megabytes: u64,
    /// The size of a second one, of which tshark prints every field. That is far slower
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..100_000))]
    fields_megabytes: u64,
    /// How often `decode` runs. tshark runs once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

/// How many connections go through each of their steps together.
const WAVE: u32 = 100;

/// The five messages of a connection, each with its way.
fn connection(number: u32) -> [(Envelope, Mad); 5] {
    let client = Ipv4Addr::new(198, 51, 100, (1 + number % 200) as u8).into();
    let server = Ipv4Addr::new(192, 0, 2, 1).into();
    let (ours, theirs, qpn) = (CommId(number + 1), CommId(!number), Qpn::from_low_bits(number + 2));
    let header = IpHeader::between((client, number as u16).into(), server).expect("both are IPv4");
    let mut private_data = [0; 92];
    private_data[..size_of::<IpHeader>()].copy_from_slice(header.as_bytes());
    let mut req = Req::new();
    req.set_service_id(ServiceId::from_port(PortSpace::TCP, 7471)).set_private_data(private_data);
    let mut rep = Rep::new();
    rep.set_local_qpn(qpn);

    let there = Envelope::roce(client, server);
    let back = there.reversed();
    [
        (there, req.set_local_comm_id(ours).set_local_qpn(qpn).to_mad()),
        (back, rep.set_local_comm_id(theirs).set_remote_comm_id(ours).to_mad()),
        (there, Rtu::new().set_local_comm_id(ours).set_remote_comm_id(theirs).to_mad()),
        (there, Dreq::new().set_local_comm_id(ours).set_remote_comm_id(theirs).to_mad()),
        (back, Drep::new().set_local_comm_id(theirs).set_remote_comm_id(ours).to_mad()),
    ]
}

/// Returns how many MADs the capture has.
fn make_capture(path: &Path, size: u64) -> Result<usize> {
    let mut writer = Writer::new(BufWriter::new(File::create(path)?))?;
    let (mut first, mut mads) = (0, 0);
    while writer.size() < size {
        let wave: Vec<_> = (first..first + WAVE).map(connection).collect();
        for (way, mad) in (0..5).flat_map(|step| wave.iter().map(move |steps| &steps[step])) {
            writer.write(Duration::from_micros(10 * mads as u64), way, mad)?;
            mads += 1;
        }
        first += WAVE;
    }
    writer.flush()?;
    Ok(mads)
}

/// A program, its options before the file, and what it prints on one line for each MAD.
struct Contestant {
    program: &'static str,
    options: &'static str,
    mark: &'static str,
}

const LADDERS: Contestant =
    Contestant { program: "madstack", options: "decode", mark: "|  frame " };
const JSON: Contestant =
    Contestant { program: "madstack", options: "decode --json", mark: "\"frame\":" };
const SUMMARIES: Contestant = Contestant { program: "tshark", options: "-n -r", mark: "CM: " };
/// Only the layer that our JSON has too.
const FIELDS: Contestant = Contestant {
    program: "tshark",
    options: "-n -T ek -J infiniband -r",
    mark: "\"infiniband_infiniband_mad_attributeid\":",
};

/// Wall seconds and peak MiB. It checks that the output, which goes to a pipe, has each MAD.
fn measure(contestant: &Contestant, capture: &Path, mads: usize) -> Result<(f64, f64)> {
    let Contestant { program, options, mark } = *contestant;
    let usage = capture.with_extension("usage");
    let path = if program == "madstack" { paths::program(program) } else { program.into() };
    // A child's peak memory starts at its parent's, so the parent must be as small as GNU time.
    let mut time = Command::new("time");
    time.args(["--format", "%M", "--output"]).arg(&usage).arg(path);
    time.args(options.split(' ')).arg(capture).stdout(Stdio::piped());
    let began = Instant::now();
    let mut child = time.spawn().context("cannot start GNU time")?;
    let mut grep = Command::new("grep");
    grep.args(["--count", "--fixed-strings", mark]).env("LC_ALL", "C");
    let found = grep.stdin(child.stdout.take().expect("it is piped")).output()?.stdout;
    let (status, seconds) = (child.wait()?, began.elapsed().as_secs_f64());
    ensure!(status.success(), "`{program} {options}` failed ({status})");
    let found: usize = String::from_utf8(found)?.trim().parse()?;
    ensure!(found == mads, "`{program} {options}` printed {found} of {mads} MADs");
    Ok((seconds, fs::read_to_string(usage)?.trim().parse::<f64>()? / 1024.0))
}

/// Runs tshark once and ours `runs` times, half of them before it, and prints their table.
fn compare(megabytes: u64, runs: u8, tshark: &Contestant, ours: &[Contestant]) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let capture = dir.path().join("connections.pcapng");
    let mads = make_capture(&capture, megabytes * 1_000_000)?;
    let (all, connections) = (count(mads as u64), count(mads as u64 / 5));
    println!("{megabytes} MB, {all} MADs, {connections} connections\n");

    let (mut theirs, mut costs) = (Vec::new(), vec![Vec::new(); ours.len()]);
    for round in 0..runs {
        if round == runs / 2 {
            theirs.push(measure(tshark, &capture, mads)?);
        }
        for (contestant, costs) in ours.iter().zip(&mut costs) {
            costs.push(measure(contestant, &capture, mads)?);
        }
    }
    let mut table = Table::new(["Program", "Seconds", "Peak MiB", "Times as fast"]);
    for (contestant, costs) in [(tshark, &theirs)].into_iter().chain(ours.iter().zip(&costs)) {
        let seconds = || costs.iter().map(|&(seconds, _)| seconds);
        table.row([
            format!("`{} {}`", contestant.program, contestant.options),
            Spread::of(seconds()).to_string(),
            number(costs.iter().map(|&(_, mib)| mib).fold(0.0, f64::max)),
            Spread::of(seconds().map(|seconds| theirs[0].0 / seconds)).to_string(),
        ]);
    }
    println!("{table}");
    Ok(())
}

pub(crate) fn run(Args { megabytes, fields_megabytes, runs }: Args) -> Result<()> {
    compare(megabytes, runs, &SUMMARIES, &[LADDERS, JSON])?;
    compare(fields_megabytes.min(megabytes), runs, &FIELDS, &[JSON])
}
