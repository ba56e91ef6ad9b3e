//! A soak of `madstack daemon --sim`: does it stay flat, and what does it take when idle?

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use madstack::{Listener, Stack};

use crate::sim_daemon::{self, Daemon, Sample, until};

/// Each round has new clients, and ends with a sample.
const ROUNDS: usize = 12;
/// The connections that one client makes at a time.
const BATCH: usize = 32;
const IDLE_TIME: Duration = Duration::from_secs(5);

/// Opens and closes connections between the clients of a simulated daemon, and prints the daemon's
/// memory, descriptors and journal along the way.
///
/// Fails if any of them grows, or if the new daemon is not
/// small and still. Closed connections are remembered for 11 s, so a run needs about 30 s to be flat.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many connections in all
    #[arg(long, default_value_t = 1_000_000)]
    connections: usize,
    /// How many clients at a time
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(1..=250))]
    clients: u16,
}

fn watch_idle(daemon: &Daemon, when: &str) -> Result<(Sample, Duration)> {
    let before = daemon.cpu()?;
    thread::sleep(IDLE_TIME);
    let (sample, cpu) = (daemon.sample()?, daemon.cpu()? - before);
    let Sample { memory_mib, descriptors, .. } = sample;
    println!(
        "idle {when}: {memory_mib:.1} MiB, {descriptors} descriptors, {cpu:?} of CPU in {IDLE_TIME:?}"
    );
    Ok((sample, cpu))
}

/// Opens and closes `count` connections to `listener`, with QPNs that follow `first_qpn`.
fn connect(client: &Stack, listener: &Listener, first_qpn: u32, count: usize) -> Result<()> {
    let mut offers = sim_daemon::offers(first_qpn..first_qpn + 0x1_0000);
    for done in (0..count).step_by(BATCH) {
        let [active, passive] =
            sim_daemon::connect(client, listener, BATCH.min(count - done), &mut offers)?;
        let closing: Vec<_> = active.iter().map(|connection| connection.disconnect()).collect();
        passive.into_iter().for_each(|connection| drop(connection.closed().wait()));
        for end in closing.into_iter().map(|it| it.wait()) {
            ensure!(end.is_clean(), "a connection ended badly: {end}");
        }
    }
    Ok(())
}

/// Each of `clients` new clients connects to the next.
fn run_round(daemon: &Daemon, clients: usize, count: usize) -> Result<()> {
    let open = |_| {
        let stack = daemon.client()?;
        Ok((sim_daemon::listen(&stack)?, stack))
    };
    let ring = (0..clients).map(open).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let start = |number: usize| {
            let (client, listener) = (&ring[number].1, &ring[(number + 1) % clients].0);
            let (first_qpn, share) = ((number as u32 + 1) << 16, (count + number) / clients);
            scope.spawn(move || connect(client, listener, first_qpn, share))
        };
        let threads: Vec<_> = (0..clients).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client panicked"))
    })
}

pub(crate) fn run(Args { connections, clients }: Args) -> Result<()> {
    let daemon = Daemon::start()?;
    let watcher = daemon.client()?;
    let status = || watcher.daemon()?.status().ok();
    let (new, new_cpu) = watch_idle(&daemon, "when new")?;

    println!("connections  seconds  memory MiB  descriptors  journal MiB  remembered");
    let (began, mut samples, mut done) = (Instant::now(), Vec::new(), 0);
    for round in 0..ROUNDS {
        let count = (connections + round) / ROUNDS;
        run_round(&daemon, clients.into(), count)?;
        let status = until("the clients to go", || status().filter(|it| it.clients == 1))?;
        let sample @ Sample { memory_mib, descriptors, journal_mib } = daemon.sample()?;
        let (seconds, remembered) = (began.elapsed().as_secs_f64(), status.tables.remembered);
        done += count;
        println!(
            "{done:11}  {seconds:7.1}  {memory_mib:10.1}  {descriptors:11}  {journal_mib:11.1}  {remembered:10}"
        );
        samples.push(sample);
    }
    println!(
        "the daemon's CPU time: {:.1?} a connection",
        daemon.cpu()?.div_f64(done.max(1) as f64)
    );
    until("the tables to empty", || status().filter(|it| it.tables.is_empty()))?;
    let (used, used_cpu) = watch_idle(&daemon, "afterwards")?;

    // The first third fills the tables.
    let (middle, last) = samples[ROUNDS / 3..].split_at(ROUNDS / 3);
    let peak = |of: &[Sample], what: fn(&Sample) -> f64| of.iter().map(what).fold(0.0, f64::max);
    let verdicts = [
        (
            "memory is flat: the last third's peak is within 10% of the middle's",
            peak(last, |it| it.memory_mib) <= 1.1 * peak(middle, |it| it.memory_mib),
        ),
        // A counter file may be open at the moment of a sample.
        ("descriptors are flat", used.descriptors <= new.descriptors + 1.0),
        ("the journal stays under 256 MiB", peak(&samples, |it| it.journal_mib) < 256.0),
        ("the new daemon takes under 10 MiB", new.memory_mib < 10.0),
        ("the idle daemon takes under 0.5% of a CPU", new_cpu.max(used_cpu) < IDLE_TIME / 200),
    ];
    for (claim, holds) in verdicts {
        println!("{} {claim}", if holds { "yes:" } else { "NO: " });
    }
    ensure!(verdicts.iter().all(|(_, holds)| *holds), "the daemon failed its soak");
    Ok(())
}
