//! The Debian package under dpkg and systemd, from its installation to its purge.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use madstack_tests::lab::{Kernel, Lab};

/// A lab whose guest a runs `script`, and has the package in the folder `$packages`.
fn with_package(name: &str, script: &str) -> Lab {
    let package = PathBuf::from(env::var_os("MADSTACK_DEB").expect("`tests/run package` sets it"));
    let folder = package.parent().unwrap().canonicalize().unwrap();
    let quoted = folder.to_str().unwrap().replace('\'', r"'\''");
    let lab = Lab::new(name).share(&folder).timeout(Duration::from_secs(900));
    lab.a(format!("packages='{quoted}'; {script}"))
}

#[test]
#[ignore = "`tests/run package` builds the package, and runs this"]
fn the_package_serves_rping_against_the_kernel_and_leaves_nothing_behind() {
    let lab = with_package("package", include_str!("package/ours.sh"));
    let run = lab.b(include_str!("package/kernel.sh")).run();

    let counters = run.json("kernel.json");
    assert_eq!(counters["cm_rx_msgs"]["rej"], 0, "{run}");
    for file in ["client.txt", "server.txt"] {
        assert_eq!(run.read(file).matches("ping data").count(), 5, "{run}");
    }
}

#[test]
#[ignore = "`tests/run package` builds the package, and runs this"]
fn a_claim_shares_a_host_with_linux_6_12() {
    a_claim_shares_a_host(Kernel::V6_12);
}

#[test]
#[ignore = "`tests/run package` builds the package, and runs this"]
fn a_claim_shares_a_host_with_linux_6_1() {
    a_claim_shares_a_host(Kernel::V6_1);
}

fn a_claim_shares_a_host(kernel: Kernel) {
    let lab = with_package(&format!("claim-{kernel}"), include_str!("package/claim.sh"));
    let lab = lab.b(include_str!("package/claim-peer.sh")).kernel(kernel).second_link();
    let run = lab.capture(false).run();
    for (file, count) in [("client.txt", 1000), ("server.txt", 5)] {
        assert_eq!(run.read(file).matches("ping data").count(), count, "{file}");
    }
    let disk = run.read("disk.txt");
    assert!(disk.len() > 20 && disk.lines().all(|line| line == "the lab's disk"), "{disk}");
    for (file, part) in [
        ("doctor-unclaimed.txt", "`modprobe -r rdma_ucm rdma_cm ib_cm`"),
        ("doctor-unclaimed.txt", "`madstack claim -- modprobe ib_cm`"),
        ("doctor.txt", "rxe1/1 is served by the kernel"),
        ("ports.txt", "CM class  served by the kernel"),
        ("listen.err", "the kernel's ib_cm serves it"),
        ("refused.err", "the kernel's ib_cm serves it"),
        ("pod.txt", "bind=10.11.0.1: rxe0\nbind=192.0.2.1: EADDRNOTAVAIL\n"),
        ("pod.txt", "route=10.11.0.2: from 10.11.0.1 on rxe0"),
        ("no-network.txt", "bind=192.0.2.1: EADDRNOTAVAIL\nconnect=192.0.2.2: ENETUNREACH\n"),
        ("no-network.txt", "connect=127.0.0.1: ENETUNREACH"),
    ] {
        assert!(run.read(file).contains(part), "{file} lacks {part:?}:\n{}", run.read(file));
    }
    let refused = "devices: rxe0\nbind=198.51.100.1: ENODEV\nroute=198.51.100.2: ENODEV\n\
                   route=198.51.100.9: ENODEV\nlisten=0.0.0.0: any\n";
    assert_eq!((&*run.read("refused.txt"), run.read("refused.err").lines().count()), (refused, 1));
    let metrics = run.read("metrics.txt");
    let values = |name| {
        let samples = metrics.lines().filter(|line| line.starts_with(name));
        samples.map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(values("madstack_cm_port_served"), ["1"]);
    assert_eq!(values("madstack_cm_port_kernel"), ["0", "1"]);
}
