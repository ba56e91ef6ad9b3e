//! The bench itself, with only other people's programs on it.

use std::time::Duration;

use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;

fn small_tree() -> Ibsim {
    Ibsim::start(Topology::fat_tree(4).unwrap())
}

fn count_nodes(sim: &Ibsim) -> usize {
    let found = sim.on("host-0-0-0").run("ibnetdiscover", &[]);
    Topology::parse(&found).unwrap().nodes().len()
}

#[test]
fn a_tree_beyond_the_default_sizes_is_loaded() {
    assert_eq!(count_nodes(&Ibsim::start(Topology::fat_tree(16).unwrap())), 1024 + 320);
}

#[test]
fn a_running_opensm_answers_queries_and_sees_a_cable_pulled() {
    let sim = small_tree();
    let mut opensm = sim.on("host-0-0-0").start_opensm();
    let host = sim.on("host-1-0-0");
    assert!(host.run("sminfo", &[]).contains("SMINFO_MASTER"));
    assert!(host.run("saquery", &["-p", "--src-to-dst", "1:2"]).contains("PathRecord"));

    sim.console(r#"Unlink "leaf-3-1"[2]"#);
    opensm.wait_for_nth("SUBNET UP", 2);
    assert_eq!(count_nodes(&sim), 35);
}

#[test]
fn one_sweep_leaves_routes_on_which_a_marked_program_is_reached() {
    let sim = small_tree();
    sim.on("host-0-0-0").run_opensm_once();
    sim.console(r#"PerformanceSet "host-3-1-0"[1] PortCounters.SymbolErrorCounter=77"#);
    let far = sim.on("host-3-1-0").timeout(Duration::from_secs(30));
    let address = far.run("ibaddr", &["-L"]);
    let lid = address.split_whitespace().last().unwrap();
    assert!(sim.on("host-1-0-0").run("perfquery", &[lid, "1"]).contains("..77\n"));

    // A node takes one marked program, so the second shows that the first was cleared away.
    for _ in 0..2 {
        let mut server = far.marked_as_sm().start("stdbuf", &["-oL", "ibping", "-S", "-d"]);
        server.wait_for("starting to serve");
        let pings = sim.on("host-1-0-0").run("ibping", &["-f", "-c", "3", lid]);
        assert!(pings.contains("3 received"), "{pings}\n{server}");
    }
}

#[test]
fn a_program_that_is_out_of_time_ends_and_gives_up_its_place() {
    let sim = small_tree();
    let host = sim.on("host-0-0-0").timeout(Duration::from_millis(100));
    // ibsim has places for 10.
    for _ in 0..11 {
        assert_eq!(host.start("ibping", &["-S"]).wait().code(), Some(124));
    }
    assert_eq!(count_nodes(&sim), 36);
}

#[test]
#[should_panic(expected = "ibsim refused")]
fn a_refused_command_fails_the_test() {
    small_tree().console(r#"Unlink "leaf-9-9"[1]"#);
}

#[test]
#[should_panic(expected = "ibsim did not start")]
fn a_topology_that_ibsim_refuses_fails_the_test() {
    Ibsim::start("Switch 8 \"leaf\"\n[1] \"nowhere\"[1]\n");
}
