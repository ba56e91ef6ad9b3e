//! Many connections among many whole stacks, with faults and mishaps. Each seed is one fabric.
//!
//! `CONNECTIONS=1000000` goes on until that many were established, and `SEED=1234` replays one
//! fabric, and tells what its users saw.

mod cluster;
#[path = "../random_runs/mod.rs"]
mod random_runs;
mod users;

use std::collections::BTreeMap;
use std::panic;

use cluster::Cluster;
use random_runs::setting;

/// How often each outcome came about.
type Tally = BTreeMap<&'static str, u64>;

const ESTABLISHED: &str = "established at both ends";
const USUAL: u64 = 10_000;

fn run(seed: u64, tells_story: bool) -> Tally {
    let cause = match panic::catch_unwind(|| Cluster::run(seed, tells_story)) {
        Ok(Ok(tally)) => return tally,
        Ok(Err(violation)) => violation.to_string(),
        Err(_) => "see the panic above".into(),
    };
    panic!(
        "seed {seed} failed: {cause}\nReplay it with\n  \
         SEED={seed} cargo test -p madstack --test long_simulation invariants -- --nocapture"
    );
}

#[test]
fn the_invariants_hold_among_many_hosts() {
    if let Some(seed) = setting("SEED") {
        return println!("{:#?}", run(seed, true));
    }
    let (wanted, mut total) = (setting("CONNECTIONS").unwrap_or(USUAL), Tally::new());
    for seed in 0.. {
        let tally = run(seed, false);
        assert!(tally.contains_key(ESTABLISHED), "seed {seed} made no connection");
        tally.into_iter().for_each(|(outcome, count)| *total.entry(outcome).or_default() += count);
        if total[ESTABLISHED] >= wanted {
            println!("{} fabrics: {total:#?}", seed + 1);
            break;
        }
    }
    // The runs prove little unless they reach the rare ends too.
    for rare in ["stale", "undecided", "port gone", "deadline", "out of retries"] {
        assert!(wanted < USUAL || total.contains_key(rare), "no connection has ended as {rare}");
    }
}

#[test]
fn a_seed_repeats() {
    assert_eq!(run(1, false), run(1, false));
}
