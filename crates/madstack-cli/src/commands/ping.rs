//! `madstack ping`

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, iter, mem};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::value_parser;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use madstack::stats::Counters;
use madstack::{
    AddressMap, Connect, Connection, End, Gid, MadeUpQpns, Offer, Port, PortChoice, Stack, Tables,
    Target,
};
use serde::Serialize;

use crate::capture::CaptureOptions;
use crate::endpoint::Endpoint;
use crate::interrupt::{self, unless_interrupted};
use crate::options::{self, CmOptions, PortOptions, TimersOption};
use crate::output;

/// The most connections, which is as many as a CM holds by default.
const MAX_COUNT: i64 = 1 << 22;
/// While a wide window fills, the replies are taken after each so many requests.
const BURST: u32 = 64;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The listener, such as 192.0.2.1:7471 or [fe80::1%eth0]:7471
    #[arg(value_name = "ADDRESS:PORT")]
    endpoint: Endpoint,

    /// How many connections to open
    #[arg(long, short, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    count: u32,

    /// How many are being opened, or closed, at a time
    #[arg(long, short, value_name = "W", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    window: u32,

    /// How long either end waits between two tries of a message [default: 4.3s, as in Linux]
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    timeout: Option<Duration>,

    /// How many tries follow the first. Early repeats come on top, unless this is 0
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = value_parser!(u8).range(..=15))]
    retries: u8,

    /// Give up opening or closing a connection after this long, whatever retries are left
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    deadline: Option<Duration>,

    /// Keep all connections open for this long. An interrupt ends the wait
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = options::duration)]
    hold: Duration,

    /// Wait this long at the end, before the counters and tables are read
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = options::duration)]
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

    #[command(flatten, next_help_heading = "On InfiniBand")]
    infiniband: InfiniBand,

    #[command(flatten)]
    capture: CaptureOptions,
}

#[derive(Debug, clap::Args)]
struct InfiniBand {
    /// ADDRESS is a GID
    #[arg(long, conflicts_with = "lid")]
    gid: bool,

    /// ADDRESS is a LID
    #[arg(long)]
    lid: bool,

    /// A file of IP addresses and their GIDs, for a fabric without IPoIB
    #[arg(long, value_name = "FILE")]
    address_map: Option<PathBuf>,

    #[command(flatten)]
    port: PortOptions,
}

/// The first seven keys mean what they mean in the output of the lab's `rate`.
#[derive(Default, Serialize)]
struct Report {
    count: u32,
    window: u32,
    /// The time to open all, divided by their number.
    connect_us: f64,
    disconnect_us: f64,
    /// Of the times from asking for a connection to establishing it.
    p50_ms: f64,
    p99_ms: f64,
    max_ms: f64,
    /// Connections that were not opened, or were lost while open.
    failures: u32,
    /// Each message, and how often it came.
    errors: BTreeMap<String, u32>,
    /// Connections that were closed without the peer's DREP. They are no failures.
    unconfirmed_disconnects: u32,
    counters: Counters,
    tables: Tables,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let mut config = args.timers.apply(args.cm.config());
    if let Some(path) = &args.infiniband.address_map {
        let file = options::read_file(path, AddressMap::MAX_FILE_SIZE)?;
        config.address_map =
            AddressMap::parse(file).with_context(|| format!("cannot read {path:?}"))?;
    }
    let mut target = target(args)?;
    interrupt::catch()?;
    let stack = Stack::open_with(args.capture.apply(config)?)?;
    if args.infiniband.port.choice() != PortChoice::ANY {
        target = through(&stack, target, &stack.gsi(&args.infiniband.port.choice())?.port()?)?;
    }

    let mut ping = Ping { args, stack: &stack, target, report: Report::default() };
    let (mut qpns, mut open) = (MadeUpQpns::new(), Vec::new());
    stack.block_on(unless_interrupted(ping.open(&mut qpns, &mut open))).transpose()?;
    stack.block_on(unless_interrupted(stack.sleep(args.hold)));
    ping.report.failures = args.count - open.len() as u32;
    stack.block_on(ping.close(open));
    stack.block_on(unless_interrupted(stack.sleep(args.linger)));

