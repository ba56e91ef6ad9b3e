//! A simulation of a job's start, when every host connects to many others at once.
//!
//! The CMs are real, and the rest is a model. A host spends a fixed time on each MAD that it sends
//! or receives, and takes turns between the two. A MAD that finds the receive queue full is lost.
//! Nothing else is, and the programs answer at once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use mad_agent::Instant;
use mad_cm::{Config, Confirmation, EventKind, TimerProfile};
use mad_wire::Mad;
use madstack_tests::hosts::Host;

use crate::table::{Table, count, number};

/// Simulates thousands of hosts that all connect at once
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many hosts ask for connections
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u32).range(1..=16_384))]
    hosts: u32,
    /// To how many others each of them connects
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=1024))]
    peers: u32,
    /// Which others those are
    #[arg(long, default_value = "servers")]
    pattern: Pattern,
    /// The entries of a receive queue
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u16).range(1..))]
    queue: u16,
    /// A host's time for each MAD that it sends or receives, in µs
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    service_us: u16,
    /// The way from one host to another, in µs
    #[arg(long, default_value_t = 5)]
    latency_us: u16,
    /// The hosts start at random within this many µs
    #[arg(long, default_value_t = 1000)]
    skew_us: u32,
    /// The timers to try
    #[arg(long, value_delimiter = ',', default_value = "adaptive,linux,unpaced")]
    rows: Vec<Row>,
    /// The same seed gives the same figures
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Pattern {
    /// All go to the same servers, in the same order
    Servers,
    /// Each goes to the hosts that follow it in a ring
    Ring,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// The default profile
    Adaptive,
    /// The `linux` profile
    Linux,
    /// The `linux` profile with no window, as the kernel has none
    Unpaced,
}

impl Row {
    fn describe(self) -> (&'static str, Config) {
        let mut config = Config::default();
        let label;
        (label, config.timers, config.window) = match self {
            Self::Adaptive => ("`adaptive`", TimerProfile::Adaptive, config.window),
            Self::Linux => ("`linux`", TimerProfile::Linux, config.window),
            Self::Unpaced => ("`linux`, with no window", TimerProfile::Linux, u32::MAX as usize),
        };
        (label, config)
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let Args { hosts, peers, queue, service_us, latency_us, .. } = args;
    let (whom, busiest) = match args.pattern {
        Pattern::Servers => ("the same", hosts.max(peers)),
        Pattern::Ring => ("the next", 2 * peers),
    };
    ensure!(
        args.pattern == Pattern::Servers || peers < hosts,
        "a ring needs more hosts than peers"
    );
    let (connections, least) =
        (hosts * peers, f64::from(3 * busiest) * f64::from(service_us) / 1e3);
    ensure!(connections <= 1 << 22, "{connections} connections would take too much memory");
    println!(
        "Simulated: {} hosts each connect to {whom} {peers}, with queues of {queue}, \
         {service_us} µs for each MAD and {latency_us} µs of latency. \
         The busiest host needs {} ms for its MADs.\n",
        count(hosts.into()),
        number(least)
    );

    let mut table =
        Table::new(["Timers", "Last, ms", "p50, ms", "p99, ms", "Drops", "Repeats", "Failures"]);
    for (label, config) in args.rows.iter().map(|row| row.describe()) {
        let Outcome { times, drops, repeats } = Cluster::new(&args, &config).run();
        let millis = |percent: usize| {
            let time = times.get((times.len() * percent / 100).min(times.len().saturating_sub(1)));
            time.map_or("none".into(), |time| number(time.as_secs_f64() * 1e3))
        };
        let counts = [drops, repeats, u64::from(connections) - times.len() as u64].map(count);
        table.row([label.to_owned()].into_iter().chain([100, 50, 99].map(millis)).chain(counts));
    }
    println!("{table}");
    Ok(())
}

#[derive(Default)]
struct Outcome {
    /// When each connection was established at its listener, which is the later end. In order.
    times: Vec<Duration>,
    drops: u64,
    repeats: u64,
}

struct Node {
    host: Host,
    /// MADs, each with its sender.
    queue: VecDeque<(u32, Mad)>,
    /// When it asks for its connections, if it has yet to.
    start: Option<Instant>,
    /// Its entry in the agenda. Any others there are out of date.
    wake: Option<Instant>,
    is_busy: bool,
    sent_last: bool,
}

struct Packet {
    arrival: Instant,
    from: u32,
    to: u32,
    mad: Mad,
}

struct Cluster<'a> {
    args: &'a Args,
    nodes: Vec<Node>,
    agenda: BinaryHeap<Reverse<(Instant, u32)>>,
    /// All take equally long, so they arrive in this order.
    flying: VecDeque<Packet>,
    outcome: Outcome,
}

