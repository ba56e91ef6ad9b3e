# shellcheck shell=bash
# Guest a, where the daemon has the CM class. kernel.sh has the same steps.

alice=(setpriv --reuid 1001 --regid 1001 --clear-groups)
bob=(setpriv --reuid 1002 --regid 1002 --clear-groups)
folder=/run/madstack

step() { echo "$1 at $SECONDS s" && meet "$1"; }

# fails NAME COMMAND...: the command must exit with 1, and leaves NAME.err.
fails() {
    local status=0
    "${@:2}" >/dev/null 2>"$1.err" || status=$?
    ((status == 1))
}

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
    local end=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < end))
        sleep 0.1
    done
}

stop() { kill -TERM "$1" && wait "$1"; }

start_daemon() {
    madstack daemon "$@" 2>>daemon.log &
    daemon=$!
}

# listen NAME PORT USER...
listen() {
    "${@:3}" madstack listen "$2" --json >"$1.json" 2>"$1.err" &
    wait-for-text "$1.err" listening
}

# Opens and closes connections to the kernel until the file NAME.enough is there.
keep_connecting() {
    until [[ -e $1.enough ]]; do
        "${bob[@]}" madstack ping "[$PEER6]:7473" --count 40 --window 2 >/dev/null
        echo round >>"$1.ours"
    done
}

has_counted() { (($(cat "$folder/$1/ports/1/$2") + 0 >= $3)); }
warnings() { grep -c WARN daemon.log || true; }

mount -t tmpfs -o size=32m,mode=755 tmpfs /run
start_daemon
daemon-user await
madstack doctor >doctor-without.txt 2>&1 || echo "status $?" >>doctor-without.txt

# Two users in both roles against the kernel, while the device is renamed.
listen alice-listens 7471 "${alice[@]}"
alices_listener=$!
listen bob-listens 7482 "${bob[@]}"
bobs_listener=$!
step listening
"${alice[@]}" madstack ping "$PEER:7473" --count 30 --window 8 --hold 1h --json >renamed.json &
held=$!
within 60 has_counted rxe0 cm_tx_msgs/rtu 30
keep_connecting rename &
traffic=$!
step traffic
within 60 has_counted rxe0 cm_rx_msgs/rtu 10
within 60 has_counted rxe0 cm_tx_msgs/rtu 40
rdma dev set rxe0 name ibp0s12f0
within 10 test -d $folder/ibp0s12f0 -a ! -e $folder/rxe0
touch rename.enough
wait $traffic
stop $held
step renamed
sleep 3
(cd $folder/ibp0s12f0/ports/1 && grep -r . cm_{tx_msgs,tx_retries,rx_msgs,rx_duplicates}) >counters.txt
# This REQ marks the place in the capture.
fails marker madstack ping "$PEER:7999"

# The two users with each other, and against each other.
"${bob[@]}" madstack ping "$SELF:7471" --count 10 --window 4 >/dev/null
"${alice[@]}" sidr serve 7474 1 >/dev/null 2>sidr.err &
wait-for-text sidr.err listening
"${bob[@]}" sidr ask "$SELF" 7474 hello >sidr.txt
wait $!
fails in-use "${bob[@]}" madstack listen 7471
fails low-port "${bob[@]}" madstack listen 1023
listen root-listens 1023
stop $!
"${bob[@]}" daemon-user low-source "$PEER:7473" >low-source.txt

"${alice[@]}" daemon-user connect "$PEER:7473" 4660 >victim.txt &
victim=$!
wait-for-text victim.txt connected
fails qpn-in-req "${bob[@]}" daemon-user connect "$PEER:7473" 4660
fails qpn-in-rep "${bob[@]}" sh -c 'exec daemon-user accept "[::]:7475" 4660 >/tmp/accepting' &
wait-for-text /tmp/accepting listening
fails qpn-refused madstack ping "$SELF:7475"
wait $!
{ "${alice[@]}" daemon-user owners && "${bob[@]}" daemon-user owners && daemon-user owners; } >owners.txt

# The kernel knows that the queue pairs are Alice's, whatever Bob has named.
chmod 666 /dev/infiniband/uverbs*
"${bob[@]}" daemon-user squat "$SELF:7476" >/tmp/squatting &
squatter=$!
wait-for-text /tmp/squatting named
MADSTACK_DEBUG=1 "${alice[@]}" madstack run -- rping -s -C 1 2>/tmp/rping &
wait-for-text /tmp/rping listening
"${alice[@]}" madstack run -- rping -c -a "$SELF" -C 1 -V
wait $!
kill $squatter

# The device goes and returns.
rdma link del ibp0s12f0
wait $victim
within 10 test ! -e $folder/ibp0s12f0
rdma link add rxe0 type rxe netdev eth0
within 30 madstack ping "$SELF:7471" >/dev/null 2>&1
step returned
step served

# Twenty kills, with 1,000 connections open and more being made.
"${alice[@]}" madstack ping "$PEER:7481" --count 500 --window 32 --hold 1h --json >held.json &
held=$!
step held
keep_connecting kills &
traffic=$!
for _ in {1..20}; do
    kill -KILL $daemon
    wait $daemon 2>/dev/null || true
    start_daemon
    daemon-user await
done
touch kills.enough
wait $traffic
step killed

# SIGTERM, and a session that waits for its owner.
"${alice[@]}" daemon-user session >token.txt &
absent=$!
wait-for-text token.txt holding
read -ra token <token.txt
step counted
stop $daemon
start_daemon
within 60 daemon-user owners >/dev/null
fails token "${bob[@]}" daemon-user claim "${token[@]}"
"${alice[@]}" daemon-user claim "${token[@]}"
kill $absent
step terminated
step counted
stop $held
stop $bobs_listener
step closed

# A full folder, and a read-only one.
# without_folder NAME: connects, and notes how many warnings have come since $before.
without_folder() {
    for _ in 1 2; do
        "${bob[@]}" madstack ping "$PEER:7473" --count 10 >/dev/null
        sleep 1.2
    done
    echo $(($(warnings) - before)) >"$1.warnings"
}
# The journal is still giving back the room of the closed connections, so one filling may not do.
is_full() {
    if cat /dev/zero >>/run/filler 2>/dev/null; then exit 1; fi
    "${bob[@]}" madstack ping "$PEER:7473" >/dev/null
    (($(warnings) > before))
}
before=$(warnings)
within 20 is_full
without_folder full
rm /run/filler
within 20 has_counted rxe0 cm_tx_msgs/dreq 1020

stop $alices_listener
stop $daemon
start_daemon --capture daemon.pcapng
daemon-user await
before=$(warnings)
mount --bind $folder $folder
mount -o remount,bind,ro $folder
without_folder read-only
umount -l $folder
stop $daemon

kernel-cm
madstack doctor >doctor-with.txt 2>&1 || true
step ended
