//! Every order of events between two ends, up to a bound. docs/testing.md has the method.

use std::collections::BTreeSet;

use mad_cm::TimerProfile::{self, Adaptive, Linux};
use mad_cm_check::invariants::Invariant;
use mad_cm_check::search::{Bound, explore};
use mad_cm_check::{Failure, Flaw, Setup};

const ONE: Bound = Bound {
    connections: [1, 0],
    lookups: 0,
    paths: 0,
    arrivals: 1,
    echoes: 1,
    mishaps: 0,
    retries: 1,
    has_deadlines: false,
    steps: 0,
};

/// More steps than it takes to reach every state.
const ALL: usize = 40;

/// A bound, and its steps in the small and the large search, with Linux's and adaptive timers.
struct Case(&'static str, Bound, [usize; 2], [usize; 2]);

const LOOKUP: Bound = Bound { connections: [0, 0], lookups: 1, has_deadlines: true, ..ONE };
const TWICE: Bound = Bound { arrivals: 2, ..ONE };

const CASES: [Case; 8] = [
    Case("one connection", ONE, [ALL, 11], [ALL, 24]),
    Case("deadlines", Bound { has_deadlines: true, echoes: 2, ..TWICE }, [8, 7], [18, 15]),
    Case("one mishap", Bound { mishaps: 1, ..TWICE }, [8, 7], [17, 14]),
    Case("two mishaps", Bound { mishaps: 2, ..TWICE }, [6, 6], [13, 12]),
    Case("two connections", Bound { connections: [2, 0], mishaps: 1, ..TWICE }, [6, 5], [11, 10]),
    Case("both ask", Bound { connections: [1, 1], ..ONE }, [6, 5], [12, 11]),
    Case("an alternate path", Bound { paths: 1, ..ONE }, [11, 9], [24, 18]),
    Case("a lookup", Bound { arrivals: 2, mishaps: 1, ..LOOKUP }, [ALL, ALL], [ALL, ALL]),
];

/// Searches each case, and returns the endings that came about.
fn search(timers: TimerProfile, is_large: bool) -> BTreeSet<String> {
    let (mut setup, mut endings, mut states) = (Setup::default(), BTreeSet::new(), 0);
    setup.config.timers = timers;
    for Case(name, bound, small, large) in CASES {
        let steps = if is_large { large } else { small }[usize::from(timers == Adaptive)];
        let report = explore(setup.clone(), &Bound { steps, ..bound })
            .unwrap_or_else(|failure| panic!("{timers:?}, {name}: {failure}"));
        println!("{timers:?}, {name}: {report}");
        assert!(report.is_closed || steps < ALL, "{name} has more states than it had");
        states += report.states;
        endings.extend(report.endings);
    }
    println!("{timers:?}: {states} states in all, and {endings:?}");
    endings
}

#[track_caller]
fn assert_reached(endings: BTreeSet<String>, expected: &str) {
    let endings: String = endings.into_iter().collect();
    expected.split(", ").for_each(|end| assert!(endings.contains(end), "no {end} in {endings}"));
}

/// The search must reach what it is meant to check.
const ENDINGS: &str = "(Disconnected, PeerDisconnected, Local, Stale, Undecided, PortGone, Found, \
    Rejected 4, Rejected 28, LookupRefused, PathLoaded, TimedOut REQ, TimedOut SIDR_REQ";

#[test]
fn the_invariants_hold_in_every_order_with_linuxs_timers() {
    assert_reached(search(Linux, false), ENDINGS);
}

#[test]
fn the_invariants_hold_in_every_order_with_adaptive_timers() {
    assert_reached(search(Adaptive, false), ENDINGS);
}

#[test]
#[ignore = "takes minutes in a release build"]
fn the_invariants_hold_up_to_the_large_bound() {
    for timers in [Linux, Adaptive] {
        let rarer = "Rejected 10, TimedOut REP, TimedOut DREQ, TimedOut LAP, PathRefused";
        assert_reached(search(timers, true), &format!("{ENDINGS}, {rarer}"));
    }
}

/// The failure of a search in which something is wrong on purpose.
fn failure(change: impl FnOnce(&mut Setup)) -> Failure {
    let mut setup = Setup::default();
    setup.config.timers = Linux;
    change(&mut setup);
    explore(setup, &Bound { arrivals: 2, steps: 12, ..ONE }).expect_err("the fault was missed")
}

#[test]
fn a_cm_with_no_memory_fails_with_the_shortest_trace() {
    let failure = failure(|setup| setup.config.max_remembered = 0);
    assert_eq!(failure.violation.invariant, Invariant::AtMostOnce);
    let steps = ["A connects", "B gets REQ", "B calls Reject", "B gets REQ"];
    assert_eq!(failure.trace.len(), steps.len(), "{failure}");
    assert!(
        failure.trace.iter().zip(steps).all(|(line, step)| line.starts_with(step)),
        "{failure}"
    );
}

#[test]
fn each_other_check_can_fail_too() {
    for (flaw, broken) in [
        (Flaw::ClosesTwice, Invariant::OneFinalEvent),
        (Flaw::NeverReleases, Invariant::OneFinalEvent),
        (Flaw::ChangesQpn, Invariant::Agreement),
        (Flaw::ChangesPsn, Invariant::Agreement),
        (Flaw::ChangesDepth, Invariant::Agreement),
        (Flaw::WaitsForDrep, Invariant::NoIdleWait),
        (Flaw::NeverForgets, Invariant::Drains),
    ] {
        let failure = failure(|setup| setup.flaw = Some(flaw));
        assert_eq!(failure.violation.invariant, broken, "{flaw:?}: {failure}");
    }
}
