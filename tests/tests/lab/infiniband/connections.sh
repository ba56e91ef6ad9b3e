# shellcheck shell=bash
# Connections and lookups between hca_a and the kernel's CM on hca_b. With SUBJECT=kernel, hca_a has
# the kernel's CM too, and so shows which attributes its queue pairs should get.

port=7000
if [[ $SUBJECT == kernel ]]; then
    network
    subject() { cm-peer "$@"; }
else
    network madstack claim hca_a --
    printf '10.0.0.1 %s\n10.0.0.2 %s\n' "$A_GID" "$B_GID" >/tmp/map
    daemon-cm claimed
    subject() { ib-peer cm "$@"; }
fi

# to_peer NAME ADDRESS COUNT [sidr] and from_peer NAME ADDRESS COUNT [sidr]
to_peer() {
    listens "$1.peer-listens" peer cm-peer listen :: $((++port)) "${@:3}"
    subject connect "$2" $port "${@:3}" >"$1.connects"
    wait $!
}

from_peer() {
    local bound=::
    [[ $2 != *,* ]] || bound=ib
    listens "$1.listens" subject listen $bound $((++port)) "${@:3}"
    peer cm-peer connect "$2" $port "${@:3}" >"$1.peer-connects"
    wait $!
}

# each_way NAME PREFIX: a connection and a lookup in each role. The two addresses end in 1 and 2.
each_way() {
    echo "$1"
    to_peer "$1" "${2}2" 1
    from_peer "$1" "${2}1" 1
    [[ $SUBJECT == kernel ]] && return
    to_peer "$1-sidr" "${2}2" 1 sidr
    from_peer "$1-sidr" "${2}1" 1 sidr
}

each_way ipv4 10.0.0.
each_way ipv6 2001:db8::
each_way full-member 10.5.0.
each_way limited-member 10.6.0.

if [[ $SUBJECT != kernel ]]; then
    echo by GID and LID
    for kind in '' sidr; do
        to_peer "gid$kind" "$A_GID,$B_GID" 1 $kind
        to_peer "lid$kind" 1 1 $kind
        from_peer "gid$kind" "$B_GID,$A_GID" 1 $kind
    done
    listens ipv4-only.txt peer cm-peer listen 10.0.0.2 7471 5
    madstack ping --lid 1:7471 -C hca_a 2>unmapped.err && exit 1
    for target in "--lid 1" "--gid $B_GID" 10.0.0.2; do
        # shellcheck disable=SC2086 # It is a flag and its address.
        madstack ping $target:7471 -C hca_a --address-map /tmp/map >/dev/null
    done
    echo 'address_map = "/tmp/map"' >/tmp/daemon.toml
    daemon-cm claimed --config /tmp/daemon.toml
    madstack ping --lid 1:7471 >/dev/null
    madstack ping --gid "$B_GID:7471" >/dev/null
    wait $!
    daemon-cm claimed
    listens pkey.txt peer cm-peer listen :: 7472 1
    madstack ping --lid 1:7472 --pkey 8005 >/dev/null
    wait $!

    echo at 10% loss
    pair loss 10
    # The kernel's listener leaves at once, and then answers DREQs all the same.
    to_peer loss 10.0.0.2 20
    from_peer loss 10.0.0.1 20
    from_peer loss-sidr 10.0.0.1 10 sidr
    # Linux takes each repeat of a lookup that it has answered for a new one.
    listens loss-sidr.peer-listens ip netns exec peer cm-peer listen :: 7473 1000 sidr
    subject connect 10.0.0.2 7473 20 sidr >loss-sidr.connects
    kill $!
    pair loss 0

    echo connections that are open while the LIDs change
    listens moved.peer-listens peer cm-peer listen :: 7474 3
    listener=$!
    madstack ping 10.0.0.2:7474 --count 3 --window 3 --hold 1h --deadline 20s --json >moved.json &
    held=$!
    until (($(madstack connections | grep -c ESTABLISHED || :) == 3)); do sleep 0.2; done
fi

printf 'qos-levels\nqos-level\nname: default\nsl: 3\nend-qos-level\nend-qos-levels\n' >/tmp/qos
start-sm stop
printf '0x00005eef100000a1 0x0020 0x0023\n\n0x00005eef100000b1 0x0010 0x0013\n\n' >/tmp/guid2lid
subnet --lmc 2 --qos --qos_policy_file /tmp/qos
if [[ $SUBJECT != kernel ]]; then
    kill $held
    wait $held
    wait $listener
fi
reach 10.0.0.1
each_way new-lids-lmc-sl 10.0.0.

pair hop_limit 1
daemon_restarts() { [[ $SUBJECT == kernel ]] || daemon-cm claimed; }
daemon_restarts
each_way grh 10.0.0.

# IPoIB has to forget its paths that have no GRH, or ARP would fail once the neighbour is stale.
ip link set ib0 down
peer ip link set ib1 down
ip link set ib0 up
peer ip link set ib1 up
reach 10.0.0.1
pair grh_required 1
reach 10.0.0.1
daemon_restarts
each_way grh-required 10.0.0.
if [[ $SUBJECT != kernel ]]; then
    # Nor do we need the subnet manager to know that.
    pair hop_limit 0
    daemon_restarts
    to_peer grh-unannounced 16 1
fi
