//! Programs on `madstack-verbs`, and `ping` as a health check, against the kernel's storage targets.

use madstack_tests::lab::{Lab, nvme_cli};
use madstack_tests::paths;
use serde_json::json;

#[test]
fn our_initiator_shares_a_disk_with_the_kernels_and_probes_tell_servers_apart() {
    let tools = nvme_cli().unwrap();
    let targets = format!("NVME_CLI={}\n{}", tools.display(), include_str!("storage/targets.sh"));
    let run = Lab::new("storage")
        .share(tools)
        .capture(false)
        .a(include_str!("storage/initiator.sh"))
        .b(targets)
        .run();

    let theirs = run.json("theirs.json");
    let line = |it: &serde_json::Value| {
        ["subnqn", "traddr", "trsvcid"].map(|key| it[key].as_str().unwrap().trim()).join(" ") + "\n"
    };
    let theirs: Vec<String> = theirs["records"].as_array().unwrap().iter().map(line).collect();
    assert_eq!((run.read("ours.txt"), theirs.len()), (theirs.concat(), 3));
    let blocks = run.read("blocks.txt");
    assert_eq!(
        run.read("identify.txt"),
        format!("namespace 1 has {} blocks of 512 bytes\n", blocks.trim())
    );
    assert_eq!(run.read("read.md5"), run.read("kernel-wrote.md5"));
    assert_eq!(run.read("written.md5"), run.read("kernel-read.md5"));
    assert!(run.read("rejected.txt").contains("invalid host send queue size"));
    assert!(run.read("unknown.txt").contains("refuses Connect"));

    for (name, status, outcome) in [
        ("nvme-bare", "4", "refused"),
        ("nvme-valid", "0", "accepted"),
        ("nobody", "5", "no_listener"),
        ("plain", "1", "no_listener"),
        ("silent", "6", "silent"),
        ("iser", "0", "accepted"),
    ] {
        let found = (run.read(&format!("{name}.status")), run.json(&format!("{name}.json")));
        assert_eq!((found.0.trim(), &found.1["outcome"]), (status, &outcome.into()), "{name}");
    }
    // NVMe's reason 2 is a record format that it does not know.
    let reject = json!({"reason": 28, "private_data": "00000200"});
    assert_eq!(run.json("nvme-bare.json")["reject"], reject);
    assert!(run.read("nvme-bare.err").contains("with private data 00000200"));
    let failed = run.json("failed.json");
    assert!(
        failed["connections"].as_array().unwrap().iter().any(|it| it["reject"] == reject),
        "{failed}"
    );
    assert!(run.read("after-probes.txt").contains("isert_accept_np"));
    assert!(run.read("pinged.txt").contains("for all its clients"));

    assert_eq!(run.read("asked.txt"), "160 sums were right\n");
    assert_eq!(run.read("sums.txt").matches("asked 10 times").count(), 16);
    let checked = run.read("checked.txt");
    assert!(
        checked
            .starts_with("Some(16909060) neither end of this is aligned PeerDisconnected(627965"),
        "{checked}"
    );
}

#[test]
#[ignore = "needs cmake and libclang: `tests/run sideway`"]
fn sideways_queue_pairs_are_connected_and_stopped() {
    let examples = paths::target().join("sideway/debug/examples");
    let program = examples.join("shared-queue").display().to_string();
    let run = Lab::new("sideway")
        .share(examples)
        .a(format!("{program} serve [::]:7000 4 >served.txt & wait-for-text served.txt listening; meet up; wait $!"))
        .b(format!("meet up; {program} ask $PEER:7000 4 | sort >asked.txt"))
        .run();
    let expected: String = (100..104).map(|it| format!("twice {it} is {}\n", 2 * it)).collect();
    assert_eq!(run.read("asked.txt"), expected);
    assert!(
        run.read("served.txt").ends_with("[Error, Error, Error, Error]\n"),
        "{}",
        run.read("served.txt")
    );
}
