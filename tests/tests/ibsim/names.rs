//! Node name maps, and nodes that are given by name.

use std::fmt::Write;
use std::fs;

use mad_topology::Topology;
use madstack_tests::diags::records;
use madstack_tests::ibsim::Ibsim;

use crate::addresses::lid;
use crate::discover::madstack;
use crate::faults::Faulty;

#[test]
fn names_agree_with_ibnetdiscovers() {
    let fabric = Faulty::start();
    let mut map = String::from("# Every other node\n\n");
    for (id, node) in fabric.sound.nodes().step_by(2) {
        writeln!(map, "{} \"rack {} top\"  # a comment", node.guid(), id.index()).unwrap();
    }
    fs::write(fabric.sim.dir().join("map"), map).unwrap();
    let theirs = fabric.host().run("ibnetdiscover", &["--node-name-map", "map"]);
    let ours = madstack(fabric.host(), &["discover", "--node-name-map", "map"]).1;
    assert!(records(&ours) == records(&theirs) && ours.contains("\"rack 2"));
}

#[test]
fn a_name_does_wherever_a_lid_does_and_is_in_every_output() {
    let tree = Topology::fat_tree(4).unwrap();
    let guid = |name| tree[tree.find_described(name).unwrap()].guid();
    let sim = Ibsim::start(&tree);
    let _opensm = sim.on("host-0-0-0").start_opensm();
    let map = format!(
        "{} \"Top Leaf\"\n{} \"gpu7 a\"\n{} \"gpu7 b\"\n",
        guid("leaf-3-1"),
        guid("host-3-1-0"),
        guid("host-3-1-1")
    );
    fs::write(sim.dir().join("map"), map).unwrap();
    let run = |args: &[&str]| {
        madstack(sim.on("host-1-0-0"), &[args, &["--node-name-map", "map"]].concat())
    };

    for args in [
        &["counters", "Top Leaf", "1"][..],
        &["counters", "leaf-3-1", "--json"],
        &["counters", "top", "--prometheus"],
        &["counters", "--all", "--prometheus"],
        &["links", "LEAF-3-1"],
        &["links", "--json"],
        &["trace", "host-0-0-0", "gpu7 b"],
        &["discover", "--json"],
        &["discover", "--dot"],
        &["query", "nodedesc", "top leaf"],
        &["query", "nodeinfo", "leaf-3-1", "--json"],
        &["query", "node", "leaf-3-1"],
    ] {
        let (status, text, complaints) = run(args);
        assert!(status == Some(0) && text.contains("Top Leaf"), "{args:?}: {text}{complaints}");
    }
    let by_lid = run(&["query", "path", &lid(sim.on("leaf-3-1")), &lid(sim.on("host-3-1-0"))]).1;
    assert!(by_lid.contains("dlid") && run(&["query", "path", "top", "gpu7 a"]).1 == by_lid);

    for args in
        [&["counters", "gpu7"][..], &["ping", "--lid", "gpu7:7471"], &["trace", "1", "gpu7"]]
    {
        let (status, _, complaints) = run(args);
        let lists_both =
            complaints.contains("\"gpu7 a\", LID") && complaints.contains("\"gpu7 b\", LID");
        assert!(status == Some(1) && lists_both, "{complaints}");
    }
    let (status, _, complaints) = run(&["links", "gpu"]);
    assert!(status == Some(1) && complaints.contains("no node here has"), "{complaints}");
}
