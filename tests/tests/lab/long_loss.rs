//! 20,000 connections between the daemon and the kernel's CM, with 10% loss each way. On demand:
//! `tests/run lab long_loss --ignored --nocapture`. `CONNECTIONS=1000` makes it shorter.

use std::env;
use std::time::Duration;

use madstack_tests::lab::{Guest, Lab};
use serde_json::Value;

/// Linux gives a neighbour up after three lost probes, and fails the connection.
const BOTH: &str = r#"
ip neighbour replace $PEER lladdr 52:54:00:00:00:0$OTHER dev eth0
# Wide, since each message that the kernel has to repeat holds its place for over 4 s.
window=200
"#;

const OURS: &str = r#"
daemon-cm
madstack listen 7471 --count $count --linger 0 --json >listen.json 2>listen.err &
wait-for-text listen.err listening
loss 10
meet lossy
madstack ping $PEER:7471 --count $count --window $window --json >ping.json
wait $!
meet closed
echo "all closed at $SECONDS s"

# Closes are remembered for as long as the peer may repeat itself.
SECONDS=0
while madstack stats --json >stats.json && ((SECONDS < 300)) &&
    [[ $(tr -d ' \n' <stats.json | grep -o '"tables":{[^}]*}') == *[1-9]* ]]; do sleep 2; done
echo "tables read $SECONDS s later"
meet drained
cp /tmp/daemon.log .
"#;

const KERNEL: &str = r#"
kernel-cm
# It waits for one more than will come, since its exit would sweep up whatever is left.
rate server 7471 $((count + 1)) &
wait-for-listener 7471
loss 10
meet lossy
rate client $PEER 7471 $count $window
meet closed
meet drained
rdma resource show cm_id >cm-ids.txt
kernel-counters >kernel.json
kill $!
wait $! || true
# Unloading ib_cm warns of any ID that it still has.
dmesg --clear
no-kernel-cm
dmesg --level emerg,alert,crit,err,warn >unloading.txt
"#;

#[test]
#[ignore = "it takes minutes"]
fn connections_in_both_roles_leave_nothing_behind() {
    let total = env::var("CONNECTIONS").map_or(Ok(20_000), |text| text.parse::<u64>());
    let count = total.expect("CONNECTIONS must be a number") / 2;
    assert!((100..60_000).contains(&count), "CONNECTIONS must be from 200 to 119,999");
    let [a, b] = [OURS, KERNEL].map(|script| format!("count={count}{BOTH}{script}"));
    let lab = Lab::new("long-loss").a(a).b(b).capture(false);
    let run = lab.timeout(Duration::from_secs(3600)).run();
    let [ping, listen, stats, kernel] =
        ["ping", "listen", "stats", "kernel"].map(|name| run.json(&format!("{name}.json")));
    let ours = &stats["ports"][0];
    println!("{}{}", run.log(Guest::A), run.log(Guest::B));
    println!("we repeated {}\nLinux repeated {}", ours["cm_tx_retries"], kernel["cm_tx_retries"]);

    assert_eq!([&ping["failures"], &ping["unconfirmed_disconnects"]], [0, 0], "{ping}");
    assert_eq!([&listen["closed"], &listen["failures"]], [count, 0], "{listen}");
    for counters in [ours, &kernel] {
        let read = |group: &str, kind: &str| counters[group][kind].as_u64().unwrap();
        let requests = read("cm_rx_msgs", "req") - read("cm_rx_duplicates", "req");
        assert_eq!(requests, count, "a request came twice: {counters}");
        assert!(read("cm_tx_retries", "req") > count / 20, "too little was lost: {counters}");
    }

    let tables = stats["tables"].as_object().unwrap();
    assert!(!tables.is_empty() && tables.values().all(|size| size == 0), "{stats}");
    assert_eq!([&stats["listeners"], &stats["clients_away"]], [&Value::from(0); 2], "{stats}");
    let ids = run.read("cm-ids.txt");
    assert!(!ids.is_empty() && ids.lines().all(|id| id.contains("state LISTEN")), "{ids}");
    assert_eq!(run.read("unloading.txt"), "");
}
