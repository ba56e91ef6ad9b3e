//! Our RMPP against the kernel's, on a vendor class. Each end checks every byte that it receives.

use madstack_tests::lab::{Guest, Lab};
use madstack_tests::tshark;

// The sizes lie around one segment (216 bytes) and one window (the first segment, and 64 more).
const COMMON: &str = r#"
MIB=1048576
SIZES="0 1 216 217 14040 14041 $MIB"
serve() { "$@" >"$NAME.$1" 2>&1 & wait-for-text "$NAME.$1" ready; }
"#;

// The kernel waits 2 s at each loss, so its two lossy transfers take 100 s, and run side by side.
// It gives a message only 40 s to arrive, so ours to it run one after the other.
const KERNEL: &str = r#"
serve rmpp-peer serve 1000
server=$!
gid=$(grep -l ^2001:0db8 /sys/class/infiniband/rxe0/ports/1/gids/[0-7])
ask() { rmpp-peer ask "${gid##*/}" $PEER6 "$@"; }
meet up
meet turn
for size in $SIZES; do ask $size $size 60000; done

meet whole
loss 2
meet lossy
ask $MIB 0 10000 &
ask 0 $MIB 3000
meet turn
wait $!
meet done
loss 0

kill $server
wait $server || true
serve rmpp-madstack serve
meet ipv4
meet end
"#;

// The kernel's RMPP does not work over IPv4, even with itself. So there, both ends are ours.
const MADSTACK: &str = r#"
serve rmpp-madstack serve
meet up
for size in $SIZES; do rmpp-madstack ask $PEER6 $size $size; done
meet turn

meet whole
loss 2
meet lossy
rmpp-madstack ask $PEER6 0 $MIB &
meet turn
rmpp-madstack ask $PEER6 $MIB 0
wait $!
meet done
loss 0

meet ipv4
for size in 0 14041; do rmpp-madstack ask $PEER $size $size; done
meet end
"#;

#[test]
fn a_mebibyte_passes_each_way_also_under_loss() {
    let lab = Lab::new("rmpp").mostly_idle();
    let run = lab.a(format!("{COMMON}{KERNEL}")).b(format!("{COMMON}{MADSTACK}")).run();
    for guest in [Guest::A, Guest::B] {
        let log = run.log(guest);
        assert_eq!(log.matches("sent 1048576 bytes").count(), 2, "{run}");
        assert_eq!(log.matches("received 1048576, right").count(), 2, "{run}");
    }
    tshark::assert_no_malformed_mad(&run.pcap());
}
