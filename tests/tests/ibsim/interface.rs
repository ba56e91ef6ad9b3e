//! Snapshots of the JSON keys and the metrics that need an InfiniBand fabric.

#[path = "../../../crates/madstack-cli/tests/program/snapshot.rs"]
mod snapshot;

use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;

use self::snapshot::Keys;
use crate::addresses::lid;
use crate::discover::madstack;

#[test]
fn the_keys_and_metrics_are_as_they_were() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let _opensm = sim.on("host-0-0-0").start_opensm();
    let (host, switch) = (sim.on("host-1-0-0"), lid(sim.on("leaf-3-1")));
    let mut keys = Keys::default();
    let mut add = |command: &str, args: &str| {
        let line = format!("{command} {args} --json");
        let (_, json, complaints) = madstack(host, &Vec::from_iter(line.split_whitespace()));
        keys.add(command, &json.parse().expect(&complaints));
    };
    for what in "nodeinfo nodedesc portinfo switchinfo guids pkeys sl2vl vlarb lft mft".split(' ') {
        add(&format!("query {what}"), &switch);
    }
    for what in "sminfo path node port link mcmember service classportinfo".split(' ') {
        add(&format!("query {what}"), "");
    }
    add("selftest", "");
    add("counters", "");
    let save = |name: &str, args: &[&str]| {
        std::fs::write(sim.dir().join(name), madstack(host, args).1).unwrap();
    };
    save("before.topo", &["discover"]);
    save("before.json", &["counters", "--all", "--json"]);

    sim.console(r#"PerformanceSet "leaf-3-1"[1] PortCounters.SymbolErrorCounter=65535"#);
    let metrics = madstack(host, &["counters", "--all", "--prometheus"]).1;
    snapshot::assert_unchanged("tests/ibsim/snapshots/metrics.txt", &snapshot::metrics(&metrics));
    add("counters --since before.json", "");
    add("trace", &format!("host-0-0-0 {switch}"));
    add("links", "");
    // One node gives no counters, and one does not say who it is.
    sim.console(r#"Error "host-2-0-0"[1] 100 18"#);
    sim.console(r#"Error "host-2-1-0"[1] 100 17"#);
    add("counters", "--errors --timeout 200ms");
    add("discover", "--timeout 200ms");
    add("discover --diff before.topo", "--timeout 200ms");
    snapshot::assert_unchanged("tests/ibsim/snapshots/json.txt", &keys.text());
}
