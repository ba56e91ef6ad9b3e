# shellcheck shell=bash
# Guest b, where the kernel has the CM class. ours.sh has the same steps.

# Opens and closes connections to the daemon until the file NAME.enough is there.
keep_connecting() {
    until [[ -e $1.enough ]]; do
        rate client "$PEER" 7471 20 2 >/dev/null
        echo round >>"$1.kernel"
    done
}

# Those of the 1,000 that are open.
held() { rdma resource show cm_id | grep -cE "state CONNECT .*-addr [^ ]*:748[12]( |$)" || true; }

count() {
    held >"$1.held"
    kernel-counters >"$1.json"
}

kernel-cm
rate server 7473 60000 &
rate server 7481 500 &
server=$!
wait-for-listener 7473
wait-for-listener 7481
meet listening
meet traffic
keep_connecting rename
meet renamed

meet returned
rate client "$PEER" 7471 10 2 >returned.txt
meet served

# The window takes all 500, since they close in an order that is not the one of `rate`.
WHILE_CONNECTED='touch /tmp/held; until [ -e /tmp/closed ]; do sleep 1; done' \
    rate client "$PEER" 7482 500 500 >/dev/null &
client=$!
SECONDS=0
until [[ -e /tmp/held ]] && (($(held) == 1000)); do
    ((SECONDS < 150))
    sleep 1
done
meet held
keep_connecting kills
meet killed
count after-kills
meet counted
meet terminated
count after-sigterm
meet counted
wait $server
until (($(held) == 0)); do sleep 0.5; done
count after-close
touch /tmp/closed
wait $client
meet closed
meet ended
