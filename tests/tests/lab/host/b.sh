# shellcheck shell=bash
# The peer of a.sh, on the kernel's CM. On the VLAN it also has addresses that a does not look for
# there: one of a's other network, and one that a has no route to.
load-module 8021q
ip -batch - <<END
link add link eth0 name v10 type vlan id 10
link set v10 up
address add 10.1.0.2/24 dev v10
address add 2001:db8:10::2/64 dev v10 nodad
address add 192.0.2.77/32 dev v10
address add 10.77.0.2/32 dev v10
END
kernel-cm

for cm in kernel ours; do
    for _ in 1 2; do
        ucmatose -p 7100 -C 2 -S 400 >/dev/null &
        wait-for-listener 7100
        meet server
        wait $!
    done
    meet listening
    probe-host connect=10.1.0.1,,{192.0.2.77,10.77.0.2,10.1.0.2} connect=2001:db8:10::1 >$cm.sources
    meet asked
done
