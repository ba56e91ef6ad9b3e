//! The daemon against the kernel's CM, with two users. The guests' scripts are in `daemon/`.

use std::collections::{BTreeMap, BTreeSet};

use madstack::wire::cm::MessageKind;
use madstack_tests::lab::{Lab, Run};
use madstack_tests::tshark;

const OURS: &str = "(ip.src == 192.0.2.1 || ipv6.src == 2001:db8::1)";

#[test]
fn two_users_share_a_daemon_through_a_rename_and_twenty_kills() {
    let lab = Lab::new("daemon");
    let run = lab.a(include_str!("daemon/ours.sh")).b(include_str!("daemon/kernel.sh")).run();
    the_counter_files_match_the_capture(&run);
    users_reach_each_other_and_cannot_harm_each_other(&run);
    a_device_goes_and_returns(&run);
    restarts_lose_nothing(&run);
    no_communication_id_is_used_twice(&run);
    // The last daemon made 20 connections.
    let [captured] = tshark::assert_captured_from(&run.pcap(), [run.path("daemon.pcapng")]);
    assert!(captured >= 20 * 5, "{captured}");
    for folder in ["full", "read-only"] {
        assert_eq!(run.read(&format!("{folder}.warnings")), "1\n", "{}", run.read("daemon.log"));
    }
    assert_says(&run, "doctor-without.txt", &["rxe0", "daemon"]);
    assert!(!run.read("doctor-without.txt").contains("status "), "doctor found a fault");
    assert_says(&run, "doctor-with.txt", &["ib_cm", "rdma_cm", "--beside-kernel"]);
}

#[track_caller]
fn assert_says(run: &Run, file: &str, parts: &[&str]) {
    let text = run.read(file);
    assert!(parts.iter().all(|part| text.contains(part)), "{file} lacks one of {parts:?}:\n{text}");
}

/// The files were read after the rename, in the folder of the new name.
fn the_counter_files_match_the_capture(run: &Run) {
    let text = run.read("counters.txt");
    let files = text.lines().map(|line| line.split_once(':').unwrap());
    let files: BTreeMap<&str, usize> = files.map(|(name, n)| (name, n.parse().unwrap())).collect();
    assert_eq!(files.len(), 4 * 11);

    let marker = "infiniband.cm.req.serviceid.dport == 7999";
    let end = tshark::fields(&run.pcap(), marker, &["frame.number"]).unwrap().remove(0).remove(0);
    for (group, sender) in [("cm_tx_msgs", OURS.into()), ("cm_rx_msgs", format!("!{OURS}"))] {
        let filter = format!("infiniband.mad.mgmtclass == 7 && frame.number < {end} && {sender}");
        let seen = tshark::fields(&run.pcap(), &filter, &["infiniband.mad.attributeid"]).unwrap();
        assert!(seen.len() > 100, "{group}");
        for kind in MessageKind::ALL {
            let id = format!("{:#06x}", kind.attribute_id().0);
            let file = format!("{group}/{}", kind.to_string().to_lowercase());
            assert_eq!(files[&*file], seen.iter().filter(|row| row[0] == id).count(), "{file}");
        }
    }
    let report = run.json("renamed.json");
    assert_eq!([&report["failures"], &report["unconfirmed_disconnects"]], [0, 0], "{report}");
}

fn users_reach_each_other_and_cannot_harm_each_other(run: &Run) {
    assert_says(run, "sidr.txt", &["found qpn 0x4321"]);
    assert_says(run, "in-use.err", &["7471", "already has a listener"]);
    assert_says(run, "low-port.err", &["port 1023", "needs root"]);
    let low_source = run.read("low-source.txt");
    assert_eq!(low_source.matches("needs root").count(), 3, "{low_source}");
    for file in ["qpn-in-req.err", "qpn-in-rep.err"] {
        assert_says(run, file, &["another user's connection"]);
    }
    assert_says(run, "qpn-refused.err", &["rejected"]);
    assert_eq!(run.read("owners.txt"), "{1001}\n{1002}\n{1001, 1002}\n");
    assert_says(run, "token.err", &["another client's"]);
}

fn a_device_goes_and_returns(run: &Run) {
    // Nothing that the other user did before has closed this connection.
    assert_eq!(run.read("victim.txt"), "connected\nthe local RDMA device was removed\n");
    assert_says(run, "returned.txt", &["count 10"]);
}

fn restarts_lose_nothing(run: &Run) {
    let dreqs = |step: &str| {
        let counters = run.json(&format!("{step}.json"));
        let count = |group: &str| counters[group]["dreq"].as_u64().unwrap();
        count("cm_rx_msgs") - count("cm_rx_duplicates")
    };
    for step in ["after-kills", "after-sigterm"] {
        assert_eq!(run.read(&format!("{step}.held")), "1000\n", "{step}");
    }
    assert_eq!(dreqs("after-sigterm"), dreqs("after-kills"));
    assert_eq!(dreqs("after-close"), dreqs("after-kills") + 1000);
    assert!(run.read("daemon.log").matches("took over 1").count() >= 21);
    for report in ["held.json", "alice-listens.json", "bob-listens.json"] {
        assert_eq!(run.json(report)["failures"], 0, "{report}");
    }
    // Each round of the traffic beside them ended well, or its script would have failed.
    assert!(["kills.ours", "kills.kernel"].iter().all(|file| run.read(file).contains("round")));
}

fn no_communication_id_is_used_twice(run: &Run) {
    let mut ids = BTreeSet::new();
    for message in ["req", "rep"] {
        let (id, qpn) =
            (format!("infiniband.cm.{message}"), format!("infiniband.cm.{message}.localqpn"));
        let sent = tshark::fields(&run.pcap(), &format!("{id} && {OURS}"), &[&id, &qpn]).unwrap();
        let connections: BTreeSet<Vec<String>> = sent.into_iter().collect();
        assert!(connections.len() > 500, "{message}");
        for mut connection in connections {
            assert!(ids.insert(connection.remove(0)), "{connection:?}");
        }
    }
}
