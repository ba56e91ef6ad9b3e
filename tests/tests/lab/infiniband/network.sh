# shellcheck shell=bash
# IPoIB in three partitions. The kernel's CM serves hca_b, whose interfaces are in the namespace `peer`.
#
#   partition   hca_a                  hca_b
#   default     10.0.0.1, 2001:db8::1  10.0.0.2, 2001:db8::2
#   5           10.5.0.1               10.5.0.2
#   6           10.6.0.1, limited      10.6.0.2
#
# Both ports are in partition 4 too, which has no IPoIB. OpenSM chooses that one if it is free to.

# shellcheck disable=SC2034 # The scripts that follow use them.
A_GID=fe80::5eef:1000:a1 B_GID=fe80::5eef:1000:b1
peer() { ip netns exec peer "$@"; }

cat >/tmp/partitions <<'END'
Default=0x7fff, ipoib : ALL=full;
Bare=0x4 : ALL=full;
Full=0x5, ipoib : ALL=full;
Limited=0x6, ipoib : 0x00005eef100000a1=limited, 0x00005eef100000b1=full;
END

# subnet [FLAG...]: starts or restarts OpenSM.
subnet() { start-sm --sweep 0 --Pconfig /tmp/partitions "$@"; }

# reach ADDRESS...: waits until IPoIB has its groups and paths.
reach() {
    ip neighbour flush all
    ip -n peer neighbour flush all
    for address; do peer ping -c 1 -i 0.3 -w 40 "$address" >/dev/null; done
}

# network [COMMAND...]: loads the kernel's CM under COMMAND, and brings the interfaces up.
network() {
    subnet
    "$@" kernel-cm
    load-module ib_ipoib
    ip netns add peer
    ip -batch - <<END
link add link ib1 name ib5 netns peer type ipoib pkey 0x8005
link add link ib1 name ib6 netns peer type ipoib pkey 0x8006
link add link ib0 name ib5 type ipoib pkey 0x8005
link add link ib0 name ib6 type ipoib pkey 0x8006
link set ib1 netns peer
link set ib0 up
link set ib5 up
link set ib6 up
address add 10.0.0.1/24 dev ib0
address add 2001:db8::1/64 dev ib0 nodad
address add 10.5.0.1/24 dev ib5
address add 10.6.0.1/24 dev ib6
END
    ip -n peer -batch - <<END
link set lo up
link set ib1 up
link set ib5 up
link set ib6 up
address add 10.0.0.2/24 dev ib1
address add 2001:db8::2/64 dev ib1 nodad
address add 10.5.0.2/24 dev ib5
address add 10.6.0.2/24 dev ib6
END
    reach 10.0.0.1 2001:db8::1 10.5.0.1 10.6.0.1
}

# listens FILE COMMAND...: starts a listener.
listens() {
    : >"$1"
    "${@:2}" >>"$1" &
    wait-for-text "$1" listening
}
