//! `madstack listen`

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use madstack::stats::Counters;
use madstack::wire::cm::MessageKind;
use madstack::{
    End, Incoming, Listener, MadeUpQpns, Offer, PortChoice, PortId, Qpn, RejReason, Stack, Tables,
};
use serde::Serialize;

use crate::capture::CaptureOptions;
use crate::commands::ports;
use crate::interrupt::{self, unless_interrupted};
use crate::options::{CmOptions, Endpoint, PortOptions, TimersOption};
use crate::{output, parse};

/// The most time that open connections get to close when we stop.
const FAREWELL: Duration = Duration::from_secs(2);
/// Time for one of Linux's repeats, and for five. After three of the latter, Linux has given up.
const LINGER: Duration = Duration::from_secs(6);
const LONG_LINGER: Duration = Duration::from_secs(24);
const LONG_LINGERS: u32 = 3;
/// After an end that is not clean, the peer may still hold the QPN. So many of those rest.
const MAX_DOUBTFUL: usize = 1 << 16;

const EXTRA_HELP: &str = "\
Examples:
  madstack listen 7471
  madstack listen 192.0.2.1:7471 --count 200 --json

Exit status: 0 after --count or an interrupt, 1 if it cannot listen, 2 for bad usage.";

/// Accept connections
///
/// It accepts every request, from `madstack ping` or from a program on the kernel's CM, and needs no
/// queue pair. When it is interrupted, it closes what is open and prints its counts.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// Where to listen. Without an address, on all of them
    #[arg(value_name = "[ADDRESS:]PORT")]
    endpoint: Endpoint,

    /// Exit once this many connections have been closed [default: run until interrupted]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// How long to go on answering repeated DREQs after the last of --count. Linux repeats one
    /// every 4.6 s [default: 6s, or once a message was lost, until none has come for 24s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    linger: Option<Duration>,

    #[command(flatten)]
    port: PortOptions,

    #[command(flatten)]
    cm: CmOptions,

    #[command(flatten)]
    timers: TimersOption,

    /// Print one JSON object at the end
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    capture: CaptureOptions,
}

#[derive(Default, Serialize)]
struct Report {
    /// Connections that were established, and then closed.
    closed: u64,
    /// Requests that were accepted, and never established.
    failures: u64,
    /// Both are `None` if the daemon does not answer.
    counters: Option<Counters>,
    tables: Option<Tables>,
    /// Whether those are the daemon's.
    counts_all_clients: bool,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let address = args.endpoint.resolve()?;
    interrupt::catch()?;
    let (mut config, choice) = (args.timers.apply(args.cm.config()), args.port.choice());
    config.cm_ports.extend(Some(choice.clone()).filter(|choice| *choice != PortChoice::ANY));
    let stack = Stack::open_with(args.capture.apply(config)?)?;
    let ports = chosen_ports(&stack, choice, address)?;
    let listener = stack.listen(address)?;
    output::note(format_args!("listening on {}", listener.service()));

    let mut report = Report::default();
    let served =
        stack.block_on(unless_interrupted(serve(listener, ports, args.count, &mut report)));
    let _ = stack.flush().wait_timeout(FAREWELL);
    if served.transpose()?.is_some() {
        stack.block_on(unless_interrupted(linger(&stack, args.linger)));
    }

