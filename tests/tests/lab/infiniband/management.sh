# shellcheck shell=bash
# Our fabric commands beside infiniband-diags, on hca_a. OpenSM runs on hca_b, at LID 1.

# both NAME THEIR-COMMAND -- OUR-ARGUMENT...
both() {
    local name=$1 theirs=()
    while shift && [[ $1 != -- ]]; do theirs+=("$1"); done
    "${theirs[0]}" -C hca_a "${theirs[@]:1}" >"$name.theirs"
    madstack "${@:2}" -C hca_a >"$name.ours"
}

by_route() {
    both "$1-nodeinfo" smpquery -D nodeinfo 0,1 -- query -D nodeinfo 0,1 --json
    both "$1-portinfo" smpquery -D portinfo 0,1 1 -- query -D portinfo 0,1 1 --json
    both "$1-own-portinfo" smpquery -D portinfo 0 1 -- query -D portinfo 0 1 --json
    both "$1-topology" ibnetdiscover -- discover
}

perfqueries() { perfquery -C hca_a 1 1 && perfquery -C hca_a -x 1 1; }

by_route before
madstack counters -C hca_a 2>counters-before.err && exit 1

start-sm --sweep 0
by_route after
both by-lid smpquery portinfo 1 1 -- query portinfo 1 1 --json
both node-record saquery NR 1 -- query node 1 --json
both path-record saquery --src-to-dst 2:1 -- query path 2 1 --json
perfqueries >perfquery-before.txt
madstack counters 1 1 -C hca_a --json >counters.json
perfqueries >perfquery-after.txt

echo an idle daemon seldom asks the firmware
daemon-cm claimed
sleep 4
pair queries 0
sleep 10
pair queries >idle-queries.txt

echo a port that requires a GRH
daemon-cm stop
pair grh_required 1
madstack query node -C hca_a --json >grh-nodes.json
madstack counters 1 1 -C hca_a --timeout 100ms --json >grh-counters.json
pair grh_required 0

echo a limited member of the default partition
echo 'Default=0x7fff : ALL=limited, SELF=full;' >/tmp/partitions
start-sm --sweep 0 --Pconfig /tmp/partitions
madstack counters -C hca_a --timeout 100ms 2>limited.err && exit 1
# With no peer to connect to, a healthy host gets the status of a partial result.
madstack selftest -C hca_a --timeout 100ms --json >limited-selftest.json || (($? == 3))

echo every path is listed, also under loss
start-sm --sweep 0 --lmc 4 --reassign_lids
madstack query path -C hca_a --json >lmc-4.json
start-sm --sweep 0 --lmc 7 --reassign_lids
pair loss 2
madstack query path fe80::5eef:1000:b1 -C hca_a --json >lmc-7.json
pair loss 0
perfquery -C hca_a >after-loss.txt
