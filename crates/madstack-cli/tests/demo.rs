//! The commands that need no device.

use std::process::{Command, Output};

fn madstack(args: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_madstack"));
    let Output { status, stdout, stderr } = command.args(args.split(' ')).output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[test]
fn the_demo_shows_a_loss_its_repair_and_the_counters() {
    let (status, text, _) = madstack("demo");
    assert_eq!(status, Some(0));
    let rungs = text.lines().filter_map(|line| line.split('|').nth(1));
    let rungs: Vec<String> = rungs.map(|rung| rung.replace(['-', ' '], "")).collect();
    assert_eq!(rungs, ["REQx", "REQ>", "<REP", "RTU>", "DREQ>", "<DREP"]);
    let retries = text.lines().find(|line| line.starts_with("cm_tx_retries")).unwrap();
    assert!(retries.split_whitespace().eq(["cm_tx_retries", "1", "0", "0", "0", "0"]), "{text}");
}

#[test]
fn a_seed_repeats_its_run_and_another_differs() {
    let run = |seed| madstack(&format!("demo --loss 40% --seed {seed}")).1;
    assert_eq!(run(7), madstack("demo --loss 0.4 --seed 7").1);
    assert!(!run(7).lines().skip(1).eq(run(8).lines().skip(1)));
}

#[test]
fn a_demo_that_loses_everything_fails_and_says_why() {
    let (status, text, errors) = madstack("demo --loss 1");
    assert_eq!((status, text.matches(": lost").count()), (Some(1), 22));
    assert!(errors.contains("no answer to the REQ after 22 tries"), "{errors}");
}

#[test]
fn bad_usage_is_refused_before_any_port_is_opened() {
    for (args, cause) in [
        ("demo --loss 2", "expected 0 to 1"),
        ("demo --loss NaN", "expected 0 to 1"),
        ("ping 192.0.2.1", "expected a port"),
        ("ping 192.0.2.1:1 --window 0", "--window"),
        ("ping 192.0.2.1:1 --count 0", "--count"),
        ("ping 192.0.2.1:1 --timers fast", "expected adaptive or linux"),
        ("listen 1 --timers Linux --daemon", "cannot be used with"),
        ("listen 70000", "expected a port"),
        ("listen 1 --linger soon", "expected a time"),
    ] {
        let (status, _, errors) = madstack(args);
        assert!(status == Some(2) && errors.contains(cause), "{args}: {errors}");
    }
}
