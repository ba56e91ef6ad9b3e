//! SIGKILL for a daemon on `--sim`, and for its clients.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use madstack::{Access, Config, Connection, End, Listener, Offer, Pending, Qpn, Stack};

/// Nothing takes this long unless it hangs.
const LIMIT: Duration = Duration::from_secs(120);
const ADDRESS: &str = "192.0.2.1:7000";

/// A process that is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn start(dir: &Path, args: &[&str]) -> Running {
    let mut command = Command::new(env!("CARGO_BIN_EXE_madstack"));
    command.args(args).env("MADSTACK_RUNTIME_DIR", dir).stdout(Stdio::null()).stderr(Stdio::null());
    Running(command.spawn().unwrap())
}

fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < LIMIT, "it hangs");
        thread::sleep(Duration::from_millis(20));
    }
}

fn wait<T>(pending: Pending<T>) -> T {
    pending.wait_timeout(LIMIT).expect("it hangs")
}

fn listen(dir: &Path) -> (Stack, Listener) {
    let mut config = Config::default().access(Access::Daemon);
    config.runtime_dir = Some(dir.into());
    let stack = until(|| Stack::open_with(config.clone()).ok());
    let listener = stack.listen(ADDRESS.parse::<SocketAddr>().unwrap()).unwrap();
    (stack, listener)
}

fn accept(listener: &Listener, qpn: u32) -> Connection {
    let incoming = wait(listener.next()).unwrap();
    wait(incoming.accept(Offer::new(Qpn::from_low_bits(qpn))).unwrap()).unwrap()
}

#[test]
fn the_peers_of_a_killed_client_get_their_dreq_or_rej_even_if_the_daemon_was_away() {
    for is_away in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let mut daemon = Some(start(dir.path(), &["daemon", "--sim"]));
        let (stack, listener) = listen(dir.path());
        let ping = start(dir.path(), &["ping", ADDRESS, "--count", "2"]);
        let (open, undecided) = (accept(&listener, 10), wait(listener.next()).unwrap());

        daemon.take_if(|_| is_away);
        drop(ping);
        let _daemon = daemon.unwrap_or_else(|| start(dir.path(), &["daemon", "--sim"]));
        assert!(matches!(wait(open.closed()), End::PeerDisconnected(_)));
        let status = || stack.daemon().unwrap().status().unwrap();
        until(|| (status().states["REQ_RCVD"] == 0).then_some(()));
        let late = wait(undecided.accept(Offer::new(Qpn::from_low_bits(11))).unwrap());
        assert!(late.unwrap_err().rejection().is_some());
    }
}

#[test]
fn kills_at_any_moment_lose_no_connection() {
    const COUNT: u32 = 600;
    let dir = tempfile::tempdir().unwrap();
    let mut daemon = start(dir.path(), &["daemon", "--sim"]);
    let (_stack, listener) = listen(dir.path());
    let args = ["ping", ADDRESS, "--count", &COUNT.to_string(), "--window", "16"];
    let mut ping = start(dir.path(), &args);
    let mut accepting = Vec::new();
    let mut restart = |number: u32| {
        if number % 61 == 60 {
            daemon.0.kill().unwrap();
            daemon.0.wait().unwrap();
            daemon = start(dir.path(), &["daemon", "--sim"]);
        }
    };
    for number in 0..COUNT {
        let incoming = wait(listener.next()).unwrap();
        accepting.push(incoming.accept(Offer::new(Qpn::from_low_bits(10 + number))).unwrap());
        restart(number);
    }
    for (number, accepting) in (0..).zip(accepting) {
        assert!(matches!(wait(wait(accepting).unwrap().closed()), End::PeerDisconnected(_)));
        restart(number);
    }
    assert!(until(|| ping.0.try_wait().unwrap()).success());
    assert!(listener.next().wait_timeout(Duration::ZERO).is_err(), "a request came twice");
}

#[test]
fn a_stopped_daemon_fails_new_work_and_costs_no_connection() {
    let dir = tempfile::tempdir().unwrap();
    let daemon = start(dir.path(), &["daemon", "--sim"]);
    let signal = |name: &str| {
        let kill = format!("kill -{name} {}", daemon.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    let (stack, listener) = listen(dir.path());
    let connect = |qpn| {
        stack.connect(ADDRESS.parse::<SocketAddr>().unwrap(), Offer::new(Qpn::from_low_bits(qpn)))
    };
    let reply = connect(10);
    let accepting = wait(listener.next()).unwrap().accept(Offer::new(Qpn::from_low_bits(11)));
    let active = wait(reply).unwrap().establish(&[]).unwrap();
    let passive = wait(accepting.unwrap()).unwrap();

    signal("STOP");
    let error = wait(connect(12)).unwrap_err();
    assert!(matches!(error.kind(), madstack::Cause::DaemonAway { .. }), "{error}");
    signal("CONT");
    drop(active);
    assert!(matches!(wait(passive.closed()), End::PeerDisconnected(_)));
}
