# shellcheck shell=bash
# Clients of the daemon on hca_a join a group. They run as a user who cannot open umad.

GROUP=ff12:4001:ffff::f01:203 # 239.1.2.3 in rdma_cm's UDP port space
network madstack claim hca_a --
chmod 600 /dev/infiniband/umad*
daemon-cm claimed

joins() {
    setpriv --reuid 65534 --regid 65534 --clear-groups env -C /tmp ib-peer join $GROUP >"$1" &
    wait-for-text "$1" joined
}

is_member() { [[ $(saquery -C hca_a --smkey 1 MCMR --mgid $GROUP) == *"$A_GID"* ]]; }
stays_member() { sleep 1 && is_member; }

is_gone_within() {
    SECONDS=0
    while is_member; do ((SECONDS < $1)) || return; sleep 0.2; done
}

echo the membership lasts as long as any client has it, also across a restart
joins first.txt
first=$!
joins second.txt
second=$!
joins third.txt
madstack connections >connections.txt
kill -KILL $first
stays_member
kill -KILL "$(</run/daemon.pid)"
rm /run/daemon.pid
kill -KILL $second
daemon-cm claimed
sleep 4
is_member

echo a subnet manager that restarts in place is noticed
subnet
SECONDS=0
wait-for-text third.txt restored
echo $SECONDS >noticed.txt
is_member
touch /tmp/stop
wait $!
rm /tmp/stop
is_gone_within 5

echo our leave waits for the kernel
reach 10.0.0.1
cm-peer join 10.0.0.1 239.1.2.3 >kernel.txt &
kernel=$!
wait-for-text kernel.txt joined
joins beside-kernel.txt
kill -KILL $!
stays_member
kill $kernel
is_gone_within 5
cm-peer join 10.0.0.1 239.9.9.9 >other-group.txt &
kernel=$!
wait-for-text other-group.txt joined
joins beside-other.txt
kill -KILL $!
stays_member
kill $kernel
is_gone_within 15

echo with no daemon, listen stays until a requester under loss has finished
daemon-cm stop
rm -r /run/madstack
madstack listen 7471 -C hca_a --count 30 2>listen.err >listen.txt &
wait-for-text listen.err listening
pair loss 10
peer cm-peer connect 10.0.0.1 7471 30 >requester.txt
pair loss 0
kill $!
wait $!
cat /sys/class/infiniband/hca_b/ports/1/cm_rx_msgs/drep >dreps.txt
