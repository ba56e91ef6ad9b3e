# shellcheck shell=bash
# The kernel's CM, as the peer of ours.sh.
kernel-cm
rping -s -V -C 5 &
wait-for-listener 7174
meet kernel-listens
wait $!

meet ours-listens
rping -c -V -C 5 -a "$PEER"
kernel-counters >kernel.json
