# shellcheck shell=bash
# Our NVMe-oF initiator and `ping`, against the kernel's targets on the other guest.

status() { "${@:2}" >"$1.json" 2>"$1.err" && echo 0 >"$1.status" || echo $? >"$1.status"; }
nvme() { nvme-initiator "$PEER:4420" "$@"; }

daemon-cm
meet targets
nvme discover >ours.txt
nvme identify lab >identify.txt
nvme discover 64 2>rejected.txt && exit 1
nvme identify nobody 2>unknown.txt && exit 1
nvme read lab 1000 200 | md5sum >read.md5

echo a write goes on across a restart of the daemon
head -c $((400 * 512)) /dev/urandom >/tmp/data
mkfifo /tmp/pipe
nvme write lab 8 </tmp/pipe &
writer=$!
exec 3>/tmp/pipe
head -c 100000 /tmp/data >&3
until (($(madstack connections | grep -c ESTABLISHED) == 2)); do sleep 0.2; done
kill -KILL "$(</run/daemon.pid)"
rm /run/daemon.pid
daemon-cm 3>&-
tail -c +100001 /tmp/data >&3
exec 3>&-
wait $writer
md5sum </tmp/data >written.md5

echo probes
status nvme-bare madstack ping "$PEER:4420" --probe --private-data-hex 0100 --json
status nvme-valid madstack ping "$PEER:4420" --probe --private-data-hex 0x0000_0000_2000_1F00 --json
status nobody madstack ping "$PEER:4421" --probe --json
status plain madstack ping "$PEER:4421" --json
status silent madstack ping 192.0.2.99:4420 --probe --json
for _ in 1 2 3; do status iser madstack ping "$PEER:3260" --probe --json; done
madstack connections --failed --json >failed.json
meet probed
meet looked
madstack ping "$PEER:3260" --hold 1h >pinged.txt &
meet pinged
kill $!
wait $!

echo the tokio server, and the safe API between two hosts
rdma-sum serve '[::]:7000' >sums.txt &
wait-for-text sums.txt listening
rdma-sum ask "$SELF:7000" 16 >asked.txt
until (($(grep -c asked sums.txt) == 16)); do sleep 0.2; done
kill $!
daemon-cm stop
rm -r /run/madstack
verbs-bw serve '[::]:7001' >checked.txt 2>/tmp/said &
wait-for-text /tmp/said listening
meet checking
wait $!