impl<'a> Cluster<'a> {
    fn new(args: &'a Args, config: &Config) -> Self {
        let mut rng = fastrand::Rng::with_seed(args.seed);
        let (nodes, agenda, flying, outcome) = Default::default();
        let mut cluster = Self { args, nodes, agenda, flying, outcome };
        let servers = if args.pattern == Pattern::Servers { args.peers } else { 0 };
        for number in 0..args.hosts + servers {
            let skew = Duration::from_nanos(rng.u64(..=u64::from(args.skew_us) * 1000));
            let start = (number < args.hosts).then_some(Instant::ZERO + skew);
            let (host, queue) = (Host::new(number, config.clone(), rng.u64(..)), VecDeque::new());
            cluster.nodes.push(Node {
                host,
                queue,
                start,
                wake: None,
                is_busy: false,
                sent_last: false,
            });
            cluster.set_wake(number, start);
        }
        cluster
    }

    /// Runs until every connection is established, or else until every CM has given up.
    fn run(mut self) -> Outcome {
        while self.outcome.times.len() < (self.args.hosts * self.args.peers) as usize {
            let wake = self.agenda.peek().map(|&Reverse((wake, _))| wake);
            let comes_first = |packet: &mut Packet| wake.is_none_or(|wake| packet.arrival <= wake);
            if let Some(packet) = self.flying.pop_front_if(comes_first) {
                self.arrive(&packet);
            } else if let Some(Reverse((now, number))) = self.agenda.pop() {
                if self.nodes[number as usize].wake == Some(now) {
                    self.work(now, number);
                }
            } else {
                break;
            }
        }
        self.outcome
    }

    fn set_wake(&mut self, number: u32, wake: Option<Instant>) {
        self.nodes[number as usize].wake = wake;
        self.agenda.extend(wake.map(|wake| Reverse((wake, number))));
    }

    fn arrive(&mut self, packet: &Packet) {
        let node = &mut self.nodes[packet.to as usize];
        if node.queue.len() >= self.args.queue.into() {
            self.outcome.drops += 1;
            return;
        }
        node.queue.push_back((packet.from, packet.mad));
        if !node.is_busy && node.wake != Some(packet.arrival) {
            self.set_wake(packet.to, Some(packet.arrival));
        }
    }

    /// Has a host send or receive one MAD, or else sleep until its next timer.
    fn work(&mut self, now: Instant, number: u32) {
        let (args, node) = (self.args, &mut self.nodes[number as usize]);
        if node.start.take_if(|start| *start <= now).is_some() {
            for peer in 0..args.peers {
                let to = match args.pattern {
                    Pattern::Servers => args.hosts + peer,
                    Pattern::Ring => (number + 1 + peer) % args.hosts,
                };
                node.host.connect(now, to);
            }
        }
        node.host.handle_timeouts(now);

        let done = now + Duration::from_micros(args.service_us.into());
        let may_send = !node.sent_last || node.queue.is_empty();
        (node.is_busy, node.sent_last) = (true, false);
        if may_send && let Some((to, transmit)) = node.host.send() {
            let arrival = done + Duration::from_micros(args.latency_us.into());
            self.flying.push_back(Packet { arrival, from: number, to, mad: transmit.mad });
            self.outcome.repeats += u64::from(transmit.is_repeat);
            node.sent_last = true;
        } else if let Some((from, mad)) = node.queue.pop_front() {
            node.host.receive(now, from, &mad);
        } else {
            node.is_busy = false;
        }
        while let Some(event) = node.host.answer_event(now) {
            if matches!(event.kind, EventKind::Established(Confirmation::RtuReceived(_))) {
                self.outcome.times.push(done - Instant::ZERO);
            }
        }
        let timer = || node.host.cm.poll_timeout().into_iter().chain(node.start).min();
        let wake = if node.is_busy { Some(done) } else { timer() };
        self.set_wake(number, wake);
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Bench;

    fn simulate(options: &str) -> Outcome {
        let words = "bench job-start --skew-us 0".split(' ').chain(options.split(' '));
        let Bench::JobStart(args) = Bench::parse_from(words) else { panic!("another benchmark") };
        Cluster::new(&args, &Row::Unpaced.describe().1).run()
    }

    #[test]
    fn one_connection_takes_three_crossings() {
        let outcome = simulate("--hosts 1 --peers 1 --service-us 10 --latency-us 5");
        assert_eq!(outcome.times, [Duration::from_micros(3 * (10 + 5 + 10))]);
    }

    #[test]
    fn a_request_that_overflows_the_queue_waits_for_its_repeat() {
        let Outcome { times, drops, repeats } = simulate("--hosts 9 --peers 1 --queue 8");
        assert_eq!((times.len(), drops, repeats), (9, 1, 1));
        assert!(times[7] < Duration::from_millis(1) && times[8] > Duration::from_secs(4));
    }
}
