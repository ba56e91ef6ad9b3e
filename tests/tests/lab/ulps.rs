//! Real queue pairs on Soft-RoCE: madstack-verbs against the kernel's CM, and ipoib-cm.

use madstack_tests::lab::{Guest, Lab, Run};
use madstack_tests::{paths, tshark};

const COMMON: &str = r#"
until_true() {
    local deadline=$((SECONDS + 90))
    until eval "$1"; do
        if ((SECONDS > deadline)); then echo "never true: $1" >&2; return 1; fi
        /busybox/sleep 0.1
    done
}
has() { /busybox/grep -qs "$@"; }
step() { meet step; echo "$SECONDS s: $*"; }
serve() {
    "${@:2}" >$1 &
    server=$!
    until_true "has listening $1"
}
start_ipoib() {
    load-module tun
    ipoib-cm ib0 --beside-kernel "${@:2}" 2>ipoib-$NAME.txt &
    ipoib=$!
    until_true "has serving ipoib-$NAME.txt"
    ip address add 10.9.0.$1/24 dev ib0
    ip address add fd09::$1/64 dev ib0 nodad
    ip link set ib0 up
}
# Each side has a packet waiting when it goes on.
open_at_once() {
    kill -STOP $ipoib
    /busybox/ping -c 1 -W 90 $1 &
    until_true 'has OutType8 /proc/net/snmp'
    step simultaneous open
    kill -CONT $ipoib
    wait $!
    step both are open
    ipoib-cm --counters ib0 >opened-$NAME.json
}
"#;

/// madstack. The kernel's CM is not loaded until ipoib-cm runs beside it.
const A: &str = r#"
serve copy.txt rdma-copy receive $SELF:7000 /tmp/copy
step file; wait $server
/busybox/md5sum </tmp/copy >copy.md5

step rdma_server and udaddy listen
rdma-hello connect $PEER:7471 >connect.txt
rdma-hello lookup $PEER:7174 >lookup.txt
serve accept.txt rdma-hello accept [::]:7471
step rdma_client; wait $server
serve answer.txt rdma-hello answer [::]:7174
step udaddy; wait $server

# Once the REQ is in, all that comes from the UDP port of Soft-RoCE's QP1 is lost, but no data.
serve lost-rtu.txt rdma-hello accept [::]:7471
kill -STOP $server
packets=/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts
before=$(<$packets)
step lost RTU
until_true '(($(<$packets) > before))'
ip -batch - <<END
rule add pref 2 lookup local
rule delete pref 0
rule add pref 1 ipproto 17 sport 55410 blackhole
END
kill -CONT $server
until_true 'has established lost-rtu.txt'
ip rule delete pref 1
wait $server

kernel-cm
printf '\xef\xbb\xbf# peers\r\n10.9.0.2\t%s 4F\r\nFD09::2 %s 0x4f\r\n' $PEER $PEER >/tmp/peers
start_ipoib 1 --peers /tmp/peers
open_at_once 10.9.0.2
count() { ipoib-cm --counters ib0 | /busybox/sed -n "s/.*\"$1\": \([0-9]*\).*/\1/p"; }
reach() { until_true '/busybox/ping -c 1 -W 2 10.9.0.2'; }
# Sends until a counter has risen.
provoke() {
    local before=$(count $1)
    until_true "for _ in {1..$2}; do echo >/dev/udp/10.9.0.2/9; done; ((\$(count $1) > $before))"
}
until_true '/busybox/ping -c 1 -W 5 -s 60000 fd09::2'

/busybox/nc -l -p 5000 </dev/null | /busybox/md5sum >tcp.md5 &
until_true 'has ":1388 " /proc/net/tcp /proc/net/tcp6'
step TCP; wait $!

reach
step TCP is over; step the receiver is stopped
provoke rnr_retry_exceeded 100
step it goes on
reach

