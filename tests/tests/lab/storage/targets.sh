# shellcheck shell=bash
# The kernel's NVMe-oF and iSER targets, and the kernel's own initiator.

nvme() { LD_LIBRARY_PATH=$NVME_CLI/usr/lib/x86_64-linux-gnu:$NVME_CLI/lib/x86_64-linux-gnu "$NVME_CLI/usr/sbin/nvme" "$@"; }
# iSER's one login thread waits either for a connection, or for that connection's login.
login_thread() { grep -slx iscsi_np /proc/[0-9]*/comm | sed 's/comm$/stack/' | xargs cat; }

kernel-cm
nvme-target "$SELF"
load-module nvme_rdma ib_isert
(
    cd /sys/kernel/config
    mkdir nvmet/subsystems/second
    echo 1 >nvmet/subsystems/second/attr_allow_any_host
    ln -s "$PWD/nvmet/subsystems/second" nvmet/ports/1/subsystems/second
    group=target/iscsi/iqn.2003-01.org.example:lab/tpgt_1
    mkdir -p "$group/np/$SELF:3260"
    echo 1 >"$group/np/$SELF:3260/iser"
    echo 1 >$group/enable
)
nvme discover --transport rdma --traddr "$SELF" --trsvcid 4420 -o json \
    --hostnqn nqn.2014-08.org.example:b --hostid 00000000-0000-4000-8000-00000000000b >theirs.json
echo "transport=rdma,traddr=$SELF,trsvcid=4420,nqn=lab,nr_io_queues=1" >/dev/nvme-fabrics
until disk=$(ls /dev/nvme[0-9]n1 2>/dev/null); do sleep 0.2; done
head -c $((200 * 512)) /dev/urandom >/tmp/data
dd if=/tmp/data of="$disk" bs=512 seek=1000 conv=fsync status=none
md5sum </tmp/data >kernel-wrote.md5
cat "/sys/block/${disk#/dev/}/size" >blocks.txt
meet targets

meet probed
sleep 1
login_thread >after-probes.txt
meet looked
dd if="$disk" bs=4096 skip=1 count=50 iflag=direct status=none | md5sum >kernel-read.md5
SECONDS=0
until login_thread | grep -q isert_get_login_rx; do ((SECONDS < 15)); sleep 0.2; done
meet pinged

meet checking
verbs-bw check "$PEER:7001"
