//! The exporter and the alert rules, with Prometheus itself.

use std::fs;
use std::path::Path;

use mad_topology::Topology;
use madstack_tests::ibsim::{Ibsim, Program};
use madstack_tests::paths::program;
use madstack_tests::promtool::{self, Prometheus};
use serde_json::Value;

use crate::discover::madstack;
use crate::faults::{Faulty, places};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/fabric-alerts.yml");

fn address_of(exporter: &mut Program<'_>) -> String {
    exporter.wait_for("/metrics\n");
    exporter.log().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned()
}

#[test]
fn each_rule_fires_for_its_fault_alone() {
    promtool::test_rules(
        concat!(env!("CARGO_MANIFEST_DIR"), "/ibsim/fabric-alerts.test.yml").as_ref(),
    );
}

#[test]
fn prometheus_alerts_on_the_pulled_cables_and_the_narrow_link() {
    let fabric = Faulty::start();
    let start = |rediscover: &str| {
        let args = ["--metrics-address", "127.0.0.1:0", "--interval", "2s", "--only", "errors"];
        let args = [&["counters", "-o", "16", "--rediscover", rediscover][..], &args].concat();
        let mut exporter = fabric.host().start(program("madstack"), &args);
        let address = address_of(&mut exporter);
        (exporter, address)
    };
    let (_exporter, address) = start("1h");
    let page = promtool::get(&address, "/metrics").unwrap();
    promtool::check(&page);
    assert!(page.contains("\nmadstack_sweep_age_seconds ") && !page.contains("xmit_data"));
    let prometheus = Prometheus::start(&address, Path::new(RULES), "3s").unwrap();
    let (_rediscovering, other) = start("1s");

    let named =
        |alerts: &[Value], name: &str| places(alerts.iter().filter(|it| it["alertname"] == name));
    let (narrow, lost) =
        (fabric.places(&fabric.narrow), fabric.places(fabric.pulled.as_flattened()));
    let alerts = prometheus.wait_for("ALERTS", |alerts| !alerts.is_empty());
    assert_eq!((named(&alerts, "InfinibandLinkDegraded"), alerts.len()), (narrow.clone(), 2));
    fabric.pull();
    // Until the subnet manager has routed around the cables, other ports cannot be read. The
    // adapter has an alert of its own only until a discovery no longer finds it.
    let switches = fabric.places(&[fabric.pulled[0][0], fabric.pulled[0][1], fabric.pulled[1][1]]);
    prometheus.wait_for("ALERTS", |alerts| {
        let found = named(alerts, "InfinibandCableLost");
        [&lost, &switches].contains(&&found)
            && named(alerts, "InfinibandLinkDegraded") == narrow
            && alerts.len() == found.len() + 2
    });

    // The switches' ports remember their cables, however often the fabric is discovered.
    let prometheus = Prometheus::start(&other, Path::new(RULES), "3s").unwrap();
    prometheus.wait_for("madstack_port_cable_lost", |ports| places(ports) == switches);
}

#[test]
fn the_exporter_discovers_at_once_after_a_new_link_or_new_lids() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let host = sim.on("host-0-0-0");
    sim.console(r#"Unlink "leaf-3-1"[2]"#);
    host.run_opensm_once();
    let args = ["counters", "--metrics-address", "127.0.0.1:0", "--interval", "1s"];
    let mut exporter = host.start(program("madstack"), &args);
    let prometheus = Prometheus::start(&address_of(&mut exporter), Path::new(RULES), "1s").unwrap();
    let hosts = |ports: &[Value]| {
        let hosts =
            ports.iter().filter(|it| it["description"].as_str().unwrap().starts_with("host"));
        Vec::from_iter(hosts.map(|it| it["lid"].as_str().unwrap().parse::<u16>().unwrap()))
    };
    prometheus.wait_for("madstack_port_info", |ports| hosts(ports).len() == 15);
    sim.console(r#"ReLink "leaf-3-1"[2]"#);
    host.run_opensm_once();
    prometheus.wait_for("madstack_port_info", |ports| hosts(ports).len() == 16);
    drop(host.start_opensm_with(&["--lmc", "2", "--reassign_lids"]));
    prometheus.wait_for("madstack_port_info", |ports| {
        hosts(ports).iter().filter(|&lid| lid % 4 == 0).count() == 16
    });
}

#[test]
fn a_saved_topology_does_not_hide_a_dead_link() {
    let fabric = Faulty::start();
    fs::write(fabric.sim.dir().join("saved"), fabric.host().run("ibnetdiscover", &[])).unwrap();
    fabric.pull();
    let page = madstack(fabric.host(), &["counters", "--topology", "saved", "--prometheus"]).1;
    promtool::check(&page);
    let sample = |name: &str, at: mad_topology::PortRef| {
        let (guid, port) = (fabric.sound[at.node].guid(), at.number);
        let start = format!("madstack_port_{name}{{node_guid=\"{guid}\",port=\"{port}\"");
        page.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or_default()
    };
    let (dead, narrow) = (fabric.pulled[0][0], fabric.narrow[0]);
    assert_eq!(
        ["state", "cable_lost", "width_lanes"].map(|it| sample(it, dead)),
        ["} 1", "} 1", ""]
    );
    assert_eq!(
        ["state", "degraded", "width_lanes"].map(|it| sample(it, narrow)),
        ["} 4", "} 1", "} 1"]
    );
    assert_eq!(sample("lane_speed_bytes_per_second", fabric.slow[0]), "} 1750000000");
    assert!(
        sample("info", dead).contains(",former_peer_port=")
            && !sample("info", dead).contains(",peer_port=")
    );
}