    (report.counters, report.tables) = output::counters_and_tables(&stack).unzip();
    report.counts_all_clients = stack.daemon().is_some();
    if args.json {
        output::json(&report)?;
    } else {
        let Report { closed, failures, counters, counts_all_clients, .. } = report;
        let counters = output::counter_table(counters.as_ref(), counts_all_clients);
        output::text(format_args!("closed {closed} failures {failures}\n{counters}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Stays for a peer whose last DREP was lost. Each of its repeats can be lost as well.
async fn linger(stack: &Stack, chosen: Option<Duration>) {
    stack.sleep(chosen.unwrap_or(LINGER)).await;
    // A daemon goes on answering by itself.
    if chosen.is_some() || stack.daemon().is_some() {
        return;
    }
    let mut heard = None;
    for _ in 0..LONG_LINGERS {
        let all = stack.stats().total();
        let received = all.cm_rx_msgs.total();
        if !suggests_loss(&all) || heard.replace(received) == Some(received) {
            break;
        }
        stack.sleep(LONG_LINGER).await;
    }
}

/// A REP that we repeated too soon draws a second RTU, and neither is a sign of loss.
fn suggests_loss(
    Counters { cm_tx_retries: retries, cm_rx_duplicates: duplicates, .. }: &Counters,
) -> bool {
    let needless = retries[MessageKind::Rep].min(duplicates[MessageKind::Rtu]);
    retries.total() + duplicates.total() > 2 * needless
}

/// The ports that `-C` and `-P` mean, of which one at least must be ours. `None` without those.
fn chosen_ports(stack: &Stack, choice: PortChoice, at: SocketAddr) -> Result<Option<Vec<PortId>>> {
    if choice == PortChoice::ANY {
        return Ok(None);
    }
    let mut ports = ports::chosen(&Ok(stack.clone()), choice.clone())?;
    let ip = at.ip();
    ports.retain(|port| {
        ip.is_unspecified()
            || ip.is_loopback()
            || !port.is_roce()
            || port.find_gid(ip.into()).is_some()
    });
    let claims: Vec<_> = ports.iter().map(|port| stack.claim_cm(port.id)).collect();
    claims.into_iter().min_by_key(Result::is_err).with_context(|| {
        format!("cannot listen on {at}: the {choice} lacks that address; see `madstack ports`")
    })??;
    Ok(Some(ports.iter().map(|port| port.id).collect()))
}

async fn serve(
    listener: Listener,
    ports: Option<Vec<PortId>>,
    count: Option<u64>,
    report: &mut Report,
) -> Result<()> {
    let (mut qpns, mut doubtful) = (MadeUpQpns::new(), VecDeque::new());
    let (mut open, mut request) = (FuturesUnordered::new(), listener.next());
    while count.is_none_or(|count| report.closed < count) {
        let event = match open.is_empty() {
            true => Either::Right((&mut request).await),
            false => match select(open.next(), &mut request).await {
                Either::Left((ended, _)) => Either::Left(ended),
                Either::Right((incoming, _)) => Either::Right(incoming),
            },
        };
        match event {
            Either::Right(incoming) => {
                let incoming = incoming?;
                if ports.as_ref().is_none_or(|ports| ports.contains(&incoming.request().path.port))
                {
                    open.push(follow(incoming, qpns.take()?));
                } else {
                    // A daemon's listener hears all ports.
                    incoming.reject(RejReason::INVALID_SERVICE_ID, &[]).map_err(|it| it.error)?;
                }
                request = listener.next();
            }
            Either::Left(Some((qpn, outcome))) => {
                match &outcome {
                    Ok(_) => report.closed += 1,
                    Err(error) => {
                        report.failures += 1;
                        tracing::debug!("{error}");
                    }
                }
                if outcome.is_ok_and(|end| end.is_clean()) {
                    qpns.give_back(qpn);
                } else {
                    doubtful.push_back(qpn);
                    let excess = doubtful.len().saturating_sub(MAX_DOUBTFUL);
                    doubtful.drain(..excess).for_each(|oldest| qpns.give_back(oldest));
                }
            }
            Either::Left(None) => {}
        }
    }
    Ok(())
}

/// Accepts a request, and waits for the end of its connection.
async fn follow(incoming: Incoming, qpn: Qpn) -> (Qpn, madstack::Result<End>) {
    let outcome = async {
        let connection = incoming.accept(Offer::new(qpn))?.await?;
        Ok(connection.closed().await)
    };
    (qpn, outcome.await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_suggests_loss_unless_both_copies_were_answered() {
        let verdicts =
            [(0, 0, 0), (1, 1, 0), (2, 1, 0), (0, 1, 0), (1, 1, 1)].map(|(reps, rtus, dreqs)| {
                let mut counters = Counters::default();
                counters.cm_tx_retries[MessageKind::Rep] = reps;
                counters.cm_rx_duplicates[MessageKind::Rtu] = rtus;
                counters.cm_rx_duplicates[MessageKind::Dreq] = dreqs;
                suggests_loss(&counters)
            });
        assert_eq!(verdicts, [false, false, true, true, true]);
    }
}
