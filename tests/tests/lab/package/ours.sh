# shellcheck shell=bash
# An operator's steps, as docs/install.md and docs/daemon.md give them.
[[ -d /run/systemd/system ]] || exec under-systemd bash /lab/run-script /lab/a.sh
trap 'journalctl --unit madstack --output short-monotonic >journal.txt' EXIT

# Nothing of the build tree is in reach.
PATH=/lab/bin:/usr/sbin:/usr/bin:/busybox
umount /lab/programs
nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH=/usr/bin)
chmod 666 /dev/infiniband/uverbs*

fails() { ! "$@"; }
say() { echo "$SECONDS s: $*"; }
# The guest has the host's libraries, but no record of their packages.
install_package() { dpkg --force-depends --install "$packages"/madstack_*.deb; }
daemon() { systemctl show --value --property MainPID madstack; }
# Runs a command, and waits until another daemon is ready.
replaces_daemon() {
    local old deadline=$((SECONDS + 120))
    old=$(daemon)
    "$@"
    until [[ $(daemon) != "$old" ]] && systemctl --quiet is-active madstack; do
        ((SECONDS < deadline))
        sleep 0.5
    done
}

say installing starts, enables and unloads nothing
kernel-cm
install_package
systemctl preset madstack
[[ $(systemctl is-enabled madstack || :) == disabled && $(daemon) == 0 ]]
[[ -e /sys/module/ib_cm && ! -e /run/madstack ]]
"${nobody[@]}" madstack demo >demo.txt

say with ib_cm, the daemon runs only beside it
madstack doctor >doctor.txt
grep -q 'modprobe -r' doctor.txt
fails systemctl start madstack
systemctl stop madstack
systemctl reset-failed
echo 'beside_kernel = true' >/etc/madstack/daemon.toml
madstack daemon --print-config >/dev/null
systemctl start madstack
[[ -d /run/madstack/rxe0/ports/1 && -e /sys/module/ib_cm ]]
systemctl stop madstack

say without it, a plain user reaches the kernel
no-kernel-cm
printf '[metrics]\naddress = "127.0.0.1:9464"\n' >/etc/madstack/daemon.toml
systemctl enable --now madstack
madstack doctor
meet kernel-listens
"${nobody[@]}" madstack run -- rping -c -V -v -C 5 -a "$PEER" >client.txt
grep -q '^CapEff:.0*$' "/proc/$(daemon)/status"
[[ ! -e /proc/$(daemon)/root/run/systemd/private ]]
exec 3<>/dev/tcp/127.0.0.1/9464
printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
[[ $(cat <&3) == *madstack_cm_port_served* ]]

say a listener outlasts an upgrade, SIGHUP and a daemon that hangs
"${nobody[@]}" MADSTACK_DEBUG=1 madstack run -- rping -s -V -v -C 5 >server.txt 2>server.log &
server=$!
wait-for-text server.log listening
grep -q /usr/lib/madstack/librdmacm.so.1 /proc/$server/maps
replaces_daemon install_package
replaces_daemon kill -HUP "$(daemon)"
replaces_daemon kill -STOP "$(daemon)"
fed=$(systemctl show --value --property WatchdogTimestampMonotonic madstack)
until "${nobody[@]}" madstack connections | grep -q 7174; do sleep 0.5; done
meet ours-listens
wait $server
madstack stats
madstack connections --failed

say a daemon that answers feeds the watchdog
last=$(daemon)
while [[ $(systemctl show --value --property WatchdogTimestampMonotonic madstack) == "$fed" ]]; do
    sleep 1
done
[[ $(daemon) == "$last" ]]

say a drop-in admits only a group, and puts the metrics elsewhere
echo rdma:x:900: >>/etc/group
mkdir -p /etc/systemd/system/madstack.service.d /var/lib/prometheus/node-exporter
cat >/etc/systemd/system/madstack.service.d/override.conf <<'END'
[Service]
Group=rdma
RuntimeDirectoryMode=0750
BindPaths=/var/lib/prometheus/node-exporter
END
echo 'file = "/var/lib/prometheus/node-exporter/madstack.prom"' >>/etc/madstack/daemon.toml
systemctl daemon-reload
systemctl restart madstack
fails "${nobody[@]}" madstack stats
setpriv --reuid 65534 --regid 900 --clear-groups madstack stats >/dev/null
grep -q madstack_cm_port_served /var/lib/prometheus/node-exporter/madstack.prom

say removing stops the daemon, and purging leaves only the files of the operator
dpkg --remove madstack
[[ ! -e /proc/$last && $(daemon) == 0 && ! -e /usr/lib/madstack && -d /run/madstack ]]
dpkg --purge madstack
[[ ! -e /run/madstack && ! -L /etc/systemd/system/multi-user.target.wants/madstack.service ]]
[[ -e /etc/madstack/daemon.toml ]]
kernel-cm
