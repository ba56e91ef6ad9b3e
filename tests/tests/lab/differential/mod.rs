//! One librdmacm program meets the same faults from kernel to kernel, and then with us at each end.
//! We must never end worse, later by more than a margin, or half open where Linux does not.

mod cases;
mod faults;
mod outcome;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use madstack_tests::lab::Lab;

use self::cases::Case;
use self::faults::Faults;
use self::outcome::Outcome;

/// Whether the requester's CM is ours, and whether the listener's is. The first is the reference.
const ROUNDS: [[bool; 2]; 4] = [[false, false], [true, false], [true, true], [false, true]];

/// Each round has two ports of its own: that of the earlier loss, and then that under test.
const fn first_port(round: usize) -> u16 {
    7008 + 2 * round as u16
}

/// Guest a has the requesters, and guest b the listeners.
fn script(cases: &[Case], end: usize) -> String {
    let mut script = String::from(
        "load-module 8021q; echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6\nip -batch - <<END\n",
    );
    for vlan in 1..=cases.len() {
        writeln!(script, "link add link eth0 name v{vlan} up type vlan id {vlan}").unwrap();
        writeln!(script, "address add 10.0.{vlan}.{}/24 dev v{vlan}", end + 1).unwrap();
    }
    let lines: String = (1..).zip(cases).map(|(vlan, case)| case.line(vlan)).collect();
    write!(script, "END\ncat >/tmp/cases <<END\n{lines}END\n").unwrap();
    for (round, ours) in ROUNDS.iter().enumerate() {
        let (cm, run) =
            if ours[end] { ("daemon-cm", "madstack run --") } else { ("kernel-cm", "") };
        let start = |role| {
            let port = first_port(round);
            format!("{run} cm-trial {role} {port} </tmp/cases >>/tmp/{round} 2>/tmp/said &")
        };
        let trial = [
            format!("meet ready; {} until_said finished; meet over", start("connect")),
            format!("{} until_said listening; meet ready; meet over", start("listen")),
        ];
        // A new daemon knows nothing of the earlier rounds' losses.
        writeln!(script, "{cm}; : >/tmp/said; {}", trial[end]).unwrap();
        writeln!(script, "cp /tmp/{round} {round}.{end}; meet copied; kill -- -$!; sleep 2")
            .unwrap();
        script += "meet killed; daemon-cm stop; rm -rf /run/madstack\n";
    }
    let until_said = "until_said() { until [[ $(</tmp/said) == *$1* ]]; do kill -0 $!; \
                      read -rt 0.25 _ <>/dev/silence || :; done; }";
    format!("{until_said}\n{script}")
}

fn compare(name: &str, cases: &[Case]) {
    let faults = Arc::new(Faults::new(cases));
    let relayed = Arc::clone(&faults);
    let lab = Lab::new(name).a(script(cases, 0)).b(script(cases, 1));
    let run =
        lab.filter(move |frame| relayed.passes(frame)).timeout(Duration::from_secs(1800)).run();
    let logs: Vec<_> = (0..ROUNDS.len())
        .map(|round| [0, 1].map(|end| run.read(&format!("{round}.{end}"))))
        .collect();

    let mut problems = String::new();
    println!("Seconds until the last event: kernel to kernel, us to it, us to us, it to us");
    for (vlan, case) in (1..).zip(cases) {
        let outcomes: Vec<_> = logs.iter().map(|logs| Outcome::read(logs, vlan)).collect();
        let linux = &outcomes[0];
        outcomes.iter().for_each(|outcome| print!("{:6.1}", outcome.duration()));
        println!("  {case}");
        if !linux.is_complete(case) || !faults.have_all_struck(vlan, first_port(0)) {
            writeln!(problems, "{case}: the reference is of no use\n  {linux}").unwrap();
        }
        for (ours, outcome) in ROUNDS.iter().zip(&outcomes).skip(1) {
            if let Some(fault) = outcome.worse_than(linux, case) {
                writeln!(
                    problems,
                    "{case}, {ours:?}: {fault}\n  ours: {outcome}\n  Linux: {linux}"
                )
                .unwrap();
            }
        }
    }
    assert!(problems.is_empty(), "{problems}{run}");
}

#[test]
fn no_quick_case_is_worse_than_with_linux() {
    compare("differential-quick", &cases::quick());
}

#[test]
#[ignore = "takes 8 minutes"]
fn no_case_at_all_is_worse_than_with_linux() {
    compare("differential", &cases::all());
}
