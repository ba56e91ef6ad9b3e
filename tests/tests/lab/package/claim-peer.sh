# shellcheck shell=bash
# The kernel's CM and its NVMe-oF target, as the peer of claim.sh.
second-device
kernel-cm
load-module 8021q
ip -batch - <<<$'link add link eth0 name v11 type vlan id 11\nlink set v11 up\naddress add 10.11.0.2/24 dev v11'
nvme-target 198.51.100.2
meet target

rping -s -V -C 1000 &
wait-for-listener 7174
meet kernel-listens
wait $!
meet ours-listens
rping -c -V -C 5 -a "$PEER"
meet ended
