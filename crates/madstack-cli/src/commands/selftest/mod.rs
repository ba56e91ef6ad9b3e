//! `madstack selftest`

mod check;
mod fabric;
mod machine;
mod peer;
mod report;
mod suite;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use madstack::{PortChoice, Stack};

use self::machine::Machine;
use self::report::Report;
use self::suite::Suite;
use crate::capture::CaptureOptions;
use crate::commands::{doctor, ports};
use crate::options::{CmOptions, DestinationOptions, Endpoint, PortOptions, RequestOptions};
use crate::{interrupt, output, parse};

/// The most time that the last messages get to be answered.
const FAREWELL: Duration = Duration::from_secs(2);

const EXTRA_HELP: &str = "\
Examples:
  # The fabric alone
  madstack selftest
  # On both hosts, each naming the other
  madstack selftest 192.0.2.2:7471
  # The same on a port that the kernel's ib_cm serves
  madstack selftest 192.0.2.2:7471 --beside-kernel
  # To `rping -s` on that host
  madstack selftest 192.0.2.2:7174 --role connect

Exit status: 0 if every check that applies has passed, 1 if one failed or none ran, 2 for bad \
usage, 3 if some passed and others could not run.";

/// Try this host's adapters, their fabric and a peer, and print a report to attach to a bug
///
/// It tries QP0, the subnet administrator and the port counters on each port, and with a peer, a
/// connection in each direction. The peer is a second selftest, or a program on the kernel's CM.
/// It only reads from the fabric, connects only to that peer, and accepts no other. A check that
/// cannot run is listed as not run, with the reason and the remedy.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// The peer, and the port on which both ends listen, such as 192.0.2.2:7471
    #[arg(value_name = "ADDRESS:PORT")]
    endpoint: Option<Endpoint>,

    /// Which connections to try
    #[arg(long, value_enum, ignore_case = true, default_value = "both", requires = "endpoint")]
    role: Role,

    /// How long the peer may take to come, up to 1h
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = wait)]
    wait: Duration,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    cm: CmOptions,

    #[command(flatten)]
    destination: DestinationOptions,

    #[command(flatten)]
    port: PortOptions,

    #[command(flatten)]
    requests: RequestOptions,

    #[command(flatten)]
    capture: CaptureOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    /// One each way, with a second selftest
    Both,
    /// One to the peer
    Connect,
    /// One from the peer
    Accept,
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    let wait = Some(parse::duration(text)?).filter(|wait| allowed.contains(wait));
    wait.ok_or("expected a time from 1s to 1h")
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let peer = args.endpoint.as_ref().map(|it| args.destination.target(it, &args.port.choice()));
    let peer = peer.transpose()?;
    let config = args.destination.apply(args.cm.config())?;
    let map = config.address_map.clone();
    let own_class = config.cm.mode.class();
    interrupt::catch()?;
    let opened = Stack::open_with(args.capture.apply(config)?);
    // A host with no port still gets its report.
    let ports = match (ports::chosen(&opened, args.port.choice()), args.port.choice()) {
        (Err(_), choice) if choice == PortChoice::ANY => Vec::new(),
        (ports, _) => ports?,
    };
    let machine = Machine::read(&ports);

    let stack = opened.as_ref().ok();
    let daemon = stack.and_then(Stack::daemon);
    let class = daemon.as_ref().and_then(|it| it.status().ok()).map_or(own_class, |it| it.class);
    let checks = match &opened {
        Ok(stack) => {
            let peer =
                peer.map(|it| args.destination.complete((stack, &map), it, &args.port.choice()));
            let (machine, ports, peer) = (&machine, &ports, peer.transpose()?);
            stack.block_on(Suite { args, stack, machine, ports, class, peer }.run())
        }
        Err(error) => suite::not_run(error),
    };

    // Both take the CM class to see that it is free, so they come last.
    let findings =
        doctor::examine(&args.cm.folder, &args.cm.mode, stack.filter(|_| daemon.is_none()));
    let ports = ports::describe(&opened, &ports);
    let counters = stack.map_or(Ok(Default::default()), Stack::try_stats).ok().map(|it| it.total());
    if let Ok(stack) = opened {
        let _ = stack.shutdown().wait_timeout(FAREWELL);
    }

    let report = Report::new(machine, class, ports, findings, checks, counters);
    output::even_if_unread(if args.json { output::json(&report) } else { output::lines(&report) })?;
    Ok(report.status())
}
