//! Our CM against the kernel's, on a link that loses nothing. The guests' scripts are in `cm/`.

use std::collections::BTreeSet;

use madstack_tests::lab::{Kernel, Lab, Run};
use madstack_tests::tshark;
use serde_json::Value;

/// The steps after which the kernel's counters are read, in their order.
const COUNTED_STEPS: [&str; 7] = [
    "ping-ipv4",
    "ping-ipv6",
    "ping-link-local",
    "no-listener",
    "listen",
    "ping-stopped",
    "listen-stopped",
];

#[test]
fn with_linux_6_12() {
    check(Kernel::V6_12);
}

#[test]
fn with_linux_6_1() {
    check(Kernel::V6_1);
}

fn check(kernel: Kernel) {
    let lab = Lab::new(format!("cm-{kernel}")).kernel(kernel);
    let run = lab.a(include_str!("cm/ours.sh")).b(include_str!("cm/kernel.sh")).run();
    assert!(run.read("release").starts_with(&format!("{kernel}.")));
    connects_in_both_roles(&run);
    the_kernel_got_what_we_counted(&run);
    bad_situations_are_named(&run);
    a_signal_closes_every_connection(&run);
    lookups_pass_in_both_roles(&run);
    runs_share_no_qpn(&run);
    our_two_ends_connect(&run);
    the_selftest_passes_only_what_roce_can_run(&run);
    tshark_agrees(&run);
    our_captures_hold_what_crossed_the_wire(&run);
}

#[track_caller]
fn assert_says(run: &Run, file: &str, parts: &[&str]) {
    let text = run.read(file);
    assert!(parts.iter().all(|part| text.contains(part)), "{file} lacks one of {parts:?}:\n{text}");
}

/// How many messages of a kind were sent. A slow answer makes its peer repeat some.
pub(crate) fn first_sends(report: &Value, kind: &str) -> u64 {
    let count = |group: &str| report["counters"][group][kind].as_u64().unwrap();
    count("cm_tx_msgs") - count("cm_tx_retries")
}

/// Checks the report of a `ping` that opened and closed that many connections.
#[track_caller]
pub(crate) fn assert_pinged(report: &Value, count: u64) {
    assert_eq!([&report["failures"], &report["unconfirmed_disconnects"]], [0, 0], "{report}");
    assert_eq!(
        ["req", "rtu", "dreq"].map(|kind| first_sends(report, kind)),
        [count; 3],
        "{report}"
    );
}

/// Checks the report of a `listen` whose peer opened and closed that many connections.
#[track_caller]
pub(crate) fn assert_served(report: &Value, count: u64) {
    assert_eq!([&report["closed"], &report["failures"]], [count, 0], "{report}");
    assert_eq!(["rep", "drep"].map(|kind| first_sends(report, kind)), [count; 2], "{report}");
}

fn connects_in_both_roles(run: &Run) {
    for (step, count) in [("ping-ipv4", 200), ("ping-ipv6", 200), ("ping-link-local", 20)] {
        assert_pinged(&run.json(&format!("{step}.json")), count);
    }
    let report = run.json("listen.json");
    assert_served(&report, 420);
    assert_eq!(run.read("rate.txt").matches("count 200 window 16").count(), 2);
    assert_eq!(report["counters"]["drops"]["malformed"], 3);
    let seconds: u32 = run.read("listen.seconds").trim().parse().unwrap();
    // Linux ignores a repeated REP until its program has answered, and to us that looks like a loss.
    let counters = &report["counters"];
    let seems_lossy = counters["cm_tx_retries"]["rep"] != counters["cm_rx_duplicates"]["rtu"];
    assert!(
        seconds <= if seems_lossy { 40 } else { 10 },
        "listen went on for {seconds} s after the last close"
    );
}

fn the_kernel_got_what_we_counted(run: &Run) {
    let mut before = Value::Null;
    for step in COUNTED_STEPS {
        let after = run.json(&format!("{step}.kernel.json"))["cm_rx_msgs"].take();
        let mut received = after.clone();
        for (kind, count) in received.as_object_mut().unwrap() {
            *count = (count.as_u64().unwrap() - before[kind].as_u64().unwrap_or(0)).into();
        }
        assert_eq!(run.json(&format!("{step}.json"))["counters"]["cm_tx_msgs"], received, "{step}");
        before = after;
    }
}

