# shellcheck shell=bash
# Guest a, where madstack has the CM class. kernel.sh has the same steps.

# fails NAME COMMAND...: the command must exit with 1, and leaves NAME.json and NAME.err.
fails() {
    local status=0
    "${@:2}" >"$1.json" 2>"$1.err" || status=$?
    ((status == 1))
}

listen() {
    madstack listen "${@:2}" --json >"$1.json" 2>"$1.err" &
    wait-for-text "$1.err" listening
    meet listening
}

# Lets the other guest read the kernel's counters.
end_step() { meet ended && meet counted; }

uname -r >release

# The other guest has no CM yet.
fails silent madstack ping "$PEER:7471" --timeout 100ms --retries 2 --timers linux
fails too-long madstack ping "$PEER:7471" --private-data "$(printf %057d 0)"

server >server.txt &
wait-for-text server.txt listening
meet listening
wait $!

meet kernel
madstack ping "$PEER:7471" --count 200 --window 16 --json >ping-ipv4.json
end_step
madstack ping "[$PEER6]:7471" --count 200 --window 16 --capture ping-ipv6.pcapng --json \
    >ping-ipv6.json
end_step
madstack ping "[$PEERLL%eth0]:7471" --count 20 --private-data "$(printf %056d 0)" --json \
    >ping-link-local.json
end_step
fails no-listener madstack ping "$PEER:7472" --json
end_step

listen listen 7471 --count 420 --capture listen.pcapng
meet closed
SECONDS=0
wait $!
echo $SECONDS >listen.seconds
end_step

madstack ping "$PEER:7473" --count 20 --hold 1h --json >ping-stopped.json &
meet held
kill -TERM $!
wait $!
end_step

listen listen-stopped 7473
meet held
kill -TERM $!
wait $!
meet stopped
end_step

meet listening
for address in "$PEER" "$PEER6"; do
    sidr ask "$address" 7475 hello
    sidr ask "$address" 7474 hello
    sidr ask "$address" 7474 refuse
done >we-ask.txt
meet asked
sidr serve 7474 4 >we-serve.txt 2>sidr.err &
wait-for-text sidr.err listening
meet listening
wait $!

meet listening
madstack ping "$PEER:7476" --count 50 --window 16 --hold 1h &
meet held
kill -KILL $!
wait $! || true
for _ in 1 2; do madstack ping "$PEER:7476" --count 50 --window 16 >/dev/null; done
meet ended

meet listening
madstack selftest "$PEER:7174" --role connect --json >selftest-to-rping.json
madstack selftest "[$PEER6]:7477" --role accept --json >selftest-from-ucmatose.json 2>selftest.err &
wait-for-text selftest.err waiting
meet listening
wait $!

kernel-cm
fails class-taken madstack listen 7174
fails selftest-class-taken madstack selftest "$PEER:7471" --json
madstack selftest "$PEER:7471" --beside-kernel --json >selftest-beside-a.json
rping -s -p 7174 &
rping=$!
wait-for-listener 7174
listen beside-listen 7174 --beside-kernel --count 50 --linger 0
wait $!
meet ended
# The server of rping ends with its client, and has no one status for that.
wait $rping || true
no-kernel-cm
test ! -e /sys/module/ib_cm
