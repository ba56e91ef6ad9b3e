//! `madstack discover` beside ibnetdiscover.

use std::process::{Output, Stdio};

use mad_topology::Topology;
use madstack_tests::diags::records;
use madstack_tests::ibsim::{Ibsim, Node};
use madstack_tests::paths::program;
use serde_json::Value;

pub(crate) const ODD: &str = include_str!("../../ibsim/odd.topo");

/// The status of a sweep with gaps.
pub(crate) const PARTIAL: Option<i32> = Some(3);

/// Runs madstack to any end, and gives its status, standard output and standard error.
pub(crate) fn madstack(node: Node<'_>, args: &[&str]) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } =
        node.command(program("madstack")).args(args).output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[track_caller]
fn assert_same(node: Node<'_>, window: &str, nodes: usize) {
    let theirs = node.run("ibnetdiscover", &[]);
    let ours = node.run(program("madstack"), &["discover", "-o", window]);
    let origin = |text: &str| text.lines().find(|l| l.starts_with("# Initiated")).map(String::from);
    assert_eq!(origin(&ours), origin(&theirs));
    let (ours, theirs) = (records(&ours), records(&theirs));
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!((ours.len(), theirs.len()), (nodes, nodes));
}

#[test]
fn the_odd_fabric_matches_from_every_kind_of_node_before_and_after_opensm() {
    let sim = Ibsim::start(ODD);
    let compare = || {
        for start in ["host", "dual", "edge", "rates"] {
            assert_same(sim.on(start), "2", 16);
        }
        assert_same(sim.on("host"), "64", 16);
        assert_same(sim.on("pair-b"), "2", 2);
    };
    compare();
    sim.on("pair-b").run_opensm_once();
    drop(sim.on("host").start_opensm_with(&["--lmc", "2"]));
    compare();
}

#[test]
fn a_tree_of_612_nodes_matches_before_and_after_opensm() {
    let sim = Ibsim::start(Topology::fat_tree(12).unwrap());
    assert_same(sim.on("host-0-0-0"), "64", 612);
    sim.on("host-0-0-0").run_opensm_once();
    assert_same(sim.on("host-7-1-2"), "2", 612);
    assert_same(sim.on("core-1-1"), "128", 612);
}

#[test]
fn mute_nodes_are_listed_and_the_rest_is_printed() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    sim.console(r#"Error "host-3-1-0"[1] 100"#);
    sim.console(r#"Error "host-2-0-1"[1] 100"#);
    let host = sim.on("host-0-0-0");

    let (status, text, complaints) = madstack(host, &["discover"]);
    assert_eq!(status, PARTIAL, "{complaints}");
    assert_eq!(records(&text), records(&host.run("ibnetdiscover", &[])));
    assert_eq!(records(&text).len(), 34);
    for neighbor in ["\"leaf-3-1\"", "\"leaf-2-0\""] {
        assert_eq!(complaints.matches(neighbor).count(), 1, "{complaints}");
    }

    let (status, json, _) = madstack(host, &["discover", "--json"]);
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((status, &json["complete"]), (PARTIAL, &false.into()));
    let kinds: Vec<_> = json["problems"].as_array().unwrap().iter().map(|p| &p["kind"]).collect();
    assert_eq!(kinds, ["mute", "mute"]);
}

#[test]
fn a_duplicate_guid_and_a_loop_are_reported() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    // That is the GUID of leaf-0-0.
    sim.console(r#"Guid "leaf-3-1" 0x0200000200000006"#);
    let (status, _, complaints) = madstack(sim.on("host-0-0-0"), &["discover"]);
    assert_eq!(status, PARTIAL, "{complaints}");
    assert!(complaints.contains("it has the GUID 0x0200000200000006 of"), "{complaints}");

    let (status, text, complaints) = madstack(Ibsim::start(ODD).on("looped"), &["discover"]);
    assert_eq!((status, Topology::parse(text).unwrap().links().count()), (Some(0), 1));
    assert!(complaints.contains("loops back to port 2"), "{complaints}");
}

#[test]
fn descriptions_stay_text_in_json_and_for_graphviz() {
    let sim = Ibsim::start(ODD.replace("a\ttab", "a\x1b[2J\x7f\u{9b}\u{202e}b"));
    let print = |flag| sim.on("host").run(program("madstack"), &["discover", flag]);
    let (json, dot) = (print("--json"), print("--dot"));
    assert!(json.trim_end().bytes().all(|byte| matches!(byte, 32..127)));
    assert!(!dot.contains(['\x1b', '\x7f', '\u{9b}', '\u{202e}']));

    let json: Value = serde_json::from_str(&json).unwrap();
    let nodes = json["nodes"].as_array().unwrap();
    for description in ["a\x1b[2J\x7f\u{9b}\u{202e}b", "nœud 节点", "say \"hi\" and \"bye"] {
        assert!(nodes.iter().any(|node| node["description"] == description), "{description}");
    }
    assert!(dot.contains(r#"label="say \"hi\" and \"bye\n0x"#), "{dot}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    for args in [&["discover"][..], &["discover", "--json"], &["discover", "--dot"]] {
        let mut command = sim.on("host-0-0-0").command(program("madstack"));
        let closed = std::io::pipe().unwrap().1;
        let output = command.args(args).stdout(closed).stderr(Stdio::piped()).output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(complaints.lines().all(|line| line.starts_with("ibwarn")), "{complaints}");
        assert!(output.status.success());
    }
}
