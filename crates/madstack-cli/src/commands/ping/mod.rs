//! `madstack ping`

mod report;
mod round;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use madstack::{MadeUpQpns, Stack};

use self::report::Report;
use self::round::Round;
use crate::capture::CaptureOptions;
use crate::interrupt::{self, unless_interrupted};
use crate::options::{CmOptions, DestinationOptions, Endpoint, PortOptions, TimersOption};
use crate::{output, parse};

/// The most connections, which is as many as a CM holds by default.
const MAX_COUNT: i64 = 1 << 22;

const EXTRA_HELP: &str = "\
Examples:
  madstack ping 192.0.2.1:7471 --count 1000 --window 16
  madstack ping --lid 12:7471 --deadline 2s

Exit status: 0 if every connection was opened and kept, 1 if any failed, 2 for bad usage.";

/// Open connections, hold them all, close them, and print the times
///
/// The listener can be `madstack listen`, or a program on the kernel's CM. No queue pair is needed,
/// and no data is sent. If a connection fails before any has succeeded, no more are begun.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// The listener, such as 192.0.2.1:7471 or [fe80::1%eth0]:7471
    #[arg(value_name = "ADDRESS:PORT")]
    endpoint: Endpoint,

    /// How many connections to open
    #[arg(long, short, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    count: u32,

    /// How many are being opened, or closed, at a time
    #[arg(long, short, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    window: u32,

    /// The wait for each try of a message, at either end, up to 1m [default: 4.3s, as in Linux]
    #[arg(long, value_name = "TIME", value_parser = parse::timeout)]
    timeout: Option<Duration>,

    /// How many tries follow the first. Early repeats come on top, unless this is 0
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = value_parser!(u8).range(..=15))]
    retries: u8,

    /// Give up opening or closing a connection after this long, whatever retries are left
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    deadline: Option<Duration>,

    /// Keep all connections open for this long. An interrupt ends the wait
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse::duration)]
    hold: Duration,

    /// Wait this long at the end, before the counters and tables are read
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse::duration)]
    linger: Duration,

    /// Private data for each request, up to 56 bytes
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    private_data: String,

    #[command(flatten)]
    cm: CmOptions,

    #[command(flatten)]
    timers: TimersOption,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    destination: DestinationOptions,

    #[command(flatten)]
    port: PortOptions,

    #[command(flatten)]
    capture: CaptureOptions,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let target = args.destination.target(&args.endpoint)?;
    let config = args.destination.apply(args.timers.apply(args.cm.config()))?;
    interrupt::catch()?;
    let map = config.address_map.clone();
    let stack = Stack::open_with(args.capture.apply(config)?)?;
    let target = args.destination.complete((&stack, &map), target, &args.port.choice())?;

    let mut ping = Round { args, stack: &stack, target, report: Report::default() };
    let (mut qpns, mut open) = (MadeUpQpns::new(), Vec::new());
    stack.block_on(unless_interrupted(ping.open(&mut qpns, &mut open))).transpose()?;
    stack.block_on(unless_interrupted(stack.sleep(args.hold)));
    ping.report.failures = args.count - open.len() as u32;
    stack.block_on(ping.close(open));
    stack.block_on(unless_interrupted(stack.sleep(args.linger)));

    let mut report = ping.report;
    (report.count, report.window) = (args.count, args.window);
    (report.counters, report.tables) = output::counters_and_tables(&stack).unzip();
    output::even_if_unread(report.print(args.json))?;
    if report.was_refused && args.destination.names_no_address() {
        output::note(
            "a Linux listener on an IP address rejects a request that does not name that address; \
             connect to the address, or give both ports theirs with --address-map",
        );
    }
    Ok(if report.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
