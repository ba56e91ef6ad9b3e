//! Random scripts of calls, faults, forgeries and steps of the clock, among three hosts.
//!
//! `MAD_CM_SEEDS=0..100000` runs other seeds than the usual ones.

use std::collections::BTreeSet;

use mad_cm_check::script;

const STEPS: usize = 200;

#[test]
fn the_invariants_hold_in_random_runs() {
    let chosen = std::env::var("MAD_CM_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("MAD_CM_SEEDS must be like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut established, mut endings) = (0, BTreeSet::new());
    for seed in chosen.clone().unwrap_or(0..500) {
        let coverage = script::play(&script::random(seed, STEPS)).unwrap_or_else(|failure| {
            panic!("{failure}To repeat: MAD_CM_SEEDS={seed}..{}", seed + 1)
        });
        established += coverage.established;
        endings.extend(coverage.endings);
    }
    println!("{established} ends were established, and these came about: {endings:?}");
    if chosen.is_none() {
        // The runs must reach what they are meant to check.
        assert!(established > 2000);
        let endings = endings.into_iter().collect::<String>();
        let expected = "(Disconnected, PeerDisconnected, Local, Stale, Undecided, PortGone, Found, \
            Rejected 3), Rejected 4), Rejected 8), Rejected 10), Rejected 28), LookupRefused, \
            TimedOut REQ, TimedOut REP, TimedOut DREQ, TimedOut SIDR_REQ, TimedOut LAP, PathRefused";
        expected.split(", ").for_each(|end| assert!(endings.contains(end), "no {end}"));
    }
}
