//! `stats`, `connections` and `doctor`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Host, PROGRAM, Process, address, connect, offer, until};

#[test]
fn stats_and_connections_show_what_a_program_holds() {
    let host = Host::new();
    let _daemon = host.start("");
    let _open = connect(&host.join());

    let stats = host.json("stats");
    assert_eq!([&stats["version"], &stats["clients"], &stats["listeners"]], [1, 1, 1]);
    assert_eq!(stats["ports"][0]["device"], "sim0");
    assert_eq!(
        [&stats["ports"][0]["cm_rx_msgs"]["rep"], &stats["ports"][0]["cm_rx_msgs"]["lap"]],
        [1, 0]
    );
    assert!(host.run("stats").1.contains("connections  2 ESTABLISHED\n"));
    assert!(host.run("stats --prometheus").1.contains("\nmadstack_cm_listeners 1\n"));

    let report = host.json("connections");
    let rows = report["connections"].as_array().unwrap();
    let ours = rows.iter().find(|row| row["local_qpn"] == 0x11).unwrap();
    let keys = ["state", "device", "remote", "remote_qpn", "retries", "pid"];
    let expected = json!(["ESTABLISHED", "sim0", "192.0.2.1:7000", 0x22, 0, std::process::id()]);
    assert_eq!(json!(keys.map(|key| &ours[key])), expected);
    assert!(ours["process"].as_str().unwrap().starts_with("program"));
    let text = host.run("connections").1;
    assert!(text.lines().all(|line| line.split_whitespace().count() == 11), "{text}");
    assert!(text.lines().count() == 4 && text.contains("0x000011  0x000022"), "{text}");
}

#[test]
fn a_port_is_chosen_among_the_daemons() {
    let host = Host::new();
    let _daemon = host.start("");
    let said = |device| host.run(&format!("ping 192.0.2.1:7001 -C {device}")).2;
    assert!(said("sim0").contains("rejected by the peer"), "{}", said("sim0"));
    assert!(said("mlx5_0").contains("choose one of sim0/1"), "{}", said("mlx5_0"));
}

#[test]
fn a_failure_is_on_record_with_its_cause() {
    let host = Host::new();
    let _daemon = host.start("");
    assert!(host.join().connect(address(7001), offer(5)).wait().is_err());
    let failure = &host.json("connections --failed")["connections"][0];
    let keys = ["state", "gave_up", "tries"];
    assert_eq!(json!(keys.map(|key| &failure[key])), json!(["REQ_SENT", "peer", 1]));
    let text = host.run("connections --failed").1;
    assert!(
        text.contains("the peer gave up after 1 try") && text.contains("no listener"),
        "{text}"
    );
}

#[test]
fn the_name_of_a_process_stays_text() {
    let (host, name) = (Host::new(), "a\x1b[2J\n\"b");
    let _daemon = host.start("");
    symlink(PROGRAM, host.path(name)).unwrap();
    let mut listen = Command::new(host.path(name));
    listen.args(["listen", "7000", "--runtime-dir"]).arg(host.path("run")).stderr(Stdio::null());
    let _listener = Process::spawn(&mut listen);
    until("the listener", || host.json("connections")["connections"][0]["process"] == name);
    assert!(host.run("connections").1.contains(r#"a\u{1b}[2J\n"b["#));
}

#[test]
fn a_watch_goes_on_across_a_restart_and_ends_with_its_reader() {
    let host = Host::new();
    let first = host.start("");
    let mut command = host.command("", "stats --watch --json");
    let mut watch = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines().take(60);
    let mut pids = lines.map(|line| line.unwrap().parse::<Value>().unwrap()["pid"].clone());
    assert_eq!(pids.next().unwrap(), first.0.id());
    drop(first);
    let second = host.start("");
    assert!(pids.any(|pid| pid == second.0.id()));
    drop(pids);
    assert!(watch.0.wait().unwrap().success());
}

#[test]
fn with_no_daemon_each_says_how_to_start_one() {
    let host = Host::new();
    for args in ["stats", "stats --watch", "connections --json"] {
        let (status, text, errors) = host.run(args);
        assert_eq!((status, text.as_str()), (Some(1), ""));
        assert!(errors.contains("start one with `madstack daemon`"), "{errors}");
    }
    assert!(!host.path("run").exists());
}

#[test]
fn the_doctor_tells_a_sound_daemon_from_a_stopped_or_a_killed_one() {
    let host = Host::new();
    let daemon = host.start("");
    let (_, text, _) = host.run("doctor");
    assert!(text.contains("sim0/1 is served by the daemon"), "{text}");
    let finding = || {
        let report = host.json("doctor");
        let last = report["findings"].as_array().unwrap().last().unwrap().clone();
        assert!(last["check"] == "daemon" && (last["level"] == "ok" || report["ok"] == false));
        last
    };
    assert_eq!(finding()["level"], "ok");
    daemon.signal("STOP");
    assert!(finding()["message"].as_str().unwrap().contains("does not answer"));
    drop(daemon);
    let killed = finding();
    assert!(killed["message"].as_str().unwrap().contains("was killed"), "{killed}");
    assert!(killed["remedy"].as_str().unwrap().contains("madstack daemon"), "{killed}");
    assert_eq!(host.run("doctor").0, Some(1));
    assert!(host.run("stats").2.contains("was killed"));
}
