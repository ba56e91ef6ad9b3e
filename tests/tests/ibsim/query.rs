//! `madstack query` against smpquery, saquery, sminfo and ibroute.

use std::time::Duration;

use mad_topology::Topology;
use mad_wire::Text;
use madstack_tests::diags::{assert_agree, number, our_fields};
use madstack_tests::ibsim::{Ibsim, Node};
use madstack_tests::paths::program;
use serde_json::{Value, json};

use crate::addresses::{gid, lid};

/// From `host-1-0-0` to `leaf-3-1`, and on to `host-3-1-0`.
const SWITCH: &str = "0,1,3,3,4,2";
const HOST: &str = "0,1,3,3,4,2,1";

fn small_tree() -> Ibsim {
    Ibsim::start(Topology::fat_tree(4).unwrap())
}

/// The exit status, the output and the complaints of `madstack query`.
fn attempt(node: Node<'_>, args: &str) -> (i32, String, String) {
    let mut command = node.command(program("madstack"));
    let output = command.arg("query").args(args.split_whitespace()).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code().unwrap(), out, errors)
}

#[track_caller]
fn ours(node: Node<'_>, args: &str) -> Vec<Value> {
    let (status, out, errors) = attempt(node, &format!("--json {args}"));
    assert_eq!(status, 0, "{args}: {errors}");
    let answer: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(answer["complete"], true);
    answer["records"].as_array().unwrap().clone()
}

#[track_caller]
fn theirs(node: Node<'_>, line: &str) -> String {
    let words: Vec<&str> = line.split_whitespace().collect();
    node.run(words[0], &words[1..])
}

#[track_caller]
fn assert_same_attribute(host: Node<'_>, args: &str) {
    assert_agree(&our_fields(&ours(host, args)[0]), &theirs(host, &format!("smpquery {args}")));
}

/// The numbers between the bars in the lines that begin with `label`.
fn cells(text: &str, label: &str) -> Vec<u64> {
    let lines = text.lines().filter(|line| line.starts_with(label));
    lines.flat_map(|line| line.split('|').filter_map(|cell| number(cell.trim()))).collect()
}

fn column(records: &[Value], name: &str) -> Vec<u64> {
    let values = records.iter().map(|record| &record[name]);
    let values = values.flat_map(|value| value.as_array().cloned().unwrap_or(vec![value.clone()]));
    values.map(|value| value.as_u64().unwrap()).collect()
}

#[test]
fn attributes_agree_with_smpquery_before_and_after_opensm() {
    let sim = small_tree();
    let host = sim.on("host-1-0-0");
    for route in ["0", SWITCH, HOST] {
        assert_same_attribute(host, &format!("-D nodeinfo {route}"));
        assert_same_attribute(host, &format!("-D portinfo {route} 1"));
    }
    assert_eq!(ours(host, "portinfo"), ours(host, "-D PI 0 1"));
    assert!(attempt(host, "nodeinfo 1").2.contains("has no subnet manager"));

    let _opensm = sim.on("host-0-0-0").start_opensm();
    let (switch, far) = (lid(sim.on("leaf-3-1")), lid(sim.on("host-3-1-0")));
    let node = &ours(host, &format!("nodeinfo {far}"))[0];
    let [port_guid, node_guid] = ["port_guid", "node_guid"].map(|key| node[key].as_str().unwrap());
    for args in [
        format!("nodeinfo {far}"),
        format!("nodedesc {switch}"),
        format!("switchinfo {switch}"),
        format!("portinfo {switch} 0"),
        format!("portinfo {switch} 3"),
        format!("-G portinfo {port_guid} 1"),
    ] {
        assert_same_attribute(host, &args);
    }
    for args in
        [format!("-G nodeinfo {node_guid}"), format!("nodeinfo {}", gid(sim.on("host-3-1-0")))]
    {
        assert_eq!(ours(host, &args)[0], *node);
    }

    let (line, info) = (theirs(host, "sminfo"), &ours(host, "sminfo")[0]);
    let words = line.split([' ', ',']).filter_map(number).collect::<Vec<_>>();
    let [_lid, guid, activity, priority, state] = words[..] else { panic!("{line}") };
    assert_eq!(number(info["guid"].as_str().unwrap()), Some(guid));
    assert_eq!([&info["priority"], &info["state"]], [priority, state]);
    assert!(info["activity_count"].as_u64().unwrap() >= activity);
}

