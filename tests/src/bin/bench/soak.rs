//! A soak of `madstack daemon --sim`: does it stay flat, and what does it take when idle?

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use madstack::{Access, Config, Connect, Listener, Offer, Qpn, Stack};
use madstack_tests::paths;

/// Each round has new clients, and ends with a sample.
const ROUNDS: usize = 12;
/// The connections that one client makes at a time.
const BATCH: usize = 32;
const IDLE_TIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(120);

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

/// It is killed when this is dropped.
struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Clone, Copy)]
struct Sample {
    memory_mib: f64,
    descriptors: f64,
    journal_mib: f64,
}

impl Daemon {
    fn sample(&self, dir: &Path) -> Result<Sample> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let resident = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
        let files = fs::read_dir(dir)?.flatten();
        let journals = files.filter(|it| it.file_name().to_string_lossy().starts_with(".journal"));
        let journal: u64 = journals.filter_map(|it| Some(it.metadata().ok()?.len())).sum();
        Ok(Sample {
            memory_mib: resident.context("the daemon has died")?.parse::<f64>()? / 1024.0,
            descriptors: fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count() as f64,
            journal_mib: journal as f64 / f64::from(1 << 20),
        })
    }

    /// User and system time, which Linux gives in ticks of 10 ms.
    fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let fields = stat.rsplit_once(')').context("no stat")?.1.split_whitespace();
        let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(10 * ticks))
    }

    fn watch_idle(&self, when: &str, dir: &Path) -> Result<(Sample, Duration)> {
        let before = self.cpu()?;
        thread::sleep(IDLE_TIME);
        let (sample, cpu) = (self.sample(dir)?, self.cpu()? - before);
        let Sample { memory_mib, descriptors, .. } = sample;
        println!(
            "idle {when}: {memory_mib:.1} MiB, {descriptors} descriptors, {cpu:?} of CPU in {IDLE_TIME:?}"
        );
        Ok((sample, cpu))
    }
}

fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Opens and closes `count` connections to `listener`, with QPNs that follow `first_qpn`.
fn connect(client: &Stack, listener: &Listener, first_qpn: u32, count: usize) -> Result<()> {
    let address = listener.local_addr().context("the listener has no address")?;
    let mut qpns = (first_qpn..first_qpn + 0x1_0000).cycle().map(Qpn::from_low_bits);
    let mut offer = || Offer::new(qpns.next().expect("it cycles"));
    for done in (0..count).step_by(BATCH) {
        let ask = |_| {
            let mut request = Connect::new(offer());
            (request.timing.timeout, request.timing.retries) = (Duration::from_millis(500), 7);
            client.connect(address, request)
        };
        let replies: Vec<_> = (done..count).take(BATCH).map(ask).collect();
        let accept = |_| {
            let incoming = listener.next().wait_timeout(PATIENCE).ok().context("no request")??;
            Ok(incoming.accept(offer())?)
        };
        let accepting = replies.iter().map(accept).collect::<Result<Vec<_>>>()?;
        let establish = replies.into_iter().map(|reply| Ok(reply.wait()?.establish(&[])?));
        let active = establish.collect::<Result<Vec<_>>>()?;
        let passive = accepting.into_iter().map(|it| it.wait()).collect::<Result<Vec<_>, _>>()?;
        let closing: Vec<_> = active.iter().map(|connection| connection.disconnect()).collect();
        passive.into_iter().for_each(|connection| drop(connection.closed().wait()));
        for end in closing.into_iter().map(|it| it.wait()) {
            ensure!(end.is_clean(), "a connection ended badly: {end}");
        }
    }
    Ok(())
}

/// Each of `clients` new clients connects to the next.
fn run_round(config: &Config, clients: usize, count: usize) -> Result<()> {
    let open = |_| {
        let stack = Stack::open_with(config.clone())?;
        Ok((stack.listen(SocketAddr::from(([192, 0, 2, 1], 0)))?, stack))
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
    // Like /run, it is in memory.
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    let (dir, mut command) = (dir.path(), Command::new(paths::program("madstack")));
    let daemon = Daemon(command.args(["daemon", "--sim", "--runtime-dir"]).arg(dir).spawn()?);
    let mut config = Config::default().access(Access::Daemon);
    config.runtime_dir = Some(dir.into());
    let watcher = until("the daemon", || Stack::open_with(config.clone()).ok())?;
    let status = || watcher.daemon()?.status().ok();
    let (new, new_cpu) = daemon.watch_idle("when new", dir)?;

    println!("connections  seconds  memory MiB  descriptors  journal MiB  remembered");
    let (began, mut samples, mut done) = (Instant::now(), Vec::new(), 0);
    for round in 0..ROUNDS {
        let count = (connections + round) / ROUNDS;
        run_round(&config, clients.into(), count)?;
        let status = until("the clients to go", || status().filter(|it| it.clients == 1))?;
        let sample @ Sample { memory_mib, descriptors, journal_mib } = daemon.sample(dir)?;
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
    let (used, used_cpu) = daemon.watch_idle("afterwards", dir)?;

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
