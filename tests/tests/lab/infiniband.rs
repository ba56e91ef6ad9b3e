//! Native InfiniBand under a real kernel, with OpenSM, IPoIB and the kernel's CM as the peer.

use std::time::Duration;

use madstack_tests::diags::{
    assert_agree, assert_between, our_fields, perfquery_counters, records,
};
use madstack_tests::lab::{Lab, Run};
use serde_json::Value;

fn on_ipoib(name: &str, script: &str) -> Run {
    let script = format!("{}\n{script}", include_str!("infiniband/network.sh"));
    Lab::new(name).infiniband().mostly_idle().timeout(Duration::from_secs(600)).a(script).run()
}

#[test]
fn the_fabric_commands_agree_with_infiniband_diags() {
    let run = Lab::new("management").infiniband().a(include_str!("infiniband/management.sh")).run();
    let sides = |name: &str| ["ours", "theirs"].map(|side| run.read(&format!("{name}.{side}")));
    let attributes = ["before", "after"].map(|when| {
        let [ours, theirs] = sides(&format!("{when}-topology"));
        assert_eq!((records(&ours), records(&ours).len()), (records(&theirs), 2));
        ["nodeinfo", "portinfo", "own-portinfo"].map(|name| format!("{when}-{name}"))
    });
    let others = ["by-lid", "node-record", "path-record"];
    for name in attributes.as_flattened().iter().map(String::as_str).chain(others) {
        let ours = run.json(&format!("{name}.ours"));
        match name {
            "path-record" => {
                for field in ["sgid", "dgid"].map(|key| ours["records"][0][key].as_str().unwrap()) {
                    assert!(sides(name)[1].contains(field), "{field}");
                }
            }
            _ => assert_agree(&our_fields(&ours["records"][0]), &sides(name)[1]),
        }
    }
    let [before, after] = ["before", "after"]
        .map(|when| perfquery_counters(&run.read(&format!("perfquery-{when}.txt"))));
    assert_between(&before, &run.json("counters.json")["ports"][0], &after);
    assert!(run.read("counters-before.err").contains("start a subnet manager"));

    // Three attributes of two ports, once or twice.
    let idle: u32 = run.read("idle-queries.txt").trim().parse().unwrap();
    assert!((1..=12).contains(&idle), "{idle}");
    assert_eq!(run.json("grh-nodes.json")["records"].as_array().unwrap().len(), 2);
    assert_eq!(run.json("grh-counters.json")["complete"], true);
    assert!(run.read("limited.err").contains("is a limited member of the default partition"));
    assert!(run.read("limited-selftest.json").contains("is a limited member"));

    for (file, count) in [("lmc-4.json", 2 * 16 * 16), ("lmc-7.json", 128 * 128)] {
        let table = run.json(file);
        let paths = table["records"].as_array().unwrap().iter();
        let lids: std::collections::HashSet<_> =
            paths.map(|it| (&it["slid"], &it["dlid"])).collect();
        assert_eq!((lids.len(), &table["complete"]), (count, &true.into()), "{file}");
    }
    assert!(perfquery_counters(&run.read("after-loss.txt"))["portrcverrors"] > 20);
}