    let mut report = ping.report;
    (report.count, report.window) = (args.count, args.window);
    (report.counters, report.tables) = (stack.stats().total(), stack.tables());
    report.print(args.json)?;
    Ok(if report.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn target(args: &Args) -> Result<Target> {
    let Endpoint { host, port } = &args.endpoint;
    ensure!(!host.is_empty(), "name the listener's address too, as in 192.0.2.1:{port}");
    Ok(if args.infiniband.gid {
        let gid: Gid = host.parse().map_err(|error| anyhow!("{host:?}: {error}"))?;
        Target::gid(gid, SocketAddr::new(gid.to_ip(), *port))
    } else if args.infiniband.lid {
        let lid = host.parse().map_err(|error| anyhow!("{host:?}: {error}"))?;
        Target::lid(lid, SocketAddr::from((Ipv6Addr::UNSPECIFIED, *port)))
    } else {
        args.endpoint.resolve()?.into()
    })
}

/// The host's routes pick the port for an IP address. Times from another port than the one that
/// was named would mislead.
fn through(stack: &Stack, target: Target, port: &Port) -> Result<Target> {
    let target = target.leaving_by(port.id);
    // If there is no path, each connection reports that.
    if let Ok(path) = stack.find_path(target).wait()
        && path.port != port.id
        && let Some(other) = stack.ports().iter().find(|other| other.id == path.port)
    {
        bail!(
            "cannot connect to {target} from {port}: the route to it leaves by {other}; \
             name that port, or change the route"
        );
    }
    Ok(target)
}

struct Ping<'a> {
    args: &'a Args,
    stack: &'a Stack,
    target: Target,
    report: Report,
}

impl Ping<'_> {
    async fn open(&mut self, qpns: &mut MadeUpQpns, open: &mut Vec<Connection>) -> Result<()> {
        let (args, stack, start) = (self.args, self.stack, self.stack.now());
        let (mut opening, mut times, mut left) = (FuturesUnordered::new(), Vec::new(), args.count);
        while left > 0 || !opening.is_empty() {
            let room = left.min(args.window - opening.len() as u32);
            for _ in 0..room.min(BURST) {
                let mut request =
                    Connect::new(Offer::new(qpns.take()?).private_data(&*args.private_data));
                request.timing.timeout = args.timeout.unwrap_or(request.timing.timeout);
                (request.timing.retries, request.timing.deadline) = (args.retries, args.deadline);
                let (began, reply) = (stack.now(), stack.connect(self.target, request));
                opening.push(async move {
                    Ok::<_, madstack::Error>((reply.await?.establish(&[])?, stack.now() - began))
                });
                left -= 1;
            }
            let mut take = |outcome| match outcome {
                Ok((connection, took)) => {
                    open.push(connection);
                    times.push(took);
                }
                Err(error) => {
                    self.report.count_error(&error);
                    // The rest would fail in the same way, and might each take a minute over it.
                    left = if open.is_empty() { 0 } else { left };
                }
            };
            if room > BURST {
                yield_now().await;
                iter::from_fn(|| opening.next().now_or_never()?).for_each(take);
            } else if let Some(outcome) = opening.next().await {
                take(outcome);
            }
        }
        self.report.connect_us = micros_each(stack.now() - start, args.count as usize);
        times.sort_unstable();
        let millis = |at: usize| times.get(at).map_or(0.0, |time| time.as_micros() as f64 / 1e3);
        (self.report.p50_ms, self.report.p99_ms) =
            (millis(times.len() / 2), millis(times.len() * 99 / 100));
        self.report.max_ms = millis(times.len().saturating_sub(1));
        Ok(())
    }

    async fn close(&mut self, open: Vec<Connection>) {
        let (args, start, count) = (self.args, self.stack.now(), open.len());
        let closing = futures_util::stream::iter(open).map(|connection| async move {
            match connection.disconnect_with(&[], args.deadline) {
                Ok(closed) => closed.await,
                Err(_) => connection.disconnect().await,
            }
        });
        let mut ends = closing.buffer_unordered(args.window as usize);
        while let Some(end) = ends.next().await {
            match end {
                End::TimedOut(_) => self.report.unconfirmed_disconnects += 1,
                end if end.is_clean() => {}
                end => {
                    self.report.failures += 1;
                    let message = format!("lost a connection to {}: {end}", self.target);
                    *self.report.errors.entry(message).or_default() += 1;
                }
            }
        }
        self.report.disconnect_us = micros_each(self.stack.now() - start, count);
    }
}

/// Lets the stack read its MADs, which may be this thread's job.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn micros_each(total: Duration, count: usize) -> f64 {
    (total.as_nanos() / 100 / count.max(1) as u128) as f64 / 10.0
}

impl Report {
    fn count_error(&mut self, error: &madstack::Error) {
        let mut message = error.to_string();
        // Timeouts differ only in how long they took, so the first stands for all.
        let before_time = message.split_once(" tries in ").or(message.split_once(" try in "));
        if let Some((start, _)) = before_time
            && let Some(same) = self.errors.keys().find(|known| known.starts_with(start))
        {
            message.clone_from(same);
        }
        *self.errors.entry(message).or_default() += 1;
    }

    fn print(&self, as_json: bool) -> Result<()> {
        for (message, times) in &self.errors {
            output::note(fmt::from_fn(|f| match times {
                1 => f.write_str(message),
                _ => write!(f, "{message} ({times} times)"),
            }));
        }
        if self.unconfirmed_disconnects > 0 {
            output::note(format_args!(
                "{} disconnects got no answer",
                self.unconfirmed_disconnects
            ));
        }
        if as_json {
            return output::json(self);
        } else if self.failures == self.count {
            return Ok(());
        }
        let Self { count, window, connect_us, disconnect_us, p50_ms, p99_ms, max_ms, .. } = self;
        output::text(format_args!(
            "count {count} window {window} connect_us {connect_us:.1} disconnect_us {disconnect_us:.1} \
             p50_ms {p50_ms:.1} p99_ms {p99_ms:.1} max_ms {max_ms:.1} failures {}\n{}",
            self.failures, self.counters,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_port_that_the_route_does_not_take_is_refused() {
        let fabric = mad_sim::Fabric::new(1);
        let (here, there) = (fabric.add_host("here"), fabric.add_host("there"));
        let stack = Stack::open_on(here.transport()).unwrap();
        let (target, mut port) =
            (SocketAddr::from((there.ipv4(), 1)).into(), stack.ports().remove(0));
        assert!(through(&stack, target, &port).is_ok());
        port.id.number = 2;
        let error = through(&stack, target, &port).unwrap_err().to_string();
        assert!(error.contains("from sim0/2: the route to it leaves by sim0/1"), "{error}");
    }
}
