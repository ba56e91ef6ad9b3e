//! `madstack ping`

mod outcome;
mod report;
mod round;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use madstack::{Connect, MadeUpQpns, Offer, Qpn, RejReason, Stack, Timing};

use self::outcome::Outcome;
pub(crate) use self::outcome::Reject;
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
  # Whether a service that is not ours is up
  madstack ping 192.0.2.1:3260 --probe --deadline 2s

Exit status: 0 if every connection was opened and kept, 1 if any failed, 2 for bad usage. With \
--probe: 0 if the listener accepted, 4 if it refused, 5 if nobody listens, 6 for silence, and 1 for \
any other failure.";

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

    /// The same in hex, such as 00000000_2000_1f00
    #[arg(long, value_name = "HEX", conflicts_with = "private_data", value_parser = parse::hex)]
    private_data_hex: Option<Box<[u8]>>,

    /// Send one request, and take it back once it is answered. No connection is completed, so a
    /// server does not wait for a login
    #[arg(long, conflicts_with_all = ["count", "window", "hold"])]
    probe: bool,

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

impl Args {
    fn request(&self, qpn: Qpn) -> Connect {
        let data = self.private_data_hex.as_deref().unwrap_or(self.private_data.as_bytes());
        let mut timing = Timing::default().retries(self.retries);
        (timing.timeout, timing.deadline) = (self.timeout.unwrap_or(timing.timeout), self.deadline);
        Connect::new(Offer::new(qpn).private_data(data)).timing(timing)
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let target = args.destination.target(&args.endpoint, &args.port.choice())?;
    let config = args.destination.apply(args.timers.apply(args.cm.config()))?;
    interrupt::catch()?;
    let map = config.address_map.clone();
    let stack = Stack::open_with(args.capture.apply(config)?)?;
    let target = args.destination.complete((&stack, &map), target, &args.port.choice())?;

    let mut ping = Round { args, stack: &stack, target, report: Report::default() };
    let (mut qpns, mut open) = (MadeUpQpns::new(), Vec::new());
    if args.probe {
        stack.block_on(unless_interrupted(ping.probe(qpns.take()?)));
        // The REJ that takes the request back must leave before we do.
        let _ = stack.flush().wait_timeout(Duration::from_secs(2));
    } else {
        stack.block_on(unless_interrupted(ping.open(&mut qpns, &mut open))).transpose()?;
        stack.block_on(unless_interrupted(stack.sleep(args.hold)));
        ping.report.failures = args.count - open.len() as u32;
        stack.block_on(ping.close(open));
    }
    stack.block_on(unless_interrupted(stack.sleep(args.linger)));

    let mut report = ping.report;
    (report.count, report.window) = (args.count, args.window);
    (report.counters, report.tables) = output::counters_and_tables(&stack).unzip();
    report.counts_all_clients = stack.daemon().is_some();
    if report.failures > 0 && report.outcome == Outcome::Accepted {
        report.outcome = Outcome::Failed;
    }
    output::even_if_unread(match (args.probe && !args.json, report.outcome) {
        (true, Outcome::Accepted) => {
            output::text(format_args!("{target} accepted a request in {:.1} ms", report.max_ms))
        }
        _ => report.print(args.json),
    })?;
    let is_bare_reject =
        report.reject.as_ref().is_some_and(|it| it.reason == RejReason::CONSUMER.0);
    if is_bare_reject && args.destination.names_no_address() {
        output::note(
            "a Linux listener on an IP address rejects a request that does not name that address; \
             connect to the address, or give both ports theirs with --address-map",
        );
    }
    Ok(if args.probe || report.failures == 0 { report.outcome.status() } else { ExitCode::FAILURE })
}
