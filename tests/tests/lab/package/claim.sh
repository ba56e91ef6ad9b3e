# shellcheck shell=bash
# An operator gives rxe0 to madstack and leaves rxe1 to the kernel, as docs/daemon.md says.
[[ -d /run/systemd/system ]] || exec under-systemd bash /lab/run-script /lab/a.sh
trap 'journalctl --unit madstack --output short-monotonic >journal.txt' EXIT

PATH=/lab/bin:/usr/sbin:/usr/bin:/busybox
umount /lab/programs
nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
fails() { ! "$@"; }
say() { echo "$SECONDS s: $*"; }
# The devices that the kernel's CM serves.
kernels() { find /sys/class/infiniband/*/ports/1 -maxdepth 1 -name cm_tx_msgs | cut -d/ -f5 | xargs; }
unload() { modprobe --remove --quiet "$@" rdma_cm ib_cm || [[ ! -e /sys/module/ib_cm ]]; }

second-device
chmod 666 /dev/infiniband/uverbs*
dpkg --force-depends --install "$packages"/madstack_*.deb >/dev/null
echo 'ports = ["rxe0"]' >/etc/madstack/daemon.toml

say a device that the kernel has is a problem, with its remedy
modprobe rdma_ucm
fails madstack doctor >doctor-unclaimed.txt
unload rdma_ucm

say the claim holds whoever loads ib_cm, and waits for a device that is late
ln -s /usr/share/madstack/claim.conf /etc/modprobe.d/madstack-claim.conf
for module in ib_iser ib_ipoib; do
    modprobe $module
    [[ $(kernels) == rxe1 ]]
    unload $module
done
rdma link del rxe0
rmmod ib_umad
modprobe rdma_ucm &
sleep 2
rdma link add rxe0 type rxe netdev eth0
wait $!
[[ $(kernels) == rxe1 ]]
chmod 666 /dev/infiniband/uverbs*
systemctl start madstack
madstack doctor >doctor.txt
madstack ports >ports.txt
madstack stats --prometheus >metrics.txt

say the kernel reads a disk on rxe1, while rping runs on rxe0 across a kill
modprobe nvme_rdma
meet target
echo transport=rdma,traddr=198.51.100.2,trsvcid=4420,nqn=lab >/dev/nvme-fabrics
until [[ -e /dev/nvme0n1 ]]; do sleep 0.2; done
until [[ -e /tmp/enough ]]; do
    dd if=/dev/nvme0n1 iflag=direct bs=4k count=1 status=none | head -n 1 >>disk.txt
    sleep 1
done &
reader=$!
MADSTACK_DEBUG=1 "${nobody[@]}" madstack run -- rping -s -V -v -C 5 >server.txt 2>server.log &
server=$!
wait-for-text server.log listening
meet kernel-listens
"${nobody[@]}" madstack run -- stdbuf -oL rping -c -V -v -C 1000 -a "$PEER" >/tmp/client.txt &
client=$!
wait-for-text /tmp/client.txt 'ping data'
kill -STOP $client
old=$(systemctl show --value --property MainPID madstack)
kill -KILL "$old"
until [[ $(readlink /run/madstack/.pid) != "$old" ]] && madstack stats >/dev/null; do sleep 0.5; done
kill -CONT $client
wait $client
cp /tmp/client.txt .
meet ours-listens
wait $server
touch /tmp/enough
wait $reader

say a program is refused the device of the kernel at once
madstack run -- probe-host devices bind=198.51.100.1 route=198.51.100.{2,9} listen=0.0.0.0 \
    >refused.txt 2>refused.err
fails madstack listen 7471 -C rxe1 2>listen.err

say namespaces and low ports under the unit
modprobe 8021q
ip netns add pod
ip link add link eth0 name pod0 netns pod type vlan id 11
ip -n pod -batch - <<<$'link set lo up\nlink set pod0 up\naddress add 10.11.0.1/24 dev pod0'
ip netns exec pod "${nobody[@]}" madstack run -- probe-host bind={10.11.0.1,"$SELF"} route=10.11.0.2 >pod.txt
unshare --net madstack run -- probe-host "bind=$SELF" connect={"$PEER",127.0.0.1} >no-network.txt
"${nobody[@]}" --inh-caps +net_bind_service --ambient-caps +net_bind_service \
    timeout --preserve-status 60 madstack listen 564 2>low-port.txt >/dev/null &
wait-for-text low-port.txt listening
kill $!
grep -q '^CapEff:.0*$' "/proc/$(systemctl show --value --property MainPID madstack)/status"

say ib_cm loads as usual if madstack is missing, broken or slow
systemctl stop madstack
echo 1 >/sys/class/nvme/nvme0/delete_controller
unload nvme_rdma rdma_ucm
mv /usr/bin/madstack /tmp
for program in '' 'exit 1' 'sleep 1000'; do
    [[ -z $program ]] || install <(printf '#!/bin/sh\n%s\n' "$program") /usr/bin/madstack
    modprobe rdma_ucm
    [[ $(kernels) == 'rxe0 rxe1' ]]
    unload rdma_ucm
done
mv /tmp/madstack /usr/bin

say removing the package removes the claim
dpkg --remove madstack >/dev/null
[[ ! -L /etc/modprobe.d/madstack-claim.conf ]]
meet ended