#[test]
fn tables_agree_with_smpquery_and_ibroute() {
    let sim = small_tree();
    let partitions = "Default=0x7fff,ipoib: ALL=full; Blue=0x0005: ALL=limited;";
    std::fs::write(sim.dir().join("partitions.conf"), partitions).unwrap();
    let _opensm = sim.on("host-0-0-0").start_opensm_with(&["--lmc", "2"]);
    let host = sim.on("host-1-0-0");
    for (route, port) in [(SWITCH, "0"), (SWITCH, "1"), (HOST, "")] {
        let both = |what| {
            let args = format!("-D {what} {route} {port}");
            (ours(host, &args), theirs(host, &format!("smpquery {args}")))
        };
        let (keys, text) = both("pkeys");
        let listed = text.split_whitespace().filter(|word| word.starts_with("0x"));
        let listed: Vec<_> = listed.filter_map(number).filter(|&key| key != 0).collect();
        assert!(listed.len() == 2 && column(&keys, "pkey") == listed, "{keys:?}\n{text}");
        let (maps, text) = both("sl2vl");
        assert_eq!(column(&maps, "lanes"), cells(&text, "ports:"));
        let (turns, text) = both("vlarb");
        assert_eq!(column(&turns, "vl"), cells(&text, "VL "));
        assert_eq!(column(&turns, "weight"), cells(&text, "WEIGHT"));
    }
    let guid = &ours(host, &format!("-D nodeinfo {HOST}"))[0]["port_guid"];
    assert_eq!(ours(host, &format!("-D guids {HOST}")), [json!({"index": 0, "guid": guid})]);

    let listed = theirs(host, &format!("ibroute -n -D {SWITCH}"));
    let routes = listed.lines().filter(|line| line.starts_with("0x")).map(|line| {
        let words: Vec<_> = line.split_whitespace().map(number).collect();
        json!({"lid": words[0], "port": words[1]})
    });
    let routes: Vec<_> = routes.collect();
    assert_eq!(routes.len(), 16 * 4 + 20);
    assert_eq!(ours(host, &format!("-D lft {SWITCH}")), routes);

    // Two members on one switch. OpenSM programs it a moment after it has answered them.
    let _members = ["host-3-1-0", "host-3-1-1"].map(|name| {
        let mut member = sim.on(name).start(program("ib-peer"), &["hold", "ff12:1234::7"]);
        member.wait_for("ready");
        member
    });
    let show = || theirs(host, &format!("ibroute -M -D {SWITCH}"));
    assert!((0..500).any(|_| show().contains("0xc001        x x")), "{}", show());
    assert_eq!(ours(host, &format!("-D mft {SWITCH}")), [json!({"mlid": 0xc001, "ports": [1, 2]})]);
}

/// A record with some runs of fields packed into one, as saquery prints them. A field is given
/// with its shift.
fn packed(record: &Value, fields: &str) -> Value {
    let pack = |run: &str| match run.contains('<') {
        false => record[run].clone(),
        true => json!(run.split('|').fold(0, |all, part| {
            let (name, shift) = part.split_once('<').unwrap_or((part, "0"));
            let value = record[name].as_u64().or(record[name].as_bool().map(u64::from));
            all | value.expect(name) << number(shift).unwrap()
        })),
    };
    Value::Object(fields.split_whitespace().map(|run| (run.into(), pack(run))).collect())
}

