//! The kernel's CM and ours, cell by cell of the state and message table.
//!
//! `cm-script` on guest b is the peer of each in turn, and steers the same librdmacm program on
//! both. The differences that are allowed are read from docs/protocol.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use madstack_tests::lab::{Lab, Run};
use madstack_tests::paths;
use serde_json::Value;

const UNDER_TEST: &str = r#"
puppet() {
    meet ready
    meet listening
    "$@" cm-puppet $PEER <>/dev/tcp/$PEER/7000 >&0
}
kernel-cm
puppet

# By default DREQ_RCVD ends after 500 ms, which a slow machine would miss.
mkdir /etc/madstack
printf '[timers]\ndrep_grace = "1m"\n' >/etc/madstack/daemon.toml
daemon-cm
puppet madstack run --
"#;

const PEER: &str = r#"
for cm in linux ours; do
    meet ready
    cm-script 7000 >$cm.json 2>/tmp/$cm.err &
    wait-for-text /tmp/$cm.err listening
    meet listening
    wait $! || { cat /tmp/$cm.err; false; }
done
"#;

const HEADING: &str = "### Cells that differ";
/// The stimulus that sends nothing.
const CONTROL: &str = "nothing";

/// The state, the role of the CM under test, and the stimulus.
type Cell = [String; 3];

#[test]
fn each_cell_is_as_in_linux_or_is_listed_in_the_docs() {
    // Nearly all of its time goes to waiting for the retries of a REQ, once for each CM.
    let lab = Lab::new("comparison").mostly_idle();
    let run = lab.a(UNDER_TEST).b(PEER).run();
    let [linux, ours] = ["linux.json", "ours.json"].map(|file| outcomes(&run, file));
    assert!(linux.keys().eq(ours.keys()));

    let docs = fs::read_to_string(paths::workspace().join("docs/protocol.md")).unwrap();
    let mut listed = listed_differences(&docs, linux.keys());
    let mut faults = String::new();
    for ((cell, linux), ours) in linux.iter().zip(ours.values()) {
        let found = linux.clone().zip(ours.clone()).filter(|(linux, ours)| linux != ours);
        let listed = listed.remove(cell);
        if found != listed {
            faults += &format!("{cell:?}: Linux {linux:?}, we {ours:?}; listed: {listed:?}\n");
        }
    }
    assert!(faults.is_empty(), "docs/protocol.md is wrong about these cells:\n{faults}");

    let claim = summary(&linux, &ours);
    assert!(docs.replace('\n', " ").contains(&claim), "docs/protocol.md should say: {claim}");
}

/// What a CM did in each cell, in the words of the docs. `None` if the cell is out of reach.
fn outcomes(run: &Run, file: &str) -> BTreeMap<Cell, Option<String>> {
    let outcome = |line| {
        let report: Value = serde_json::from_str(line).unwrap();
        assert!(report["error"].is_null(), "{file}: {report}");
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let cell = ["state", "role", "stimulus"].map(|key| text(&report[key]));
        if report["unreachable"].is_string() {
            return (cell, None);
        }
        let mut parts: Vec<_> = report["answers"].as_array().unwrap().iter().map(text).collect();
        // The probe cannot tell an ID that is over from one that never was.
        if report["next"] != cell[0].replace("NO_SUCH_ID", "IDLE") {
            parts.push(format!("to {}", text(&report["next"])));
        }
        assert!(cell[2] != CONTROL || parts.is_empty(), "{file}: the probe is wrong: {report}");
        (cell, Some(if parts.is_empty() { "-".into() } else { parts.join(", ") }))
    };
    run.read(file).lines().map(outcome).collect()
}

/// Reads the table under [`HEADING`]. A row stands for each of its states with each of its
/// stimuli, and a state for both roles unless it names one.
fn listed_differences<'a>(
    docs: &str,
    cells: impl Iterator<Item = &'a Cell> + Clone,
) -> BTreeMap<&'a Cell, (String, String)> {
    let lines = docs.lines().skip_while(|line| *line != HEADING);
    let table = lines.skip_while(|line| !line.starts_with("|---")).skip(1);
    let mut listed = BTreeMap::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let columns: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
        let [states, stimuli, linux, ours, why] = columns[..] else { panic!("a bad row: {row}") };
        assert!(!why.is_empty(), "a row has no reason: {row}");
        for state in states.split(", ") {
            for stimulus in stimuli.split(", ") {
                let mut named = cells.clone().filter(|[name, role, other]| {
                    other == stimulus && (name == state || format!("{name} as {role}") == state)
                });
                let first = named.next().unwrap_or_else(|| panic!("no {stimulus} in {state}"));
                for cell in named.chain([first]) {
                    let earlier = listed.insert(cell, (linux.into(), ours.into()));
                    assert!(earlier.is_none(), "{cell:?} is listed twice");
                }
            }
        }
    }
    listed
}

/// A cell counts once, though it may be tried in both roles and with two reasons for its REJ.
fn summary(
    linux: &BTreeMap<Cell, Option<String>>,
    ours: &BTreeMap<Cell, Option<String>>,
) -> String {
    let count = |is_wanted: &dyn Fn(&Cell) -> bool| {
        let trials: Vec<_> = linux.keys().filter(|it| it[2] != CONTROL && is_wanted(it)).collect();
        let cells = trials.iter().map(|[state, _, stimulus]| (state, stimulus.split(' ').next()));
        (cells.collect::<BTreeSet<_>>().len(), trials.len())
    };
    let (all, _) = count(&|_| true);
    let (reached, trials) = count(&|cell| linux[cell].is_some());
    let (different, _) = count(&|cell| linux[cell] != ours[cell]);
    format!(
        "reaches {reached} of the {all} cells, in {trials} trials, and {different} cells differ"
    )
}
