//! A daemon that a test can stop and start, and its clients.

use std::net::SocketAddr;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use madstack::{Access, Config, Connection, Listener, Offer, Pending, Qpn, Stack};
use madstack_daemon::{Daemon, Monitor, Settings};
use tempfile::TempDir;

/// Nothing takes this long unless it hangs.
pub(crate) const LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Bench {
    pub(crate) dir: TempDir,
    pub(crate) settings: Settings,
    running: Option<(Monitor, JoinHandle<()>)>,
}

impl Bench {
    pub(crate) fn new() -> Self {
        Self::with(|_| ())
    }

    /// For tests that count messages. Early repeats would depend on the machine.
    pub(crate) fn with_fixed_timers() -> Self {
        Self::with(|it| it.stack.cm.timers = madstack::TimerProfile::Linux)
    }

    pub(crate) fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let (dir, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        (settings.runtime_dir, settings.is_simulated) = (Some(dir.path().into()), true);
        change(&mut settings);
        let mut bench = Self { dir, settings, running: None };
        bench.start();
        bench
    }

    pub(crate) fn start(&mut self) {
        let daemon = Daemon::start(self.settings.clone()).unwrap();
        self.running = Some((daemon.monitor(), thread::spawn(|| daemon.run().unwrap())));
    }

    pub(crate) fn stop(&mut self) {
        if let Some((monitor, thread)) = self.running.take() {
            monitor.stop();
            thread.join().unwrap();
        }
    }

    pub(crate) fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub(crate) fn status(&self) -> madstack::daemon::Status {
        self.running.as_ref().unwrap().0.status()
    }

    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default().access(Access::Daemon);
        config.runtime_dir = Some(self.dir.path().into());
        config
    }

    pub(crate) fn client(&self) -> Stack {
        Stack::open_with(self.config()).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_status(&self, holds: impl Fn(&madstack::daemon::Status) -> bool) {
        let began = Instant::now();
        while !holds(&self.status()) {
            assert!(began.elapsed() < LIMIT, "{:#?}", self.status());
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) fn own(port: u16) -> SocketAddr {
    ([192, 0, 2, 1], port).into()
}

pub(crate) fn offer(qpn: u32) -> Offer {
    Offer::new(Qpn::from_low_bits(qpn))
}

#[track_caller]
pub(crate) fn wait<T>(pending: Pending<T>) -> T {
    pending.wait_timeout(LIMIT).expect("it hangs")
}

/// Connects with `qpn` at the client's end, and the next number at the listener's.
pub(crate) fn connect(client: &Stack, listener: &Listener, qpn: u32) -> (Connection, Connection) {
    let reply = client.connect(own(listener.local_addr().unwrap().port()), offer(qpn));
    let accepting = wait(listener.next()).unwrap().accept(offer(qpn + 1)).unwrap();
    let active = wait(reply).unwrap().establish(&[]).unwrap();
    (active, wait(accepting).unwrap())
}
