//! Choosing ports and GIDs, following their changes, and what goes wrong with them.
//!
//! Guest a runs madstack, and guest b the kernel's CM. They are joined in three ways:
//!
//! | Way | a | b |
//! |---|---|---|
//! | `eth0` | `rxe0` | `rxe0` |
//! | VLAN 5, with a smaller MTU | `rxe0`, 198.51.100.1 | `rxe0`, 198.51.100.2 |
//! | `veth0`, a router in a namespace of a, VLAN 7 | `rxe1`, 203.0.113.1 | `rxe0`, 203.0.113.130 |

use madstack_tests::lab::{Lab, Run};
use madstack_tests::tshark;

const MADSTACK: &str = r#"
# refused NAME COMMAND...: the command must fail, and its messages go to NAME.err.
refused() {
    local name=$1
    shift
    if "$@" 2>"$name.err"; then exit 1; fi
}
nobody="setpriv --reuid 65534 --regid 65534 --clear-groups"

load-module 8021q veth
mkdir -p /var/run
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ip -batch - <<END
link add eth0.5 link eth0 up mtu 1280 type vlan id 5
address add 198.51.100.1/24 dev eth0.5
netns add router
link add veth0 up type veth peer veth1 netns router
link add eth0.7 link eth0 netns router type vlan id 7
address add 203.0.113.1/25 dev veth0
route add 203.0.113.128/25 via 203.0.113.126
END
ip -netns router -batch - <<END
link set veth1 up
link set eth0.7 up
address add 203.0.113.126/25 dev veth1
address add 203.0.113.129/25 dev eth0.7
END
ip netns exec router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
rdma link add rxe1 type rxe netdev veth0
meet ready

# We connect.
madstack ports --json >ports.json
for peer in $PEERLL%eth0 $PEERLL%eth0.5 198.51.100.2 203.0.113.130; do
    madstack ping "$peer:7471" --count 3
done
connect-each --listen 7400 $SELF:7400 [$SELF6]:7400 [$SELFLL%2]:7400 203.0.113.1:7400 \
    127.0.0.1:7400 [::1]:7400 >own.txt
connect-each --mute=192.0.2.{101..108} $PEER:7471 >mute.txt
ip route add $PEER dev veth0
connect-each --from $SELF $PEER:7471 >bound.txt
ip route del $PEER dev veth0

# An ARP request is lost before the REQ, and one before the DREQ. Asking needs no privilege.
# An early repeat would hide the loss of a MAD.
lose_arp() { ip neighbour flush dev eth0; loss 100; }
mend() { until [[ $(ip neighbour show $PEER) ]]; do kill -0 $!; done; loss 0; }
chmod 666 /dev/infiniband/umad*
lose_arp
$nobody madstack ping $PEER:7471 --hold 1m --timers linux --json >lost-arp.json &
mend
meet held
lose_arp
kill -INT $!
mend
wait $!
chmod 600 /dev/infiniband/umad*

# The kernel connects, while things change under one listener.
madstack listen 7480 --json >listen.json 2>listen.err &
listener=$!
until grep -q listening listen.err; do kill -0 $listener; sleep 0.1; done
meet listening
meet reached
ip address add 192.0.2.11/24 dev eth0
meet added
meet reached
# The new address takes the old one's place in the GID table.
ip address del 192.0.2.11/24 dev eth0
ip address add 192.0.2.12/24 dev eth0
meet replaced
meet reached
name=rxe0
until [[ -e renamed-enough ]]; do
    rdma dev set $name name rxe0_$((++renames))
    name=rxe0_$renames
    sleep 0.3
done
meet connected
rdma link del $name
rdma link add rxe0 type rxe netdev eth0
sleep 2
meet returned
meet reached
kill -INT $listener
wait $listener

refused no-smi madstack query nodeinfo
refused no-scope madstack ping $PEERLL:7471
refused no-route madstack ping [2001:db8:9::1]:7471
rdma link del rxe1
refused not-rdma madstack ping 203.0.113.130:7471
refused no-permission $nobody madstack ping $PEER:7471
$nobody madstack ports --json >no-permission.json
kernel-cm
refused ib-cm madstack listen 7480
no-kernel-cm
ip link set eth0 down
refused interface-down madstack ping $PEER:7471
refused port-down madstack ping [$PEER6]:7471
busybox rmmod ib_umad
refused no-umad madstack listen 7480
rdma link del rxe0
refused no-device madstack ping $PEER:7471
"#;

const KERNEL: &str = r#"
load-module 8021q
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ip -batch - <<END
link add eth0.5 link eth0 up mtu 1280 type vlan id 5
address add 198.51.100.2/24 dev eth0.5
link add eth0.7 link eth0 up type vlan id 7
address add 203.0.113.130/25 dev eth0.7
route add 203.0.113.0/25 via 203.0.113.129
END
kernel-cm
rate server 7471 15 &
wait-for-listener 7471
meet ready
until (($(</sys/class/infiniband/rxe0/ports/1/cm_rx_msgs/rtu) >= 15)); do
    test ! -e .a.status
    sleep 0.2
done
meet held
meet listening
wait $!

for address in $PEERLL%eth0 $PEERLL%eth0.5 198.51.100.1 203.0.113.1; do
    rate client $address 7480 2 1
