//! The counter files and the metrics file.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::{Host, Process, connect, until};

const PORT: &str = "run/sim0/ports/1";
const REQS: &str = "run/sim0/ports/1/cm_tx_msgs/req";

#[test]
fn the_kernels_files_are_there_for_everyone_when_the_daemon_is_ready() {
    let host = Host::new();
    let _daemon = Process::spawn(&mut host.daemon_command("umask 077", ""));
    host.await_log("ready for clients");
    let mode = |name: &str| fs::metadata(host.path(name)).unwrap().permissions().mode() & 0o777;
    for group in ["cm_tx_msgs", "cm_tx_retries", "cm_rx_msgs", "cm_rx_duplicates"] {
        let group = format!("{PORT}/{group}");
        assert_eq!((mode(&group), fs::read_dir(host.path(&group)).unwrap().count()), (0o755, 11));
        for name in "req mra rej rep rtu dreq drep sidr_req sidr_rep lap apr".split(' ') {
            let file = format!("{group}/{name}");
            assert_eq!((mode(&file), host.read(&file).as_str()), (0o644, "0\n"));
        }
    }
    assert_eq!(["run", "run/sim0", "run/sim0/ports", PORT].map(mode), [0o755; 4]);
    assert_eq!(mode("run/.metrics.prom"), 0o644);
    assert!(host.read("run/.metrics.prom").contains("port=\"1\",message=\"apr\"} 0\n"));
}

#[test]
fn counts_follow_the_traffic_and_outlast_the_daemon() {
    let host = Host::new();
    let daemon = host.start("--metrics-file cm.prom");
    let _open = connect(&host.join());
    until("the count", || host.read(REQS) == "1\n");
    until("the metrics", || host.read("cm.prom").contains("{state=\"ESTABLISHED\"} 2\n"));
    daemon.stop();
    assert_eq!(host.read(&format!("{PORT}/cm_rx_msgs/rtu")), "1\n");
    assert!(!host.path("cm.prom").exists());

    fs::rename(host.path("run/sim0"), host.path("run/former")).unwrap();
    let _successor = host.start("");
    assert_eq!(host.read(REQS), "1\n");
    assert!(!host.path("run/former").exists());
}

#[test]
fn a_folder_that_takes_no_bytes_costs_the_files_and_one_warning() {
    let host = Host::new();
    let mut command = host.daemon_command("trap '' XFSZ; ulimit -f 0", "");
    let mut daemon = Process::spawn(command.stderr(Stdio::piped()));
    let log = daemon.0.stderr.take().unwrap();
    let _open = connect(&host.join());
    assert_eq!(host.json("stats")["journal_current"], false);
    assert_eq!(host.run("doctor").0, Some(1));
    assert!(!host.path(REQS).exists());
    daemon.stop();
    let log = read_to_string(log).unwrap();
    assert!(log.matches("WARN").count() == 1 && log.contains("connections go on"), "{log}");
}

#[test]
fn a_file_that_cannot_be_written_is_removed_and_comes_back() {
    let host = Host::new();
    let _daemon = host.start("");
    let obstacle = host.path(&format!("{PORT}/cm_tx_msgs/.req.new"));
    fs::create_dir(&obstacle).unwrap();
    let _open = connect(&host.join());
    host.await_log("cannot write the counter files");
    assert!(!host.path(REQS).exists());
    fs::remove_dir(obstacle).unwrap();
    until("the count", || host.read(REQS) == "1\n");
    assert_eq!(host.read("log").matches("WARN").count(), 1);
}

#[test]
fn the_metrics_replace_nothing_but_a_plain_file() {
    let host = Host::new();
    std::os::unix::fs::symlink("daemon.toml", host.path("link")).unwrap();
    let (status, _, errors) = host.run("daemon --sim --config daemon.toml --metrics-file link");
    assert!(status == Some(1) && errors.contains("is no plain file"), "{errors}");
    assert!(host.path("link").is_symlink());
}
