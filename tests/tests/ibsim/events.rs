//! Traps, Reports, joins and services, with OpenSM and infiniband-diags on the other side.

use std::fs;
use std::time::{Duration, Instant};

use mad_topology::Topology;
use madstack_tests::ibsim::{Ibsim, Node, Program};
use madstack_tests::paths::program;

use crate::addresses::{gid, lid};

const PATIENCE: Duration = Duration::from_secs(30);

fn small_tree() -> Ibsim {
    Ibsim::start(Topology::fat_tree(4).unwrap())
}

fn start_peer<'a>(node: Node<'a>, args: &[&str]) -> Program<'a> {
    let mut peer = node.timeout(PATIENCE).start(program("ib-peer"), args);
    peer.wait_for("ready");
    peer
}

fn stop(sim: &Ibsim, peer: &mut Program<'_>) {
    fs::write(sim.dir().join("stop"), "").unwrap();
    assert!(peer.wait().success(), "{peer}");
}

/// Asks as a trusted client, by OpenSM's default key.
fn saquery(sim: &Ibsim, args: &[&str]) -> String {
    sim.on("host-2-0-0").run("saquery", &[&["--smkey", "1"], args].concat())
}

#[test]
fn a_program_in_the_place_of_opensm_answers_sminfo_and_gets_a_trap() {
    let sim = small_tree();
    let manager = sim.on("host-0-0-0");
    manager.run_opensm_once();
    let switch = lid(sim.on("leaf-3-1"));
    let mut peer = start_peer(manager, &["traps"]);
    for args in [&[][..], &["-D", "0,1,1"]] {
        let info = sim.on("host-0-0-1").timeout(PATIENCE).run("sminfo", args);
        assert!(info.contains("activity count 77 priority 0 state 2 SMINFO_STANDBY"), "{info}");
    }
    sim.console(r#"Unlink "leaf-3-1"[2]"#);
    peer.wait_for(&format!("trap 128 about {switch}."));
    stop(&sim, &mut peer);
}

#[test]
fn each_subscription_gets_a_report_once_and_ends_with_its_handle() {
    let sim = small_tree();
    let _opensm = sim.on("host-0-0-0").start_opensm();
    let (subscriber, victim) = (gid(sim.on("host-1-0-0")), gid(sim.on("host-3-1-1")));
    let mut peer = start_peer(sim.on("host-1-0-0"), &["reports"]);
    assert!(saquery(&sim, &["IIR"]).contains(&subscriber));

    sim.console(r#"Unlink "leaf-3-1"[2]"#);
    peer.wait_for(&format!("gone: 65 about {victim}."));
    sim.console(r#"ReLink "leaf-3-1"[2]"#);
    peer.wait_for(&format!("all: 64 about {victim}."));
    stop(&sim, &mut peer);
    let count = |line| peer.log().matches(line).count();
    assert_eq!([count("all: 65"), count("gone: ")], [1, 1], "{peer}");
    assert_eq!(saquery(&sim, &["IIR"]), "");
}

#[test]
fn saquery_sees_joins_and_a_service_come_outlast_opensm_and_go() {
    let sim = small_tree();
    let mut opensm = sim.on("host-0-0-0").start_opensm();
    let (own, ipoib) = ("ff12:1234::7", "ff12:401b:ffff::ffff:ffff");
    let member = gid(sim.on("host-1-0-0"));
    let is_member = |group| saquery(&sim, &["MCMR", "--mgid", group]).contains(&member);
    let has_service = || saquery(&sim, &["SR"]).contains("ib-peer");

    let mut peer = start_peer(sim.on("host-1-0-0"), &["hold", own, ipoib]);
    assert!(is_member(own) && is_member(ipoib) && has_service());
    let mlid = peer.log().split_whitespace().nth(3).unwrap().to_owned();
    assert!(saquery(&sim, &["MCMR", "--mgid", own]).contains(&format!("..{mlid}\n")), "{peer}");

    opensm.stop();
    let (_opensm, restarted) = (sim.on("host-0-0-0").start_opensm(), Instant::now());
    while !(is_member(own) && is_member(ipoib) && has_service()) {
        assert!(restarted.elapsed() < PATIENCE, "the new OpenSM was not told\n{peer}");
    }

    stop(&sim, &mut peer);
    assert_eq!([is_member(own), is_member(ipoib), has_service()], [false; 3]);
}

#[test]
fn opensm_makes_up_a_group_and_deletes_it_when_we_leave() {
    let sim = small_tree();
    let _opensm = sim.on("host-0-0-0").start_opensm();
    let mut peer = start_peer(sim.on("host-1-0-0"), &["hold", "::"]);
    let group = peer.log().split_whitespace().nth(1).unwrap().to_owned();
    assert!(saquery(&sim, &["MCMR", "--mgid", &group]).contains(&gid(sim.on("host-1-0-0"))));
    stop(&sim, &mut peer);
    assert_eq!(saquery(&sim, &["MCMR", "--mgid", &group]), "");
}
