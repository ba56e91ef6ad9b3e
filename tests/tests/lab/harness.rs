//! The lab itself, with the kernel's CM at both ends.

use madstack_tests::lab::{Guest, Kernel, Lab};
use madstack_tests::tshark;

const SERVER: &str = r#"
uname -r >release
kernel-cm
rate server 7471 60 &
wait-for-listener 7471
meet step
wait $!
meet step
kernel-counters >server.json
no-kernel-cm
test ! -e /sys/module/ib_cm
"#;

// All three clients are connected at once, so a QPN that two of them shared would be stale.
const CLIENT: &str = r#"
kernel-cm
meet step
export LINK_LOCAL="env -u WHILE_CONNECTED rate client $PEERLL%eth0 7471 20 4"
WHILE_CONNECTED='WHILE_CONNECTED=$LINK_LOCAL rate client $PEER6 7471 20 4' \
    rate client $PEER 7471 20 4
if rate client $PEER 7472 1 1; then exit 1; fi
meet step
loss 100
if busybox ping -c 1 -W 1 $PEER; then exit 1; fi
loss 0
loss 0
busybox ping -c 1 $PEER
"#;

fn connects_over_each_kind_of_address(kernel: Kernel) {
    let run = Lab::new(format!("harness-{kernel}")).kernel(kernel).a(SERVER).b(CLIENT).run();
    assert!(run.read("release").starts_with(&format!("{kernel}.")));
    assert_eq!(run.log(Guest::B).matches("count 20 window 4").count(), 3, "{run}");

    let counters = run.json("server.json");
    assert_eq!(counters["cm_tx_msgs"]["rej"], 1);
    assert!(counters["cm_rx_msgs"]["req"].as_u64() >= Some(60), "{counters}");
    assert_eq!(counters["cm_rx_duplicates"].as_object().unwrap().len(), 11);

    assert!(tshark::assert_no_malformed_mad(&run.pcap()) >= 5 * 60);
    let names = ["infiniband.cm.req.localqpn", "infiniband.cm.rep.localqpn"];
    let mut qpns = tshark::fields(&run.pcap(), &names.join(" || "), &names).unwrap().concat();
    qpns.retain(|qpn| !qpn.is_empty());
    qpns.sort();
    qpns.dedup();
    assert_eq!(qpns.len(), 2 * 60 + 1);

    let comparison = tshark::compare_cm(&run.pcap()).unwrap();
    comparison.assert_agreement_on(&crate::decoder::DECODED);
    // tshark shows this one only in a REQ without IP addresses.
    assert_eq!(comparison.never_compared(), ["cm.req.private"]);
}

#[test]
fn linux_6_12_connects_to_itself() {
    connects_over_each_kind_of_address(Kernel::V6_12);
}

#[test]
fn linux_6_1_connects_to_itself() {
    connects_over_each_kind_of_address(Kernel::V6_1);
}

#[test]
fn a_failing_script_ends_the_run_and_is_named() {
    // The folder's path is too long for a socket, and has QEMU's separator in it.
    let lab = Lab::new(format!("harness, failing {}", "x".repeat(108)));
    let run = lab.a("echo before\n(exit 3)\necho after").b("meet never").try_run().unwrap();
    assert!(!run.passed());
    assert_eq!([run.status(Guest::A), run.status(Guest::B)], [Some(3), Some(1)], "{run}");
    let report = run.to_string();
    assert!(report.contains("before\nlab: status 3 from line 2"), "{report}");
    assert!(report.contains("guest a ended without coming to 'never'"), "{report}");
}
