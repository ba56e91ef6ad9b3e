//! `madstack demo`.

use crate::harness::madstack;

#[test]
fn the_demo_shows_a_loss_its_repair_and_the_counters() {
    let (status, text, _) = madstack("demo");
    assert_eq!(status, Some(0));
    let rungs = text.lines().filter_map(|line| line.split('|').nth(1));
    let rungs: Vec<String> = rungs.map(|rung| rung.replace(['-', ' '], "")).collect();
    assert_eq!(rungs, ["REQx", "REQ>", "<REP", "RTU>", "RTU>", "DREQ>", "<DREP"]);
    let retries = text.lines().find(|line| line.starts_with("cm_tx_retries")).unwrap();
    assert!(retries.split_whitespace().eq(["cm_tx_retries", "1", "0", "1", "0", "0"]), "{text}");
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
    assert_eq!((status, text.matches(": lost").count()), (Some(1), 24));
    assert!(errors.contains("no answer to the REQ after 24 tries"), "{errors}");
}
