//! `madstack counters --metrics-address`: sweeps for ever, and serves the latest.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, ensure};
use mad_fabric::{CounterFilter, CounterSweep, KnownCables, Problem, Readings};
use mad_topology::{NameMap, Topology};
use madstack::Client;
use madstack::stats::prometheus::{Family, Labels};
use madstack_daemon::MetricsServer;

use super::{Args, Scope, check_port, read};
use crate::{output, sweep};

struct Exporter<'a> {
    client: &'a Client,
    names: &'a NameMap,
    filter: &'a CounterFilter,
    topology: Topology,
    /// The time between discoveries, and when the next is due. `None` for a saved topology.
    discovery: Option<(Duration, Instant)>,
    /// The ports that the latest discovery could not explain either.
    unexplained: usize,
    cables: KnownCables,
    latest: Readings,
}

/// Only a failure of the first sweep ends it. After a later one, the metrics grow old.
pub(super) fn run(
    args: &Args,
    address: SocketAddr,
    client: &Client,
    scope: Scope,
    names: &NameMap,
    filter: &CounterFilter,
) -> Result<Infallible> {
    let (topology, discovery) = match scope {
        Scope::Saved(topology) => (topology, None),
        _ => (Topology::new(), Some((args.rediscover, Instant::now()))),
    };
    let mut exporter = Exporter {
        client,
        names,
        filter,
        topology,
        discovery,
        unexplained: 0,
        cables: KnownCables::default(),
        latest: Readings::default(),
    };
    let server = MetricsServer::start(address)?;
    let mut last_failure = None;
    for round in 0_u64.. {
        let began = Instant::now();
        match exporter.sweep() {
            Ok(()) => {
                let (text, took) = (exporter.latest.prometheus().to_string(), began.elapsed());
                let interval = args.interval;
                server.offer(text.into(), move || times(began.elapsed(), took, interval));
                last_failure = None;
            }
            Err(error) if round == 0 => return Err(error),
            Err(error) => {
                let failure = format!("{error:#}");
                if last_failure.replace(failure.clone()) != Some(failure) {
                    output::note(format_args!("{error:#}; the metrics stay as they were"));
                }
            }
        }
        if round == 0 {
            output::note(format_args!("metrics are at http://{}/metrics", server.address()));
        }
        thread::sleep(args.interval.saturating_sub(began.elapsed()));
    }
    unreachable!("there is at most one round a second")
}

impl Exporter<'_> {
    fn sweep(&mut self) -> Result<()> {
        check_port(self.client)?;
        let is_due = self.discovery.is_some_and(|(_, due)| due <= Instant::now());
        let plan = if is_due {
            let found = sweep::discover(self.client, self.names)?;
            let plan = CounterSweep::of_fabric(&found);
            self.topology = found.topology;
            plan
        } else if self.client.port()?.has_smi() {
            CounterSweep::of_saved(&self.topology).with_links()
        } else {
            CounterSweep::of_saved(&self.topology)
        };
        let mut readings = read(self.client, plan.with_filter(self.filter.clone()), self.names)?;
        let unexplained = readings.unexplained_ports();
        if let Some((period, due)) = &mut self.discovery {
            let lacks_lid = |it: &Problem| matches!(it, Problem::NoLid { .. });
            // That includes a discovery that has met a fabric in the middle of a change.
            let is_outdated = unexplained > self.unexplained
                || !readings.has_counters()
                || readings.problems.iter().any(lacks_lid);
            if is_due {
                (*due, self.unexplained) = (Instant::now() + *period, unexplained);
            }
            if is_outdated {
                *due = Instant::now();
            }
        }
        // Each problem is told once, when it appears.
        let known: HashSet<_> = self.latest.problems.iter().map(Problem::to_string).collect();
        let problems = readings.problems.iter().map(Problem::to_string);
        if readings.has_counters() || self.latest.ports.is_empty() {
            problems.filter(|problem| !known.contains(problem)).for_each(output::note);
        }
        ensure!(readings.has_counters(), "no port gave its counters");
        self.cables.update(&mut readings);
        self.latest = readings;
        Ok(())
    }
}

fn times(age: Duration, took: Duration, interval: Duration) -> String {
    let gauges = [
        ("sweep_age_seconds", "The time since the sweep of these metrics began.", age),
        ("sweep_duration_seconds", "How long that sweep took.", took),
        ("sweep_interval_seconds", "How often a sweep is due.", interval),
    ];
    let write = |f: &mut fmt::Formatter<'_>| {
        gauges.iter().try_for_each(|(name, help, time)| {
            Family::new(f, name, help)?.sample(Labels::NONE, time.as_secs_f64())
        })
    };
    fmt::from_fn(write).to_string()
}
