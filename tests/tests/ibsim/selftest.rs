//! `madstack selftest`, with OpenSM and without.

use std::collections::BTreeSet;

use mad_topology::Topology;
use madstack_tests::ibsim::Ibsim;
use madstack_tests::paths::program;
use madstack_tests::tshark;
use serde_json::Value;

use crate::addresses::{gid, lid};
use crate::discover::{PARTIAL, madstack};

/// The names of the checks that passed. None may have failed.
#[track_caller]
fn passed(json: &str) -> String {
    let report: Value = json.parse().expect(json);
    assert!(report["ok"] == true && report["ibsim"] == true, "{report:#}");
    let checks = report["checks"].as_array().unwrap().iter().filter(|it| it["result"] == "passed");
    checks.map(|it| it["check"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn without_a_subnet_manager_only_directed_routes_are_tried() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    for node in ["host-1-0-0", "leaf-3-1"] {
        let (status, json, _) = madstack(sim.on(node), &["selftest", "--json"]);
        assert_eq!((status, passed(&json).as_str()), (PARTIAL, "qp0_local qp0_neighbor"));
    }
    let (_, text, _) = madstack(sim.on("host-1-0-0"), &["selftest"]);
    for part in ["\"leaf-1-0\"", "not run  sa_path", "remedy: start a subnet manager"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn two_nodes_pass_all_but_rmpp_on_both_classes_and_only_read() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let _opensm = sim.on("host-0-0-0").start_opensm();
    let (near, far) = (sim.on("host-1-0-0"), sim.on("host-3-1-0"));
    let (to_near, to_far) = (format!("[{}]:7471", gid(near)), format!("{}:7471", lid(far)));
    let file = sim.dir().join("selftest.pcapng");
    for (class, flags) in [("cm", &["--json"][..]), ("vendor", &["--json", "--beside-kernel"])] {
        let args = [&["selftest", "--gid", &to_near], flags].concat();
        let mut first = far.marked_as_sm().start(program("madstack"), &args);
        first.wait_for("waiting");
        let args = ["selftest", "--lid", &to_far, "--capture", file.to_str().unwrap()];
        let (status, json, _) = madstack(near.marked_as_sm(), &[&args, flags].concat());
        assert_eq!([status, first.wait().code()], [PARTIAL; 2], "{json}\n{first}");

        let expected = format!(
            "qp0_local qp0_neighbor smp_by_lid sa_path pma_local pma_remote \
             {class}_connect {class}_accept"
        );
        assert_eq!(passed(&json), expected);
        assert_eq!(passed(first.log().lines().last().unwrap()), expected);
        assert!(json.contains("ibsim has no RMPP"), "{json}");

        let methods = tshark::fields(&file, "infiniband.mad", &["infiniband.mad.method"]).unwrap();
        // Get, Send and GetTable, and the responses.
        let reading = ["0x01", "0x03", "0x12", "0x81", "0x92"].map(String::from);
        assert_eq!(BTreeSet::from_iter(methods.concat()), reading.into());
    }
}
