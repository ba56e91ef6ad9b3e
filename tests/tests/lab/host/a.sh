# shellcheck shell=bash
# Guest a does the same on the kernel's CM and on ours. b.sh is its peer, always on the kernel's.

load-module 8021q macvlan bonding veth dummy sch_mqprio
ip link del bond0 # The module makes one.
map='egress-qos-map 0:3 2:5 4:1 6:6'

# pod NAME ADDRESS TYPE...: a namespace whose eth0 is stacked on ours.
pod() {
    ip netns add "$1"
    ip link add link eth0 name new netns "$1" type "${@:3}"
    ip -n "$1" link set new name eth0
    ip -n "$1" -batch - <<<"link set lo up"$'\n'"link set eth0 up"$'\n'"address add $2 dev eth0"
}
ip -batch - <<END
link add link eth0 name v10 type vlan id 10 $map
link add link v10 name m10 type macvlan
link add other type dummy
address add 10.1.0.1/24 dev v10
address add 2001:db8:10::1/64 dev v10 nodad
address add 10.2.0.1/24 dev m10
address add 10.3.0.1/24 dev other
link set v10 up
link set m10 up
link set other up
END
# shellcheck disable=SC2086
pod red 10.11.0.1/24 vlan id 11 $map
pod green 10.12.0.1/24 macvlan
# Any user can make this one, which has the names and the addresses of the others.
ip netns add forged
ip -n forged -batch - <<END
link add eth0 type dummy
link set eth0 up
link set lo up
address add $SELF/24 dev eth0
address add 10.11.0.1/24 dev eth0
END
ip netns add empty

# A bond whose links have addresses of their own, with a VLAN and a device.
add_bond() {
    ip -batch - <<END
link add bond0 type bond mode active-backup fail_over_mac active
link add one address 02:00:00:00:00:01 type dummy
link add two address 02:00:00:00:00:02 type dummy
link set one master bond0
link set two master bond0
link set bond0 up
link add link bond0 name v20 type vlan id 20 $map
link set v20 up
address add 10.20.0.1/24 dev v20
address add 10.4.0.1/24 dev bond0
neighbour add 10.4.0.9 lladdr 02:00:00:00:00:09 dev bond0
END
    rdma link add rxe9 type rxe netdev bond0
}

# check CM COMMAND...: all steps, where COMMAND puts a program on that CM.
check() {
    local cm=$1 on=("${@:2}") tos steps=()
    for tos in '' 0 8 16 24 104 106 255; do steps+=("route=10.1.0.2,$tos"); done
    "${on[@]}" probe-host "${steps[@]}" route=2001:db8:10::2,104 route=10.2.0.1,16 "route=$PEER,104" \
        route=10.1.0.2,,10.1.0.1 route=10.3.0.1 route=203.0.113.1 bind=10.3.0.1 bind=10.11.0.1 >"$cm.paths"

    mount -t configfs none /sys/kernel/config
    mkdir /sys/kernel/config/rdma_cm/rxe0
    echo 106 >/sys/kernel/config/rdma_cm/rxe0/ports/1/default_roce_tos
    "${on[@]}" probe-host route=10.1.0.2 route=10.1.0.2,0 route=10.1.0.2,16 >"$cm.default-tos"
    [[ $cm == kernel ]] || madstack ports --json -C rxe0 >ports.json
    meet server
    "${on[@]}" ucmatose -s 10.1.0.2 -p 7100 -C 2 -S 400 >/dev/null
    echo 0 >/sys/kernel/config/rdma_cm/rxe0/ports/1/default_roce_tos
    rmdir /sys/kernel/config/rdma_cm/rxe0
    umount /sys/kernel/config
    meet server
    "${on[@]}" ucmatose -s 10.1.0.2 -p 7100 -C 2 -S 400 -t 16 >/dev/null

    # One thread, with one channel, makes IDs in each namespace in turn.
    steps=(bind={"$SELF",10.11.0.1,10.12.0.1} route={"$SELF",10.11.0.1,"10.11.0.1,104",10.12.0.1} listen=0.0.0.0)
    "${on[@]}" probe-host "${steps[@]}" netns=red "${steps[@]}" netns=green "${steps[@]}" \
        netns=forged "${steps[@]}" netns=empty bind=0.0.0.0 "route=$PEER" listen=0.0.0.0 >"$cm.namespaces"

    chmod 666 /dev/infiniband/{rdma_cm,uverbs*}
    {
        "${on[@]}" probe-host port=564 uid=65534 port=565 port=1024
        setpriv --reuid 65534 --{inh,ambient}-caps=+net_bind_service "${on[@]}" probe-host port=566
        setpriv --bounding-set=-net_bind_service "${on[@]}" probe-host port=567
        setpriv --reuid 65534 unshare --map-root-user "${on[@]}" probe-host port=568
    } >"$cm.low-ports"

    "${on[@]}" rate server 7000 100 &
    until { rdma resource show cm_id && madstack connections; } 2>&1 | grep -q 'LISTEN.*:7000'; do sleep 0.2; done
    meet listening
    meet asked
    kill $!

    "${on[@]}" probe-host route=10.20.0.1,104 listen=10.4.0.1 route=10.4.0.9 route=10.4.0.1 bind=10.1.0.1 \
        'after=ip link set bond0 type bond active_slave two' \
        'after=tc qdisc add dev bond0 root mqprio num_tc 3 map 2 0 1 0 0 0 2 queues 1@0 1@1 1@2 hw 0 &&
               ip neighbour replace 10.4.0.9 lladdr 02:00:00:00:00:99 dev bond0' \
        route=10.20.0.1,{0,104,24} \
        'after=rdma link del rxe9 &' >"$cm.changes"
    while [[ -e /sys/class/infiniband/rxe9 ]]; do sleep 0.2; done
    ip -batch - <<<$'link del bond0\nlink del one\nlink del two'
}

add_bond
kernel-cm
check kernel env

no-kernel-cm
add_bond
madstack claim rxe0 rxe9 -- kernel-cm
daemon-cm claimed
check ours madstack run --

# The daemon holds no namespace that has no client.
ip netns del red
SECONDS=0
until ip link add link eth0 name v11 type vlan id 11 2>/dev/null; do
    ((SECONDS < 30))
    sleep 0.2
done
cp /tmp/daemon.log .
