//! `madstack daemon --sim`, and connections between its clients.

use std::ops::Range;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use madstack::{Access, Config, Connect, Connection, Listener, Offer, Qpn, Stack};
use madstack_tests::paths;
use tempfile::TempDir;

use crate::memory;

const PATIENCE: Duration = Duration::from_secs(120);
const MIB: f64 = (1 << 20) as f64;

/// It is killed when this is dropped.
pub(crate) struct Daemon {
    process: Child,
    dir: TempDir,
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) memory_mib: f64,
    pub(crate) descriptors: f64,
    pub(crate) journal_mib: f64,
}

impl Daemon {
    pub(crate) fn start() -> Result<Self> {
        // Like /run, it is in memory.
        let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
        let mut command = Command::new(paths::program("madstack"));
        let process = command.args(["daemon", "--sim", "--runtime-dir"]).arg(dir.path()).spawn()?;
        let daemon = Self { process, dir };
        until("the daemon", || daemon.client().ok())?;
        Ok(daemon)
    }

    pub(crate) fn client(&self) -> Result<Stack> {
        let mut config = Config::default().access(Access::Daemon);
        config.runtime_dir = Some(self.dir.path().into());
        Ok(Stack::open_with(config)?)
    }

    pub(crate) fn sample(&self) -> Result<Sample> {
        let files = fs::read_dir(&self.dir)?.flatten();
        let journals = files.filter(|it| it.file_name().to_string_lossy().starts_with(".journal"));
        let journal: u64 = journals.filter_map(|it| Some(it.metadata().ok()?.len())).sum();
        Ok(Sample {
            memory_mib: memory::resident_bytes(self.process.id())? / MIB,
            descriptors: fs::read_dir(format!("/proc/{}/fd", self.process.id()))?.count() as f64,
            journal_mib: journal as f64 / MIB,
        })
    }

    /// User and system time, which Linux gives in ticks of 10 ms.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let fields = stat.rsplit_once(')').context("no stat")?.1.split_whitespace();
        let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(10 * ticks))
    }
}

pub(crate) fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// A listener on a free port of the simulated host.
pub(crate) fn listen(client: &Stack) -> Result<Listener> {
    Ok(client.listen(std::net::SocketAddr::from(([192, 0, 2, 1], 0)))?)
}

/// Offers of these QPNs, in turn and for ever.
pub(crate) fn offers(qpns: Range<u32>) -> impl FnMut() -> Offer {
    let mut qpns = qpns.cycle().map(Qpn::from_low_bits);
    move || Offer::new(qpns.next().expect("it cycles"))
}

/// Opens `count` connections together. Returns the requester's ends, and the listener's.
pub(crate) fn connect(
    client: &Stack,
    listener: &Listener,
    count: usize,
    mut offer: impl FnMut() -> Offer,
) -> Result<[Vec<Connection>; 2]> {
    let address = listener.local_addr().context("the listener has no address")?;
    let ask = |_| {
        let mut request = Connect::new(offer());
        (request.timing.timeout, request.timing.retries) = (Duration::from_millis(500), 7);
        client.connect(address, request)
    };
    let replies: Vec<_> = (0..count).map(ask).collect();
    let accept = |_| {
        let incoming = listener.next().wait_timeout(PATIENCE).ok().context("no request")??;
        Ok(incoming.accept(offer())?)
    };
    let accepting = replies.iter().map(accept).collect::<Result<Vec<_>>>()?;
    let establish = replies.into_iter().map(|reply| Ok(reply.wait()?.establish(&[])?));
    let active = establish.collect::<Result<_>>()?;
    Ok([active, accepting.into_iter().map(|it| it.wait()).collect::<Result<_, _>>()?])
}