done
meet reached
meet added
rate client 192.0.2.11 7480 2 1
meet reached
meet replaced
rate client 192.0.2.12 7480 2 1
meet reached
rate client $PEER 7480 300 4
touch renamed-enough
WHILE_CONNECTED='meet connected && meet returned' rate client $PEER 7480 2 1
rate client $PEER6 7480 2 1
meet reached
"#;

#[test]
fn ports_are_chosen_followed_and_refused() {
    let run = Lab::new("ports").a(MADSTACK).b(KERNEL).run();
    assert_roce_ports_have_no_smi(&run);
    assert_requests_take_the_right_way(&run);
    assert_own_addresses_are_reached(&run);
    assert_mute_neighbours_delay_nobody(&run);
    assert_a_lost_arp_request_loses_no_mad(&run);
    assert_one_listener_outlives_the_changes(&run);
    assert_each_refusal_is_one_clear_line(&run);
}

fn assert_roce_ports_have_no_smi(run: &Run) {
    for (file, count, is_ours) in [("ports.json", 2, true), ("no-permission.json", 1, false)] {
        let report = run.json(file);
        assert_eq!(report["ports"].as_array().unwrap().len(), count, "{report}");
        for port in report["ports"].as_array().unwrap() {
            let has = ["has_smi", "has_sa", "has_cm", "is_roce", "cm_available"];
            assert_eq!(has.map(|key| port[key] == true), [false, false, true, true, is_ours]);
        }
    }
}

/// Our REQs on each way must say what the kernel's say, which come the other way.
fn assert_requests_take_the_right_way(run: &Run) {
    let requests = |way: &str, port: u16| {
        let filter = format!("infiniband.cm.req.serviceid.dport == {port} && {way}");
        let names = ["pppmtu", "prim_hoplim", "prim_subnetlocal", "prim_locallid", "pkey"];
        let names = names.map(|name| format!("infiniband.cm.req.{name}"));
        tshark::fields(&run.pcap(), &filter, &names.each_ref().map(String::as_str)).unwrap()
    };
    for way in [
        "!vlan && ipv6.src == fe80::/64",
        "vlan.id == 5 && ipv6",
        "vlan.id == 5 && ip",
        "vlan.id == 7",
    ] {
        let (ours, kernels) = (requests(way, 7471), requests(way, 7480));
        assert!(ours.len() >= 3 && !kernels.is_empty(), "{way}: {ours:?} {kernels:?}");
        assert_eq!(ours[0], kernels[0], "{way}");
    }
    assert_eq!(run.read("bound.txt"), "192.0.2.2:7471 by rxe0/1\n");
    tshark::assert_no_malformed_mad(&run.pcap());
}

fn assert_own_addresses_are_reached(run: &Run) {
    let text = run.read("own.txt");
    let ports: Vec<_> = text.lines().filter_map(|line| Some(line.split_once(" by ")?.1)).collect();
    assert_eq!(ports, ["rxe0/1", "rxe0/1", "rxe0/1", "rxe1/1", "rxe0/1", "rxe0/1"], "{text}");
}

/// Had each write waited its second, the first would have failed before the connection was made.
fn assert_mute_neighbours_delay_nobody(run: &Run) {
    let text = run.read("mute.txt");
    assert!(text.starts_with("192.0.2.2:7471 by rxe0/1\n"), "{text}");
    let later = text.lines().filter(|line| line.starts_with("later: "));
    assert_eq!(later.filter(|line| line.contains("does not answer ARP")).count(), 16, "{text}");
}

fn assert_a_lost_arp_request_loses_no_mad(run: &Run) {
    let report = run.json("lost-arp.json");
    let losses = [&report["unconfirmed_disconnects"], &report["counters"]["drops"]["unreachable"]];
    assert_eq!(losses, [0, 0], "{report}");
    assert_eq!(report["counters"]["cm_tx_msgs"]["dreq"], 1, "{report}");
}

fn assert_one_listener_outlives_the_changes(run: &Run) {
    let report = run.json("listen.json");
    assert_eq!([&report["closed"], &report["failures"]], [316, 0], "{report}");
    assert_eq!(report["counters"]["drops"]["unknown_gid"], 0, "{report}");
    for address in ["192.0.2.11", "192.0.2.12"] {
        let replies = format!("infiniband.cm.rep.localqpn && ip.src == {address}");
        assert!(tshark::count(&run.pcap(), &replies).unwrap() >= 2, "{address}");
    }
}

fn assert_each_refusal_is_one_clear_line(run: &Run) {
    for (name, cause, remedy) in [
        ("no-smi", "RoCE has no SMI", "InfiniBand"),
        ("no-scope", "is link-local", "%INTERFACE"),
        ("no-route", "no route to 2001:db8:9::1", "ip route"),
        ("not-rdma", "veth0, which belongs to no RDMA port", "madstack ports"),
        ("no-permission", "no permission to open /dev/infiniband/umad0", "udev rule"),
        ("ib-cm", "librdmacm program (`modprobe -r rdma_ucm rdma_cm ib_cm`)", "--beside-kernel"),
        ("interface-down", "eth0, which is down", "ip link set eth0 up"),
        ("port-down", "rxe0/1 is down", "check its link"),
        ("no-umad", "ib_umad is not loaded", "modprobe ib_umad"),
        ("no-device", "no RDMA device", "rdma link add"),
    ] {
        let message = run.read(&format!("{name}.err"));
        assert!(message.contains(cause) && message.contains(remedy), "{name}: {message}");
        assert_eq!(message.lines().count(), 1, "{name}: {message}");
    }
}
