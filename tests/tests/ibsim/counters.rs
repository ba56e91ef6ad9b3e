//! `madstack counters` beside perfquery.

use std::collections::BTreeMap;
use std::fs;

use mad_topology::Topology;
use madstack_tests::diags::{assert_between, perfquery_counters};
use madstack_tests::ibsim::{Ibsim, Node};
use madstack_tests::paths::program;
use madstack_tests::promtool;
use serde_json::{Value, json};

use crate::discover::{ODD, PARTIAL, madstack};

/// Four ports on each of 20 switches, and each port 0, and 16 hosts.
const TREE_PORTS: usize = 20 * 5 + 16;

fn routed_tree() -> Ibsim {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    sim.on("host-0-0-0").run_opensm_once();
    sim
}

fn counters(node: Node<'_>, args: &[&str]) -> (Option<i32>, Value) {
    let (status, json, complaints) = madstack(node, &[&["counters", "--json"], args].concat());
    (status, serde_json::from_str(&json).expect(&complaints))
}

fn ports(report: &Value) -> &[Value] {
    report["ports"].as_array().unwrap()
}

fn find<'a>(report: &'a Value, description: &str, number: u8) -> &'a Value {
    let is_it = |port: &&Value| port["description"] == description && port["port"] == number;
    ports(report).iter().find(is_it).unwrap()
}

/// What perfquery shows without and then with `-x`, by name in lower case.
fn perfquery(node: Node<'_>, args: &[&str]) -> BTreeMap<String, u64> {
    let text = node.run("perfquery", args) + &node.run("perfquery", &[&["-x"], args].concat());
    perfquery_counters(&text)
}

