//! `madstack counters` with `--since`, `--threshold-file`, `--only` and `--check`.

use std::fs;

use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;
use serde_json::{Value, json};

use crate::discover::madstack;
use crate::faults::list;

#[test]
fn rises_resets_and_thresholds_are_told_apart() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let host = sim.on("host-0-0-0");
    host.run_opensm_once();
    let set = |port: u8, value: u32| {
        sim.console(&format!(
            r#"PerformanceSet "leaf-3-1"[{port}] PortCounters.SymbolErrorCounter={value}"#
        ));
    };
    let counters = |line: &str| {
        let (status, text, complaints) = madstack(host, &Vec::from_iter(line.split(' ')));
        (status.unwrap(), text + &complaints)
    };
    let json = |line: &str| -> Value {
        madstack(host, &Vec::from_iter(line.split(' ').chain(["--json"]))).1.parse().unwrap()
    };
    let save = |name: &str, text: &str| fs::write(sim.dir().join(name), text).unwrap();
    assert_eq!(counters("counters --errors --check").0, 0);

    [(1, 10), (2, 11), (3, 500)].into_iter().for_each(|(port, value)| set(port, value));
    save("limits", "# ours\nSymbolErrorCounter=10\nVL15Dropped=100\n");
    let theirs =
        host.command("ibqueryerrors").args(["--skip-sl", "--threshold-file", "limits"]).output();
    let theirs = String::from_utf8(theirs.unwrap().stdout).unwrap();
    let above = json("counters --threshold-file limits");
    for (port, is_above) in [(1, false), (2, true), (3, true)] {
        assert_eq!(theirs.contains(&format!("port {port}: [Symbol")), is_above, "{theirs}");
        assert_eq!(list(&above["ports"]).iter().any(|it| it["port"] == port), is_above);
    }
    assert_eq!((counters("counters --errors").0, counters("counters --errors --check").0), (0, 4));

    save("all", &json("counters --all").to_string());
    save("errors", &json("counters --errors").to_string());
    assert_eq!(counters("counters --since all --check").0, 0);
    assert!(counters("counters --since all").1.contains("port_xmit_pkts"));
    [(2, 16), (3, 0), (4, 40)].into_iter().for_each(|(port, value)| set(port, value));
    for file in ["all", "errors"] {
        let since = json(&format!("counters --errors --since {file}"));
        let found = list(&since["ports"]).iter().map(|port| {
            let [rise] = list(&port["rises"]) else { panic!("{port}") };
            let per_second =
                rise["rise"].as_f64().unwrap() * 1e3 / since["elapsed_ms"].as_f64().unwrap();
            assert!((rise["per_second"].as_f64().unwrap() - per_second).abs() <= per_second / 2.0);
            json!([port["port"], rise["rise"], rise["reset"]])
        });
        assert_eq!(Value::from_iter(found), json!([[2, 5, false], [3, 0, true], [4, 40, false]]));
    }
    let (status, text) = counters("counters --since all --threshold-file limits --check");
    assert!(status == 4 && text.contains("+40") && !text.contains("+5 "), "{text}");
    assert!(text.contains("(reset: it was 500)"), "{text}");

    // Port 4 was below its threshold, and so is not in this file.
    save("above", &above.to_string());
    let (status, text) = counters("counters --since above --threshold-file limits --check");
    assert!(status == 4 && text.contains("+40  (its whole value"), "{text}");
    assert_eq!(counters("counters --errors --only traffic").0, 2);

    let chosen = json("counters leaf-3-1 4 --only SymbolErrorCounter,link_downed");
    let expected = json!({"symbol_error_counter": 40, "link_downed_counter": 0});
    assert_eq!(chosen["ports"][0]["counters"], expected);
    assert_eq!(counters("counters --only symbols").0, 2);
}
