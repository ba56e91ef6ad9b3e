//! Our CM against the kernel's with 10% loss each way, and the default timers.
//!
//! The runs mostly wait, so they overlap. A port's CM class has one owner, so guest a gives each
//! its own lane: a Soft-RoCE device on a macvlan, in a subnet of its own.

use madstack_tests::lab::{Kernel, Lab};

use crate::cm::{assert_pinged, assert_served};

// The neighbours are fixed. Linux gives one up after three lost probes, and fails the connection.
const OURS: &str = r#"
# The device on eth0 would have the addresses of every lane.
rdma link delete rxe0
load-module macvlan
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
lane() {
    ip -batch - <<END
link add lane$1 link eth0 address 52:54:00:00:01:0$1 up type macvlan
address add ${2}1/$3 dev lane$1
neighbour add ${2}2 lladdr 52:54:00:00:00:0b dev lane$1
END
    rdma link add rxe$1 type rxe netdev lane$1
    until [[ $(madstack ports) == *${2}1* ]]; do sleep 0.1; done
}
each_lane lane
loss 10
meet lossy

# A close is remembered for 88 s, and for 117 s with the longer ACK timeout of Linux 6.1.
end='--count 200 --linger 120s --json'
madstack ping 10.0.1.2:7471 --window 16 $end >ping-ipv4.json & jobs=$!
madstack ping [2001:db8:2::2]:7471 --window 16 $end >ping-ipv6.json & jobs+=" $!"
madstack listen 10.0.3.1:7471 $end >listen-ipv4.json 2>ipv4.err & jobs+=" $!"
madstack listen [2001:db8:4::1]:7471 $end >listen-ipv6.json 2>ipv6.err & jobs+=" $!"
wait-for-text ipv4.err listening
wait-for-text ipv6.err listening
meet listening
for job in $jobs; do wait $job; done
"#;

const KERNEL: &str = r#"
lane() {
    ip -batch - <<END
address add ${2}2/$3 dev eth0
neighbour add ${2}1 lladdr 52:54:00:00:01:0$1 dev eth0
END
}
each_lane lane
kernel-cm
rate server 7471 400 & jobs=$!
wait-for-listener 7471
loss 10
meet lossy

meet listening
rate client 10.0.3.1 7471 200 16 & jobs+=" $!"
rate client 2001:db8:4::1 7471 200 16 & jobs+=" $!"
for job in $jobs; do wait $job; done
"#;

/// Calls a function with each lane's number, subnet and prefix length.
const LANES: &str =
    "each_lane() { $1 1 10.0.1. 24; $1 2 2001:db8:2:: 64; $1 3 10.0.3. 24; $1 4 2001:db8:4:: 64; }";

#[test]
fn with_linux_6_12() {
    check(Kernel::V6_12);
}

#[test]
fn with_linux_6_1() {
    check(Kernel::V6_1);
}

fn check(kernel: Kernel) {
    let lab = Lab::new(format!("loss-{kernel}")).kernel(kernel).mostly_idle();
    let lab = lab.a([LANES, OURS].concat()).b([LANES, KERNEL].concat());
    let run = lab.run();
    for family in ["ipv4", "ipv6"] {
        let [ping, listen] = ["ping", "listen"].map(|it| run.json(&format!("{it}-{family}.json")));
        assert_pinged(&ping, 200);
        assert_served(&listen, 200);
        // The requester may see no duplicate: Linux repeats a REP only if both RTUs are lost.
        for (report, group, kind) in [
            (&ping, "cm_tx_retries", "req"),
            (&listen, "cm_tx_retries", "rep"),
            (&listen, "cm_rx_duplicates", "dreq"),
        ] {
            let count = report["counters"][group][kind].as_u64().unwrap();
            assert!(count > 0, "nothing was lost: {report}");
        }
        for report in [ping, listen] {
            let tables = report["tables"].as_object().unwrap();
            assert!(!tables.is_empty() && tables.values().all(|size| size == 0), "{report}");
        }
    }
}