loss 100
provoke retry_exceeded 1
echo >/dev/udp/10.9.0.2/9
loss 0
reach

ipoib-cm --counters ib0 >counters.json
kill $ipoib; wait $ipoib
test ! -e /sys/class/net/ib0
step a has left
"#;

/// The kernel's CM, and madstack where only madstack speaks the protocol.
const B: &str = r#"
/busybox/head -c 4500001 /dev/urandom >/tmp/file
/busybox/md5sum </tmp/file >file.md5
step file
rdma-copy send $PEER:7000 /tmp/file

kernel-cm
rdma_server -s $SELF -p 7471 & rc=$!
udaddy -C 1 & ud=$!
wait-for-listener 7471; wait-for-listener 7174
step rdma_server and udaddy listen; wait $rc; wait $ud
step rdma_client; rdma_client -s $PEER6 -p 7471
step udaddy; udaddy -C 1 -s $PEER
step lost RTU; rdma_client -s $PEER -p 7471

start_ipoib 2 -v --qpn 4f --peer 10.9.0.1=$PEER --peer fd09::1=$PEER
open_at_once 10.9.0.1
step TCP
/busybox/cat /tmp/file >/dev/tcp/10.9.0.1/5000
step TCP is over
kill -STOP $ipoib
step the receiver is stopped; step it goes on
kill -CONT $ipoib
step a has left
kill -INT $ipoib; wait $ipoib
"#;

#[test]
fn data_flows_over_our_connections() {
    for program in ["rdma-copy", "rdma-hello", "ipoib-cm"] {
        paths::program(program);
    }
    let run = Lab::new("ulps").a([COMMON, A].concat()).b([COMMON, B].concat()).run();
    assert_eq!(run.read("copy.md5"), run.read("file.md5"));
    check_exchanges_with_the_kernel(&run);
    check_ipoib(&run);
    assert!(tshark::assert_no_malformed_mad(&run.pcap()) > 0);
}

fn check_exchanges_with_the_kernel(run: &Run) {
    for (file, line) in [
        ("connect.txt", "receive 1 of 16 bytes: success"),
        ("accept.txt", "receive 1 of 16 bytes: success"),
        ("lookup.txt", "receive 1 of 100 bytes: success"),
        ("answer.txt", "receive 1 of 100 bytes: success"),
        ("lost-rtu.txt", "established by QpNotice"),
    ] {
        assert!(run.read(file).contains(line), "{file}: {}\n{run}", run.read(file));
    }
    let kernels = run.log(Guest::B);
    for (line, times) in
        [("rdma_server: end 0", 1), ("rdma_client: end 0", 2), ("return status 0", 2)]
    {
        assert_eq!(kernels.matches(line).count(), times, "{line}\n{run}");
    }
}

fn check_ipoib(run: &Run) {
    for guest in [Guest::A, Guest::B] {
        let opened = run.json(&format!("opened-{guest}.json"));
        for (successes, failures) in
            [("connects", "connect_failures"), ("accepts", "accept_failures")]
        {
            assert!(
                opened[successes].as_u64() >= Some(1) && opened[failures] == 0,
                "{guest}: {opened}"
            );
        }
    }
    assert_eq!(run.read("tcp.md5"), run.read("file.md5"));

    let counters = run.json("counters.json");
    for (name, least) in
        [("retry_exceeded", 1), ("rnr_retry_exceeded", 1), ("connects", 3), ("rx_bytes", 4_500_001)]
    {
        assert!(counters[name].as_u64() >= Some(least), "{name}: {counters}");
    }
    assert_eq!(counters["completion_errors"], 0);
    let (quiet, verbose) = (run.read("ipoib-a.txt"), run.read("ipoib-b.txt"));
    assert!(quiet.lines().count() == 1 && quiet.contains("serving ib0"), "{quiet}");
    assert!(verbose.contains("disconnected by the peer") && !verbose.contains("WARN"), "{verbose}");
}