#[test]
fn records_agree_with_saquery() {
    let sim = small_tree();
    let _opensm = sim.on("host-0-0-0").start_opensm();
    let host = sim.on("host-1-0-0");
    let [near, far, switch] =
        ["host-1-0-0", "host-3-1-0", "leaf-3-1"].map(|name| lid(sim.on(name)));
    let compare = |args: String, saquery: String, fields: Option<&str>| {
        let [record] = &ours(host, &args)[..] else { panic!("{args}: not one record") };
        let record = fields.map_or(record.clone(), |fields| packed(record, fields));
        assert_agree(&our_fields(&record), &theirs(host, &format!("saquery {saquery}")));
    };
    compare(format!("node {far}"), format!("NR {far}"), None);
    compare(format!("-D node {SWITCH}"), format!("NR {switch}"), None);
    compare(format!("port {far} 1"), format!("PIR {far}/1/128"), None);
    compare(format!("port {switch} 2"), format!("PIR {switch}/2/128"), None);
    compare(format!("link {switch} 1"), format!("LR {switch}/1"), None);
    let path = "service_id dgid sgid dlid slid raw_traffic<31|flow_label<8|hop_limit traffic_class \
                reversible<7|num_paths pkey qos_class sl mtu_selector<6|mtu rate_selector<6|rate \
                packet_life_time_selector<6|packet_life_time preference";
    compare(format!("path {far}"), format!("-p --src-to-dst {near}:{far}"), Some(path));
    compare(
        format!("path {switch} {near}"),
        format!("-p --src-to-dst {switch}:{near}"),
        Some(path),
    );
    let group = "mgid port_gid qkey mlid mtu_selector<6|mtu traffic_class pkey rate_selector<6|rate \
                 packet_life_time_selector<6|packet_life_time sl flow_label hop_limit scope \
                 join_state proxy_join";
    compare("mcmember 0xc000".into(), "MCMR".into(), Some(group));
    let abilities = "base_version class_version capability_mask capability_mask2 response_time \
                     redirect_gid redirect_traffic_class<24|redirect_sl<20|redirect_flow_label \
                     redirect_lid redirect_pkey redirect_qpn redirect_qkey trap_gid \
                     trap_traffic_class<24|trap_sl<20|trap_flow_label trap_lid trap_pkey \
                     trap_hop_limit<24|trap_qpn trap_qkey";
    compare("classportinfo".into(), "-c".into(), Some(abilities));

    assert!(ours(host, "service").is_empty());
    let mut server = sim.on("host-3-1-0").start(program("ib-peer"), &["hold"]);
    server.wait_for("ready");
    let service = packed(&ours(host, "service ib-peer")[0], "service_id gid pkey lease name");
    let listed = theirs(host, "saquery SR");
    let listed =
        listed.lines().filter(|line| !line.contains("Data") && !line.contains("ServiceKey"));
    assert_agree(&our_fields(&service), &listed.collect::<Vec<_>>().join("\n"));

    let (status, out, errors) = attempt(host, "node --json");
    let answer: Value = serde_json::from_str(&out).unwrap();
    assert!(status == 3 && answer["complete"] == false && errors.contains("cut"), "{errors}");
    assert_agree(&our_fields(&answer["records"][0]), &theirs(host, "saquery NR"));
}

#[test]
fn with_errors_injected_both_fail_or_both_agree() {
    let sim = small_tree();
    sim.on("host-0-0-0").run_opensm_once();
    let host = sim.on("host-1-0-0").timeout(Duration::from_secs(30));
    let far = lid(sim.on("host-3-1-0"));
    let fails = |args: &str, cause: &str| {
        let (status, out, errors) = attempt(host, &format!("--timeout 100ms {args}"));
        assert!(status == 1 && out.is_empty() && errors.contains(cause), "{args}: {errors}");
        let smpquery = host.command("smpquery").args(args.split(' ')).output().unwrap();
        assert!(!smpquery.status.success(), "{args}");
    };
    sim.console(r#"Error "host-3-1-0"[1] 100 21"#);
    fails(&format!("portinfo {far} 1"), &format!("PortInfo at LID {far}: no response after 4"));
    assert_same_attribute(host, &format!("nodeinfo {far}"));
    sim.console(r#"Error "host-3-1-0"[1] 0"#);
    assert_same_attribute(host, &format!("portinfo {far} 1"));

    // Each of the five blocks is lost for good one time in four.
    let lanes = format!("-D sl2vl {SWITCH} 1");
    let whole = attempt(host, &lanes).1;
    sim.console(r#"Error "leaf-3-1"[3] 70 23"#);
    let mut attempts = (0..50).map(|_| attempt(host, &format!("--timeout 20ms {lanes}")));
    let (_, part, errors) = attempts.find(|(status, ..)| *status == 3).unwrap();
    assert!(whole.starts_with(&part) && part != whole && errors.contains("partial"), "{part}");

    fails(&format!("switchinfo {far}"), "is no switch");
    fails(&format!("-D portinfo {SWITCH} 9"), "has no port 9");
    fails("-G nodeinfo 0x1234", "cannot find the LID");
    sim.console(r#"Unlink "leaf-3-1"[1]"#);
    fails(&format!("-D nodeinfo {HOST}"), "no response");
    assert_same_attribute(host, &format!("-D portinfo {SWITCH} 1"));
}

#[test]
fn a_description_stays_text_and_keys_stay_hidden() {
    let (mut tree, odd) = (Topology::fat_tree(2).unwrap(), "a\u{1b}[2J\\é");
    let (id, _) =
        tree.nodes().find(|(_, node)| node.description.as_bytes() == b"leaf-0-0").unwrap();
    tree[id].description = Text::truncating("ODD");
    let sim = Ibsim::start(tree.to_string().replace("ODD", odd));
    let host = sim.on("host-0-0-0");
    assert_eq!(ours(host, "-D nodedesc 0,1"), [json!({"text": odd})]);
    assert_eq!(attempt(host, "-D nodedesc 0,1").1, "NodeDescription\n  text  a\\u{1b}[2J\\\\é\n");
    let has_key = |args| attempt(host, args).1.contains("  m_key  ");
    assert_eq!([has_key("portinfo"), has_key("portinfo -K")], [false, true]);
}