#[test]
fn every_port_of_a_tree_agrees_with_perfquery_and_nothing_is_reset() {
    let sim = routed_tree();
    let names = "SymbolErrorCounter LinkErrorRecoveryCounter LinkDownedCounter PortRcvErrors \
        PortRcvRemotePhysicalErrors PortRcvSwitchRelayErrors PortXmitDiscards \
        PortXmitConstraintErrors PortRcvConstraintErrors LocalLinkIntegrityErrors \
        ExcessiveBufferOverrunErrors VL15Dropped PortXmitWait";
    for (value, name) in (1..).zip(names.split(' ')) {
        sim.console(&format!(r#"PerformanceSet "leaf-3-1"[1] PortCounters.{name}={value}"#));
    }
    let names = "XmitData RcvData XmitPkts RcvPkts UnicastXmitPkts UnicastRcvPkts \
        MultiCastXmitPkts MultiCastRcvPkts";
    for (value, name) in (1u64..).map(|n| n << 40).zip(names.split(' ')) {
        let setting = format!("PortCountersExtended.Port{name}={value}");
        sim.console(&format!(r#"PerformanceSet "host-2-1-0"[1] {setting}"#));
    }

    let host = sim.on("host-1-0-0");
    let (_, layout) = counters(host, &["--all"]);
    let ask_each = || -> Vec<_> {
        let ask =
            |port: &Value| perfquery(host, &[&port["lid"].to_string(), &port["port"].to_string()]);
        ports(&layout).iter().map(ask).collect()
    };
    let (before, (status, report), after) = (ask_each(), counters(host, &["--all"]), ask_each());
    assert_eq!((status, ports(&report).len()), (Some(0), TREE_PORTS));
    for (index, port) in ports(&report).iter().enumerate() {
        assert_between(&before[index], port, &after[index]);
    }
    assert_eq!(find(&report, "leaf-3-1", 1)["counters"]["port_xmit_wait"], 13);
    assert!(find(&report, "host-2-1-0", 1)["counters"]["port_rcv_pkts"].as_u64() > Some(4 << 40));
}

#[test]
fn one_port_is_the_local_one_or_is_named_by_lid_or_guid() {
    let sim = Ibsim::start(ODD);
    let _sm = sim.on("host").start_opensm();
    sim.console(r#"PerformanceSet "edge"[41] PortCounters.PortRcvErrors=41"#);
    sim.console(r#"PerformanceSet "dual"[1] PortCounters.PortRcvErrors=1"#);
    sim.console(r#"PerformanceSet "dual"[2] PortCounters.PortRcvErrors=2"#);
    let dual = sim.on("dual");
    let edge = find(&counters(dual, &["--all"]).1, "edge # not a comment", 41)["lid"].to_string();
    for (args, errors) in [
        (&[][..], 1),
        (&[&edge, "41"], 41),
        (&["-G", "0x0200000300000002", "41"], 41),
        (&["-G", "0x0200000300000022", "2"], 2),
    ] {
        let (before, (status, report)) = (perfquery(dual, args), counters(dual, args));
        assert_eq!((status, ports(&report).len()), (Some(0), 1), "{args:?}");
        assert_between(&before, &ports(&report)[0], &perfquery(dual, args));
        assert_eq!(ports(&report)[0]["counters"]["port_rcv_errors"], errors);
    }
    let by_node_guid = counters(dual, &["-G", "0200000300000020", "2"]).1;
    assert_eq!(ports(&by_node_guid)[0]["counters"]["port_rcv_errors"], 2);
    assert_eq!(ports(&counters(dual, &[&edge]).1).len(), 254);

    let (status, _, complaints) = madstack(dual, &["counters", &edge, "255"]);
    assert_eq!(status, Some(1));
    assert!(complaints.contains("has no port 255"), "{complaints}");
}

#[test]
fn a_sweep_of_errors_names_the_ports_that_ibqueryerrors_names() {
    let sim = routed_tree();
    let host = sim.on("host-1-0-0");
    let (status, report) = counters(host, &["--errors"]);
    assert_eq!((status, &report["clean_ports"]), (Some(0), &json!(TREE_PORTS)));

    let faulty = [("leaf-3-1", 4), ("host-0-0-1", 1)];
    for (name, port) in faulty {
        sim.console(&format!(r#"PerformanceSet "{name}"[{port}] PortCounters.PortRcvErrors=7"#));
    }
    let theirs = host.command("ibqueryerrors").arg("--skip-sl").output().unwrap().stdout;
    let (theirs, ours) = (String::from_utf8(theirs).unwrap(), counters(host, &["--errors"]).1);
    assert!(theirs.contains(" 2 ports have errors") && ports(&ours).len() == 2, "{theirs}{ours}");
    for (name, port) in faulty {
        assert!(theirs.contains(&format!("port {port}: [PortRcvErrors == 7]")), "{theirs}");
        assert_eq!(find(&ours, name, port)["counters"]["port_rcv_errors"], 7);
    }
}

#[test]
fn zeros_saturation_and_odd_descriptions_show_in_every_form() {
    let sim = Ibsim::start(ODD);
    let host = sim.on("host");
    host.run_opensm_once();
    sim.console(r#"PerformanceSet "quotes"[1] PortCounters.SymbolErrorCounter=65535"#);

    let report = counters(host, &["--all"]).1;
    let port = find(&report, "say \"hi\" and \"bye", 1);
    assert_eq!(port["saturated"], json!(["symbol_error_counter"]));
    assert_eq!(port["counters"]["link_downed_counter"], 0);

    let text = host.run(program("madstack"), &["counters", "--all"]);
    assert_eq!(text.matches("65535  (saturated").count(), 1);

    let metrics = host.run(program("madstack"), &["counters", "--all", "--prometheus"]);
    promtool::check(&metrics);
    let labels = format!("node_guid={},port=\"1\"", port["node_guid"]);
    for sample in [
        format!("madstack_port_link_downed_total{{{labels}}} 0"),
        format!("madstack_port_saturated{{{labels},counter=\"symbol_error_counter\"}} 1"),
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample}");
    }
}

#[test]
fn mute_nodes_are_listed_and_the_rest_is_read() {
    let sim = routed_tree();
    let host = sim.on("host-1-0-0");
    fs::write(sim.dir().join("saved"), host.run("ibnetdiscover", &[])).unwrap();
    assert_eq!(counters(host, &["--topology", "saved"]).0, Some(0));
    sim.console(r#"Error "host-3-1-0"[1] 100"#);
    // 18 is PortCounters.
    sim.console(r#"Error "leaf-2-0" 100 18"#);

    let (status, report) = counters(host, &["--topology", "saved"]);
    assert_eq!((status, ports(&report).len()), (PARTIAL, TREE_PORTS));
    let problems = report["problems"].as_array().unwrap();
    let listed: Vec<_> = problems.iter().map(|problem| &problem["place"]["description"]).collect();
    assert_eq!(listed, ["host-3-1-0", "leaf-2-0"]);
    assert_eq!(ports(&report).iter().filter(|port| port["complete"] == false).count(), 1 + 5);

    // Discovery misses the host, and that is a gap in the counters too.
    let (status, _, complaints) = madstack(host, &["counters", "--all"]);
    assert_eq!(status, PARTIAL);
    assert!(complaints.contains("\"leaf-3-1\"") && complaints.contains("\"leaf-2-0\""));

    let lid = find(&report, "host-3-1-0", 1)["lid"].to_string();
    let (status, _, complaints) = madstack(host, &["counters", &lid]);
    assert_eq!(status, Some(1));
    assert!(complaints.contains(&format!("at LID {lid}: no reply")), "{complaints}");
}

#[test]
fn lids_that_are_missing_or_have_moved_are_named() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let host = sim.on("host-0-0-0");
    for args in [&["counters"][..], &["counters", "--all"]] {
        let (status, _, complaints) = madstack(host, args);
        assert!(status == Some(1) && complaints.contains("has no LID"), "{complaints}");
        assert!(complaints.contains("ibsim0/ports/1/counters"), "{complaints}");
    }

    host.run_opensm_once();
    let mut saved = Topology::parse(host.run("ibnetdiscover", &[])).unwrap();
    let [a, b, c] = ["host-1-0-0", "host-2-0-0", "host-3-0-0"]
        .map(|name| saved.find_described(name).unwrap().port(1));
    saved[a].lid = std::mem::take(&mut saved[b].lid);
    let c_guid = saved[c].guid.to_string();
    fs::write(sim.dir().join("saved"), saved.to_string()).unwrap();
    let (status, report) = counters(host, &["--topology", "saved"]);
    let kinds: Vec<_> = report["problems"].as_array().unwrap().iter().map(|p| &p["kind"]).collect();
    assert_eq!(kinds, ["no_lid", "stale_lid"]);
    assert_eq!((status, &find(&report, "host-1-0-0", 1)["counters"]), (PARTIAL, &json!({})));

    // No SA is running, so the GUID is found by discovery.
    assert_eq!(ports(&counters(host, &["-G", &c_guid]).1)[0]["description"], "host-3-0-0");
}

#[test]
fn a_bad_topology_file_gets_its_name_line_and_cause() {
    let sim = routed_tree();
    fs::write(sim.dir().join("bad.topo"), "Switch 8 \"s\"\n[9] \"s\"[1]\n").unwrap();
    for (file, cause) in [
        ("bad.topo", "line 2: there is no port 9"),
        ("missing.topo", "No such file"),
        ("/dev/zero", "at most 128 MiB"),
    ] {
        let (status, _, complaints) =
            madstack(sim.on("host-0-0-0"), &["counters", "--topology", file]);
        assert_eq!(status, Some(1));
        assert!(complaints.contains(file) && complaints.contains(cause), "{complaints}");
    }
}
