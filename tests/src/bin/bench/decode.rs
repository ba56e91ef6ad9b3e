//! Times `madstack decode` beside tshark, on a capture that it makes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mad_capture::{Envelope, Writer};
use mad_wire::cm::{CmMessage, Drep, Dreq, IpHeader, PortSpace, Rep, Req, Rtu};
use mad_wire::{CommId, Mad, Qpn, ServiceId};
use madstack_tests::paths;

use crate::table::{Table, number};

/// Makes a capture of RoCE v2 connections in a temporary folder, and prints how long
/// `madstack decode` and tshark take to print it, and their peak memory.
///
/// Every packet is a MAD, which is the most work for `decode`. On 1 GB tshark takes minutes,
/// and gigabytes of memory.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The size of the capture
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..100_000))]
    megabytes: u64,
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

/// Wall seconds and peak MiB. It checks that `mads` lines of the output have `mark`.
fn measure(command: &[&OsStr], capture: &Path, mark: &str, mads: usize) -> Result<(f64, f64)> {
    let usage = capture.with_extension("usage");
    // A child's peak memory starts at its parent's, so the parent must be as small as GNU time.
    let mut time = Command::new("time");
    time.args(["--format", "%M", "--output"]).arg(&usage).args(command).arg(capture);
    let began = Instant::now();
    let mut child = time.stdout(Stdio::piped()).spawn().context("cannot start GNU time")?;
    let mut out = BufReader::with_capacity(1 << 16, child.stdout.take().expect("it is piped"));
    let (mut line, mut found) = (String::new(), 0);
    while out.read_line(&mut line)? > 0 {
        found += usize::from(line.contains(mark));
        line.clear();
    }
    let (status, seconds) = (child.wait()?, began.elapsed().as_secs_f64());
    ensure!(status.success(), "{command:?} failed ({status})");
    ensure!(found == mads, "{command:?} printed {found} of {mads} MADs");
    Ok((seconds, fs::read_to_string(usage)?.trim().parse::<f64>()? / 1024.0))
}

pub(crate) fn run(args: Args) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let capture = dir.path().join("connections.pcapng");
    let mads = make_capture(&capture, args.megabytes * 1_000_000)?;
    println!("{} MB, {mads} MADs\n", args.megabytes);
    let mut table = Table::new(["Program", "Seconds", "Peak MiB", "Times as fast"]);

    let madstack = paths::program("madstack");
    let mut yardstick = None;
    for (name, program, options, mark) in [
        ("tshark -n", "tshark".as_ref(), "-n -r", "CM: "),
        ("madstack decode", madstack.as_os_str(), "decode", "|  frame "),
        ("madstack decode --json", madstack.as_os_str(), "decode --json", "\"frame\":"),
    ] {
        let command: Vec<_> =
            [program].into_iter().chain(options.split(' ').map(OsStr::new)).collect();
        let (seconds, mib) = measure(&command, &capture, mark, mads)?;
        let ratio = *yardstick.get_or_insert(seconds) / seconds;
        table.row([format!("`{name}`"), number(seconds), number(mib), number(ratio)]);
    }
    println!("{table}");
    println!("The target for `madstack decode`: 10 times as fast, in under 100 MiB.");
    Ok(())
}
