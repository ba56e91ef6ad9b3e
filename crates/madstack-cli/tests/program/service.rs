//! The daemon as a service: what it tells systemd, and its log.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixStream};

use crate::harness::{Host, PATIENCE, Process, address, connect, offer};

#[test]
fn systemd_hears_of_readiness_life_and_the_end() {
    let host = Host::new();
    let systemd = UnixDatagram::bind(host.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hears = |wanted: &str| {
        (0..1000).any(|_| {
            let mut message = [0; 64];
            let length = systemd.recv(&mut message).unwrap();
            message[..length].trim_ascii() == wanted.as_bytes()
        })
    };
    let prelude = "export NOTIFY_SOCKET=$PWD/notify WATCHDOG_USEC=300000 WATCHDOG_PID=$$";
    let daemon = Process::spawn(&mut host.daemon_command(prelude, ""));
    assert!(hears("READY=1"));
    assert_eq!(host.read("run/sim0/ports/1/cm_rx_msgs/apr"), "0\n");
    assert!(hears("WATCHDOG=1") && hears("WATCHDOG=1"));
    daemon.signal("TERM");
    assert!(hears("STOPPING=1"));
}

#[test]
fn the_log_has_the_daemons_life_and_no_storm() {
    let host = Host::new();
    let first = host.start("");
    let stack = host.join();
    let _open = connect(&stack);
    drop(first);
    let daemon = host.start("");
    assert!(stack.connect(address(7001), offer(5)).wait().is_err());
    (0..25).for_each(|_| host.send_bad_frame());
    daemon.stop();
    let log = host.read("log");
    for part in ["starting madstack", "serving sim0/1", "took over", "held back 15", "stopped"] {
        assert!(log.contains(part), "{part}: {log}");
    }
    assert_eq!(log.matches("WARN").count(), 11, "{log}");
    assert!(log.lines().all(|line| line.starts_with("20")) && !log.contains("failed"), "{log}");
}

#[test]
fn journald_gets_priorities_and_no_times() {
    let host = Host::new();
    let mut command = host.daemon_command("", "-v");
    let log = host.path("log").metadata().unwrap();
    command.env("JOURNAL_STREAM", format!("{}:{}", log.dev(), log.ino()));
    let _daemon = Process::spawn(&mut command);
    assert!(host.join().connect(address(7001), offer(5)).wait().is_err());
    host.await_log("\n<7>a connection failed");
    assert!(host.read("log").starts_with("<6>starting madstack"));
}

#[test]
fn a_log_that_is_full_or_closed_holds_nothing_up() {
    let (mut full, _unread) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let (_, closed) = io::pipe().unwrap();
    for log in [std::os::fd::OwnedFd::from(full), closed.into()] {
        let host = Host::new();
        let daemon = Process::spawn(host.daemon_command("", "-vv").stderr(log));
        let _open = connect(&host.join());
        host.send_bad_frame();
        assert_eq!(host.json("stats")["states"]["ESTABLISHED"], 2);
        daemon.stop();
    }
}
