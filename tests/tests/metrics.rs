//! The daemon's metrics, as Prometheus's own tool reads them.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use madstack_tests::paths::program;
use madstack_tests::promtool;

#[test]
fn promtool_accepts_the_daemons_metrics() {
    let dir = tempfile::tempdir().unwrap();
    let madstack = |args: &[&str]| {
        let mut command = Command::new(program("madstack"));
        command.args(args).env("MADSTACK_RUNTIME_DIR", dir.path()).stderr(Stdio::null());
        command
    };
    let mut daemon = madstack(&["daemon", "--sim", "--config", "/dev/null"]).spawn().unwrap();
    let idle = (0..600).find_map(|_| {
        thread::sleep(Duration::from_millis(50));
        fs::read_to_string(dir.path().join(".metrics.prom")).ok()
    });
    let refused = madstack(&["ping", "--daemon", "192.0.2.1:7000"]).output();
    let used = madstack(&["stats", "--prometheus"]).output();
    daemon.kill().and_then(|()| daemon.wait()).unwrap();

    assert!(!refused.unwrap().status.success());
    let (idle, used) = (idle.unwrap(), String::from_utf8(used.unwrap().stdout).unwrap());
    assert!(idle.contains("\nmadstack_cm_failures_total 0\n"), "{idle}");
    assert!(used.contains("\nmadstack_cm_failures_total 1\n"), "{used}");
    promtool::check(&idle);
    promtool::check(&used);
}
