//! Connections between two of our processes, on paths that OpenSM gives.
//!
//! Both ends are marked as subnet managers, since ibsim gives CM messages to no one else.

use std::fs;
use std::time::Duration;

use mad_topology::Topology;
use madstack_tests::ibsim::{Ibsim, Node};
use madstack_tests::paths::program;
use serde_json::Value;

use crate::addresses::{gid, lid};

fn end<'a>(sim: &'a Ibsim, name: &str) -> Node<'a> {
    sim.on(name).marked_as_sm().timeout(Duration::from_secs(30))
}

#[test]
fn ping_reaches_a_listener_by_lid_by_gid_and_by_address_map() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let mut opensm = sim.on("host-0-0-0").start_opensm();
    let (lid, gid) = (lid(sim.on("host-3-1-0")), gid(sim.on("host-3-1-0")));
    let map = format!("\u{feff}# hosts\r\n\r\n10.0.0.2\t{}\r\n", gid.to_uppercase());
    fs::write(sim.dir().join("hosts.map"), map).unwrap();

    let listen = ["listen", "7471", "--json"];
    let mut listener = end(&sim, "host-3-1-0").start(program("madstack"), &listen);
    listener.wait_for("listening");
    let ping = |args: &str| {
        let mut command = end(&sim, "host-1-0-0").command(program("madstack"));
        command.args(["ping", "--count", "20", "--window", "4", "--json"]).args(args.split(' '));
        let output = command.output().unwrap();
        let report = serde_json::from_slice::<Value>(&output.stdout);
        let report = report.unwrap_or_else(|_| panic!("{args}: {output:?}"));
        (report, String::from_utf8(output.stderr).unwrap())
    };
    for (args, cause) in [
        ("10.0.0.2:7471".to_owned(), "IPoIB"),
        ("--lid 999:7471".to_owned(), "knows no path"),
        (format!("--lid {lid}:1"), "no listener"),
    ] {
        let (report, errors) = ping(&args);
        assert!(report["failures"] == 20 && errors.contains(cause), "{args}: {errors}");
    }
    for args in [
        format!("--lid {lid}:7471"),
        format!("--gid [{gid}]:7471"),
        "--address-map hosts.map 10.0.0.2:7471".to_owned(),
    ] {
        let (report, errors) = ping(&args);
        assert!(report["failures"] == 0 && errors.is_empty(), "{args}: {errors}\n{listener}");
    }
    listener.stop();
    assert!(listener.log().contains(r#""closed":60,"failures":0"#), "{listener}");

    // The routes stay, so this shows where the paths came from.
    opensm.stop();
    let (_, errors) = ping(&format!("--lid {lid}:7471"));
    assert!(errors.contains("the subnet administrator did not answer"), "{errors}");
}

#[test]
fn an_alternate_path_to_a_second_lid_is_loaded_and_migrated_to() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let _opensm = sim.on("host-0-0-0").start_opensm_with(&["--lmc", "1"]);
    let (near, far) = (lid(sim.on("host-1-0-0")), lid(sim.on("host-3-1-0")));
    let second = (far.parse::<u16>().unwrap() + 1).to_string();

    let mut listener = end(&sim, "host-3-1-0").start(program("ib-peer"), &["accept-path"]);
    listener.wait_for("ready");
    let said = end(&sim, "host-1-0-0").run(program("ib-peer"), &["load-path", &far, &second]);
    assert_eq!(said, format!("alternate to {second}\nclosed cleanly: true\n"));
    fs::write(sim.dir().join("stop"), "").unwrap();
    assert!(listener.wait().success(), "{listener}");
    let expected = format!("alternate to {near} with path bits 1\nclosed cleanly: true\n");
    assert!(listener.log().ends_with(&expected), "{listener}");
}

#[test]
fn both_ends_and_opensm_outlast_sweeps_that_ask_them_for_sminfo() {
    let sim = Ibsim::start(Topology::fat_tree(4).unwrap());
    let mut opensm = sim.on("host-0-0-0").start_opensm();
    let address = format!("{}:7471", lid(sim.on("host-3-1-0")));
    let mut listener = end(&sim, "host-3-1-0").start(program("madstack"), &["listen", "7471"]);
    listener.wait_for("listening");
    for change in ["Unlink", "ReLink"].repeat(3) {
        let sweeps = opensm.log().matches("SUBNET UP").count();
        sim.console(&format!(r#"{change} "{}"[1]"#, sim.on("host-2-0-0").id()));
        end(&sim, "host-1-0-0").run(program("madstack"), &["ping", "--lid", &address]);
        opensm.wait_for_nth("SUBNET UP", sweeps + 1);
    }

    let errors = |node, args: &[&str]| {
        let output = end(&sim, node).command(program("madstack")).args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let other_mode = ["ping", "--beside-kernel", "--deadline", "1s", "--lid", &address];
    assert!(errors("host-1-0-0", &other_mode).contains("both ends use --beside-kernel"));
    assert!(errors("host-0-0-0", &["listen", "1"]).contains("choose another SIM_HOST"));
    let mut unmarked = sim.on("host-1-0-0").command(program("madstack"));
    let output = unmarked.args(other_mode).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("SIM_SET_ISSM=1"), "{output:?}");
    assert!(listener.stop().success(), "{listener}");
    assert!(listener.log().contains("closed 6 failures 0"), "{listener}");
}
