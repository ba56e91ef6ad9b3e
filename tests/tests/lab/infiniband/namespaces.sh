# shellcheck shell=bash
# The daemon has hca_a, and the kernel has hca_b. Each adapter has IPoIB in three partitions.
#
#   partition   ours                     the kernel's, all in `peer`
#   default     ib0 10.0.0.1, the host   ib1 10.0.0.2
#   5           10.5.0.1 in `red`        10.5.0.2
#   6           10.6.0.1 in `green`      10.6.0.2

fails() { ! "${@:2}" >/dev/null 2>"$1.err"; }
on() { ip netns exec "$@"; }

# listen NAME PORT COUNT [COMMAND...]: starts `madstack listen`, whose report goes to NAME.json.
listen() {
    "${@:4}" madstack listen "$2" --count "$3" --linger 0 --json >"$1.json" 2>"$1.err" &
    wait-for-text "$1.err" listening
}

kernel_listens() {
    on peer cm-peer listen "$@" >/tmp/peer.txt &
    wait-for-text /tmp/peer.txt listening
}

kill_daemon() {
    kill -KILL "$(</run/daemon.pid)"
    rm /run/daemon.pid
}

cat >/tmp/partitions <<'END'
Default=0x7fff, ipoib : ALL=full;
Red=0x5, ipoib : ALL=full;
Green=0x6, ipoib : ALL=full;
END
printf 'qos-match-rules\nqos-match-rule\nqos-class: 104\nqos-level-name: fast\nend-qos-match-rule\nend-qos-match-rules\n' >/tmp/qos
printf 'qos-levels\nqos-level\nname: default\nsl: 0\nend-qos-level\nqos-level\nname: fast\nsl: 5\nend-qos-level\nend-qos-levels\n' >>/tmp/qos
start-sm --Pconfig /tmp/partitions --qos --qos_policy_file /tmp/qos
madstack claim hca_a -- kernel-cm
load-module ib_ipoib

for namespace in peer red green empty; do ip netns add $namespace; done
ip -batch - <<END
link add link ib1 name ib7 type ipoib pkey 0x8007
address add 10.7.0.2/24 dev ib7
link add link ib0 name ib5 netns red type ipoib pkey 0x8005
link add link ib0 name ib6 netns green type ipoib pkey 0x8006
link add link ib1 name ib5 netns peer type ipoib pkey 0x8005
link add link ib1 name ib6 netns peer type ipoib pkey 0x8006
link set ib1 netns peer
link set ib0 up
address add 10.0.0.1/24 dev ib0
END
ip -n red -batch - <<<$'link set lo up\nlink set ib5 up\naddress add 10.5.0.1/24 dev ib5'
ip -n green -batch - <<<$'link set lo up\nlink set ib6 up\naddress add 10.6.0.1/24 dev ib6'
ip -n peer -batch - <<END
link set lo up
link set ib1 up
link set ib5 up
link set ib6 up
address add 10.0.0.2/24 dev ib1
address add 10.5.0.2/24 dev ib5
address add 10.6.0.2/24 dev ib6
END
for address in 10.{0,5,6}.0.1; do on peer ping -c 1 -w 30 "$address" >/dev/null; done
daemon-cm claimed
madstack doctor >doctor.txt

echo a container connects to the kernel
kernel_listens 10.5.0.2 7471 5
on red madstack ping 10.5.0.2:7471 --count 5 >/dev/null
wait $!
cp /tmp/peer.txt red-connects.txt

echo three namespaces listen on one port, and each gets only its own requests
listen host 7000 2
host=$!
listen red 7000 7 ip netns exec red
red=$!
listen green 7000 3 ip netns exec green
green=$!
madstack connections --json >listeners.json
on red madstack connections --json >listeners-of-red.json
on peer cm-peer connect 10.0.0.1 7000 1
on peer cm-peer connect 10.5.0.1 7000 2
on peer cm-peer connect 10.6.0.1 7000 3
wait $green
on red madstack ping 127.0.0.1:7000 >/dev/null

echo nobody reaches beyond their namespace
fails red-binds-host on red madstack listen 10.0.0.1:7001
fails kernels-address madstack listen 10.7.0.2:7001
fails red-to-host on red madstack ping 10.0.0.2:7471
fails empty-by-ip on empty madstack ping 10.0.0.2:7471
fails empty-by-loopback on empty madstack ping 127.0.0.1:7000
fails empty-by-lid on empty madstack ping --lid 2:7000
fails empty-by-gid on empty madstack ping --gid fe80::5eef:1000:a1:7000

echo a peer in partition 5 claims to be in the default one
ip -n peer route add 10.5.0.1 dev ib5 src 10.0.0.2
ip -n peer address add 10.0.0.2/32 dev ib5
on peer cm-peer connect 10.5.0.1 7000 1 >forged-source.txt || :
ip -n peer route del 10.5.0.1
ip -n peer address del 10.0.0.2/32 dev ib5

echo connections and listeners outlast a restart, and a request waits for a paused listener
kernel_listens 10.5.0.2 7472 3
peer=$!
ip netns exec red madstack ping 10.5.0.2:7472 --count 3 --window 3 --hold 1h --json >held.json &
held=$!
until (($(madstack connections | grep -c ESTABLISHED) == 3)); do sleep 0.2; done
kill -STOP $red $held
kill_daemon
daemon-cm claimed
on peer cm-peer connect 10.5.0.1 7000 4 &
sleep 2
kill -CONT $red $held
wait $!
wait $red
kill $held
wait $held $peer

echo the host is still reached by LID, and a ToS is the QoS class of its paths
madstack ping --lid 2:7000 -C hca_a >/dev/null
wait $host
ib-peer levels 10.0.0.2:7000 0 104 >levels.txt

echo a namespace that goes is freed, even if its client was killed with connections open
kernel_listens 10.6.0.2 7473 1
peer=$!
ip netns exec green madstack ping 10.6.0.2:7473 --hold 1h >/dev/null &
until madstack connections | grep -q ESTABLISHED; do sleep 0.2; done
ip netns del green
kill -KILL $!
wait $peer
SECONDS=0
until madstack stats --prometheus | grep -q '^madstack_daemon_namespaces 0' && [[ -e /sys/class/net/ib6 ]]; do
    ((SECONDS < 30))
    sleep 0.2
done
cp /tmp/{daemon,opensm}.log .
