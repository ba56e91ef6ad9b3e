//! Native InfiniBand under a real kernel, with OpenSM, IPoIB and the kernel's CM as the peer.

use madstack_tests::lab::Lab;
use serde_json::Value;

#[test]
fn each_namespace_has_its_own_addresses_and_ports_also_across_a_restart() {
    let run = Lab::new("namespaces").infiniband().a(include_str!("infiniband/namespaces.sh")).run();
    for (file, part) in [
        ("doctor.txt", "hca_b/1 is served by the kernel"),
        ("red-connects.txt", "pkey 0x8005"),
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