fn bad_situations_are_named(run: &Run) {
    for file in ["no-listener.err", "no-listener-of-ours.err"] {
        assert_says(run, file, &[":7472", "invalid service ID", "8", "no listener"]);
    }
    assert_says(run, "rejected.err", &["RDMA_CM_EVENT_REJECTED, status 8"]);
    assert_says(run, "too-long.err", &["private data", "57", "56"]);
    assert_says(run, "silent.err", &["192.0.2.2:7471", "no answer to the REQ after 3 tries"]);
    assert_says(run, "class-taken.err", &["ib_cm", "--beside-kernel"]);
}

fn a_signal_closes_every_connection(run: &Run) {
    assert_pinged(&run.json("ping-stopped.json"), 20);
    assert_eq!(first_sends(&run.json("listen-stopped.json"), "dreq"), 20);
}

fn lookups_pass_in_both_roles(run: &Run) {
    let questions = ["asked: hello", "asked: refuse"].repeat(2);
    assert_eq!(Vec::from_iter(run.read("we-serve.txt").lines()), questions);
    // Linux forgets a lookup once it has answered, so an early repeat that crosses the answer is new.
    let served = run.read("kernel-serves.txt");
    let mut served = Vec::from_iter(served.lines());
    served.dedup();
    assert_eq!(served, questions);
    let answers = "refused with status 1: \n\
                   found qpn 0x4321 qkey 0x1234567: here\n\
                   refused with status 2: sorry\n";
    for file in ["we-ask.txt", "kernel-asks.txt"] {
        assert_eq!(run.read(file), answers.repeat(2), "{file}");
    }
}

fn runs_share_no_qpn(run: &Run) {
    // The kernel would have closed any of them as stale.
    assert_eq!(run.read("left-by-the-killed").trim(), "50");
    let filter = "infiniband.cm.req.serviceid.dport == 7476";
    let qpns = tshark::fields(&run.pcap(), filter, &["infiniband.cm.req.localqpn"]).unwrap();
    assert_eq!(qpns.into_iter().collect::<BTreeSet<_>>().len(), 3 * 50);
}

fn our_two_ends_connect(run: &Run) {
    assert_says(run, "client.txt", &["the server says welcome", "\ndisconnected\n"]);
    assert_says(run, "server.txt", &["the client says hello", "disconnected by the peer"]);
    assert_pinged(&run.json("beside-ping.json"), 50);
    assert_served(&run.json("beside-listen.json"), 50);
}

fn the_selftest_passes_only_what_roce_can_run(run: &Run) {
    for (step, expected) in [
        ("to-rping", "cm_connect without_qp0"),
        ("from-ucmatose", "cm_accept without_qp0"),
        ("beside-a", "vendor_connect vendor_accept without_qp0"),
        ("class-taken", ""),
    ] {
        let report = run.json(&format!("selftest-{step}.json"));
        let checks = report["checks"].as_array().unwrap();
        let ran = checks.iter().filter(|check| check["result"] != "not_run");
        let ran: Vec<_> = ran.map(|check| check["check"].as_str().unwrap()).collect();
        assert_eq!(ran.join(" "), expected, "{report:#}");
        assert_eq!(report["ok"], !ran.is_empty(), "{report:#}");
        assert_eq!(report["kernel"], run.read("release").trim());
    }
    assert_says(run, "selftest-class-taken.json", &["ib_cm holds the CM class", "RoCE has no SMI"]);
    assert_says(
        run,
        "selftest-beside-b.txt",
        &["rxe0", "not run  qp0_local", "3 passed, 0 failed"],
    );
    assert_says(run, "ucmatose.txt", &["return status 0"]);
}

fn tshark_agrees(run: &Run) {
    assert!(tshark::assert_no_malformed_mad(&run.pcap()) >= 5 * 2 * 420);
    assert!(tshark::assert_decode_agrees(&run.pcap(), &["pcap", "pcapng"]) >= 5 * 2 * 420);
    let comparison = tshark::compare_cm(&run.pcap()).unwrap();
    comparison.assert_agreement_on(&crate::decoder::DECODED);
    assert_eq!(comparison.never_compared(), [""; 0]);
}

fn our_captures_hold_what_crossed_the_wire(run: &Run) {
    let steps = ["ping-ipv6", "listen"];
    let files = steps.map(|step| run.path(format!("{step}.pcapng")));
    for (step, captured) in steps.into_iter().zip(tshark::assert_captured_from(&run.pcap(), files))
    {
        let counters = &run.json(&format!("{step}.json"))["counters"];
        let groups = ["cm_tx_msgs", "cm_rx_msgs"].map(|group| counters[group].as_object().unwrap());
        let counts =
            groups.iter().flat_map(|it| it.values()).chain([&counters["drops"]["malformed"]]);
        assert_eq!(captured as u64, counts.filter_map(Value::as_u64).sum::<u64>(), "{step}");
    }
}