#[test]
fn connections_and_lookups_pass_against_the_kernel_and_get_its_attributes() {
    let run = |subject| {
        let script = format!("SUBJECT={subject}\n{}", include_str!("infiniband/connections.sh"));
        on_ipoib(&format!("infiniband-{subject}"), &script)
    };
    let (kernel, ours) = std::thread::scope(|scope| {
        let kernel = scope.spawn(|| run("kernel"));
        let ours = run("madstack");
        (kernel.join().unwrap(), ours)
    });
    for (case, part) in [
        ("ipv4", "pkey index 0 dlid 1 "),
        ("ipv6", "pkey index 0 dlid 1 "),
        ("full-member", "pkey index 2 "),
        ("limited-member", "pkey index 3 "),
        ("new-lids-lmc-sl", "dlid 16 path bits 0 sl 3 "),
        ("grh", "grh fe80::5eef:1000:b1"),
        ("grh-required", "grh fe80::5eef:1000:b1"),
    ] {
        for role in ["connects", "listens", "peer-connects", "peer-listens"] {
            let file = format!("{case}.{role}");
            assert_eq!(ours.read(&file), kernel.read(&file), "{file}");
            assert!(
                role.starts_with("peer") || ours.read(&file).contains(part),
                "{file}: {}",
                ours.read(&file)
            );
        }
    }
    for case in ["gid", "lid"] {
        assert_eq!(ours.read(&format!("{case}.connects")), kernel.read("ipv4.connects"));
    }
    assert_eq!(ours.read("gid.listens"), kernel.read("ipv4.listens"));
    assert!(ours.read("unmapped.err").contains("--address-map"));
    assert!(ours.read("pkey.txt").contains("pkey index 2 "));
    assert!(ours.read("grh-unannounced.connects").contains(" grh "));
    let moved = ours.json("moved.json");
    assert_eq!([&moved["failures"], &moved["unconfirmed_disconnects"]], [0, 0], "{moved}");
}

#[test]
fn the_daemon_counts_the_joins_of_its_clients_and_spares_the_kernels() {
    let run = on_ipoib("multicast", include_str!("infiniband/multicast.sh"));
    assert_eq!(run.read("connections.txt").matches("JOINED").count(), 3);
    assert_eq!(run.read("third.txt"), "joined\nlost\nrestored\n");
    assert_eq!(run.read("kernel.txt"), "joined\n");
    // The refresh, which comes after a minute, was not what restored it.
    assert!(run.read("noticed.txt").trim().parse::<u32>().unwrap() < 30);
    assert!(run.read("dreps.txt").trim().parse::<u32>().unwrap() >= 30);
}

#[test]
fn each_namespace_has_its_own_addresses_and_ports_also_across_a_restart() {
    let run = Lab::new("namespaces").infiniband().a(include_str!("infiniband/namespaces.sh")).run();
    for (file, part) in [
        ("doctor.txt", "hca_b/1 is served by the kernel"),
        ("red-connects.txt", "pkey index 1 "),
        ("red-binds-host.err", "no RDMA port has the address 10.0.0.1"),
        ("kernels-address.err", "the kernel's ib_cm"),
        ("red-to-host.err", "there is no route to 10.0.0.2"),
        ("empty-by-ip.err", "there is no route to 10.0.0.2"),
        ("empty-by-loopback.err", "there is no route to 127.0.0.1"),
        ("empty-by-lid.err", "namespace has no interface"),
        ("empty-by-gid.err", "namespace has no interface"),
        ("forged-source.txt", "failed: event 8, status 28"),
        ("levels.txt", "ToS 0: SL 0\nToS 104: SL 5\n"),
    ] {
        assert!(run.read(file).contains(part), "{file} lacks {part:?}:\n{}", run.read(file));
    }
    for (listener, closed) in [("host", 2), ("red", 7), ("green", 3)] {
        let report = run.json(&format!("{listener}.json"));
        assert_eq!([&report["closed"], &report["failures"]], [closed, 0], "{listener}");
    }
    let held = run.json("held.json");
    assert_eq!([&held["failures"], &held["unconfirmed_disconnects"]], [0, 0], "{held}");

    let listeners = |file| -> Vec<Value> {
        let all = run.json(file)["connections"].as_array().unwrap().clone();
        let all = all.into_iter().filter(|it| it["state"] == "LISTEN");
        all.map(|it| it["namespace_name"].clone()).collect()
    };
    assert_eq!(listeners("listeners.json"), [Value::Null, "red".into(), "green".into()]);
    assert_eq!(listeners("listeners-of-red.json"), ["red"]);
}
