# shellcheck shell=bash
# Guest b, where the kernel has the CM class. ours.sh has the same steps.

end_step() {
    meet ended
    kernel-counters >"$1.kernel.json"
    meet counted
}

serve() {
    rate server "$1" "$2" &
    wait-for-listener "$1"
}

connections_on() { rdma resource show cm_id | grep -cE "state CONNECT .*src-addr [^ ]*:$1 "; }

# wait_for_rtus COUNT: waits until that many have come since the kernel's CM was loaded.
wait_for_rtus() {
    until (($(</sys/class/infiniband/rxe0/ports/1/cm_rx_msgs/rtu) >= $1)); do sleep 0.05; done
}
rtus() { cat /sys/class/infiniband/rxe0/ports/1/cm_rx_msgs/rtu; }

meet listening
if madstack ping "$PEER:7472" 2>no-listener-of-ours.err; then exit 1; fi
client "$PEER:7471" >client.txt

kernel-cm
serve 7471 420
meet kernel
for step in ping-ipv4 ping-ipv6 ping-link-local; do end_step $step; done
wait $!
serve 7473 20
before=$(rtus)
end_step no-listener

# The three clients are connected at once, and stay so while the malformed MADs arrive.
meet listening
export LINK_LOCAL="WHILE_CONNECTED='send-malformed $PEER' rate client $PEERLL%eth0 7471 20 4"
export IPV6="WHILE_CONNECTED=\$LINK_LOCAL rate client $PEER6 7471 200 16"
WHILE_CONNECTED=$IPV6 rate client "$PEER" 7471 200 16 >rate.txt
meet closed
end_step listen

wait_for_rtus $((before + 20))
meet held
wait $!
end_step ping-stopped

# The REJ shows that the listener has read the RTUs that went before.
meet listening
WHILE_CONNECTED="! rate client $PEER 7472 1 1 2>rejected.err && meet held && meet stopped" \
    rate client "$PEER" 7473 20 4
end_step listen-stopped

stdbuf -oL sidr-peer serve 7474 100 >kernel-serves.txt &
wait-for-listener 7474
meet listening
meet asked
kill $!
wait $! || true
meet listening
for address in "$PEER" "$PEER6"; do
    sidr-peer ask "$address" 7475 hello
    sidr-peer ask "$address" 7474 hello
    sidr-peer ask "$address" 7474 refuse
done >kernel-asks.txt

serve 7476 1000
before=$(rtus)
meet listening
wait_for_rtus $((before + 50))
meet held
meet ended
connections_on 7476 >left-by-the-killed

rping -s -p 7174 &>rping-to-selftest.txt &
wait-for-listener 7174
meet listening
meet listening
# Its peer left before any data had moved, so it has no clean way to end.
kill $! || true
wait $! || true
ucmatose -s "$PEER6" -p 7477 -C 0 >ucmatose.txt
madstack selftest "$PEER:7471" --beside-kernel >selftest-beside-b.txt

meet listening
stdbuf -oL rping -c -a "$PEER" -p 7174 -v >/tmp/rping &
wait-for-text /tmp/rping "ping data"
madstack ping "$PEER:7174" --beside-kernel --count 50 --window 16 --json >beside-ping.json
: >/tmp/rping
until grep -aq "ping data" /tmp/rping; do kill -0 $! && sleep 0.05; done
kill $!
meet ended
