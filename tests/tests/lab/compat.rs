//! Unmodified librdmacm programs under `madstack run`, and our library beside the original.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use madstack_tests::lab::Lab;
use madstack_tests::tshark;

/// A server and its client. Each checks what it receives, and its status says so.
struct Pair {
    port: u16,
    server: &'static str,
    client: &'static str,
    manner: Manner,
}

enum Manner {
    Plain,
    /// The two first meet on a TCP socket.
    BySocket,
    /// The server never exits.
    Endless,
    /// It tells its client to go ahead, and only then listens again. The daemon holds a request that
    /// comes too soon, but the kernel rejects it. That alone is tried again.
    ListensTwice,
    /// It joins a group and has no listener. The sender destroys its queue pair without waiting for
    /// its datagrams to leave. So it yields to Soft-RoCE's worker, and sends more than are awaited.
    Group,
}

const fn pair(port: u16, server: &'static str, client: &'static str, manner: Manner) -> Pair {
    Pair { port, server, client, manner }
}

const PAIRS: &[Pair] = &[
    pair(7174, "rping -s -V -C 5", "rping -c -V -C 5 -a $PEER", Manner::Plain),
    pair(7174, "rping -s -V -C 5 -q", "rping -c -V -C 5 -q -a $PEER", Manner::Plain),
    pair(7174, "rping -s -V -C 5 -a ::", "rping -c -V -C 5 -a $PEER6", Manner::Plain),
    pair(7471, "ucmatose -c 8 -m", "ucmatose -c 8 -m -s $PEER", Manner::Plain),
    pair(7174, "udaddy", "udaddy -s $PEER", Manner::Plain),
    pair(
        0,
        "mckey -m 239.1.2.3 -b $SELF",
        "chrt --idle 0 mckey -m 239.1.2.3 -b $SELF -s -C 300",
        Manner::Group,
    ),
    pair(7471, "rdma_server", "rdma_client -s $PEER", Manner::Plain),
    pair(7471, "cmtime", "cmtime -c 20 -s $PEER", Manner::Endless),
    pair(
        18515,
        "ib_send_bw -R -F -n 50 -s 4096",
        "ib_send_bw -R -F -n 50 -s 4096 $PEER",
        Manner::ListensTwice,
    ),
    pair(18515, "ib_read_lat -R -F -n 20", "ib_read_lat -R -F -n 20 $PEER", Manner::ListensTwice),
    pair(7471, "rate server 7471 200", "rate client $PEER 7471 200 16", Manner::Plain),
];

/// `$RUN` is `madstack run --` on a guest that has our CM, and empty on one that has the kernel's.
const FUNCTIONS: &str = r#"
ours() { daemon-cm; RUN='madstack run --'; }
start() {
    echo "$SECONDS s: $RUN $*"
    : >/tmp/said
    MADSTACK_DEBUG=1 $RUN timeout 120 "$@" &>/tmp/said &
}
listening() {
    if [[ $RUN ]]; then wait-for-text /tmp/said listening; else wait-for-listener $1; fi
}
# On Soft-RoCE, UCX 1.13 often aborts in this way once it has finished, also with the kernel's CM at both ends.
aborted_after_success() { grep -qF 'wait_ctx->cb_id == (-1)' /tmp/said && grep -q 'End of the Client run' /tmp/said; }
finish() { wait $! || { local status=$?; aborted_after_success || { echo "status $status: $(</tmp/said)"; false; }; }; }
# Each says whether the pair must run again. The words are perftest's for a REJ.
server_again() {
    echo "${RUN:+ours}" >server.cm; meet told; meet judged; local verdict=$(<verdict); meet heard
    [[ $verdict == again ]] && { kill $!; wait $!; true; }
}
client_again() {
    meet told; wait $!
    [[ ! $(<server.cm) && $(</tmp/said) == *"Unexpected CM event bl blka 8"* ]] && echo again >verdict || : >verdict
    meet judged; meet heard; [[ -s verdict ]]
}
"#;

impl Pair {
    /// The lines of the server's guest and of the client's.
    fn lines(&self) -> [String; 2] {
        let Self { port, server, client, manner } = self;
        let serve = match manner {
            Manner::Group => format!("start stdbuf -oL {server}; wait-for-text /tmp/said joined"),
            Manner::BySocket => {
                format!("start {server}; until [[ $(ss -Hltn sport {port}) ]]; do kill -0 $!; done")
            }
            _ => format!("start {server}; listening {port}"),
        } + "; meet ready";
        let dial = format!("meet ready; start {client}");
        match manner {
            Manner::Plain | Manner::BySocket | Manner::Group => {
                [serve, dial].map(|half| format!("{half}; finish\n"))
            }
            Manner::Endless => {
                [format!("{serve}; meet over; kill $!\n"), format!("{dial}; finish; meet over\n")]
            }
            Manner::ListensTwice => [(serve, "server"), (dial, "client")].map(|(half, role)| {
                format!("try=0; while {half}; {role}_again; do ((++try < 8)); done; finish\n")
            }),
        }
    }
}

/// The data flows while there is no daemon, and the new one closes the connection.
const RESTART: [&str; 2] = [
    r#"
meet rping
# The pipe holds 64 of these lines, so rping is never further ahead of us than that.
exec 3< <($RUN rping -c -V -v -C 400 -S 1024 -p 7999 -a $PEER)
rping=$!
pings() { dd bs=1024 count=$1 iflag=fullblock status=none <&3 >>/tmp/pings; }
pings 100
kill -9 $(</run/daemon.pid)
pings 100
daemon-cm
pings 300
wait $rping
(($(grep -c '^ping data' /tmp/pings) == 400))
meet rping
"#,
    r#"
kernel-counters >before.json
rping -s -V -S 1024 -p 7999 &>/tmp/said &
listening 7999
meet rping
meet rping
wait $!
kernel-counters >after.json
"#,
];

/// Programs of two libraries that stand on librdmacm.
const FRAMEWORKS: &[Pair] = &[
    pair(
        47592,
        "fi_pingpong -p verbs -e msg -I 20 -S 64",
        "fi_pingpong -p verbs -e msg -I 20 -S 64 $PEER",
        Manner::BySocket,
    ),
    pair(
        47592,
        "env FI_UNIVERSE_SIZE=2 fi_pingpong -p 'verbs;ofi_rxm' -e rdm -I 20 -S 64",
        "env FI_UNIVERSE_SIZE=2 fi_pingpong -p 'verbs;ofi_rxm' -e rdm -I 20 -S 64 $PEER",
        Manner::BySocket,
    ),
    pair(
        1337,
        "env UCX_TLS=rc UCX_SOCKADDR_TLS_PRIORITY=rdmacm io_demo",
        "env UCX_TLS=rc UCX_SOCKADDR_TLS_PRIORITY=rdmacm io_demo -i 50 $PEER",
        Manner::Endless,
    ),
];

#[test]
#[ignore = "`tests/run frameworks` installs libfabric and UCX, and runs this"]
fn libfabric_and_ucx_run_in_both_roles() {
    let [mut a, mut b] = [(); 2].map(|()| format!("{FUNCTIONS}ours\n"));
    for switch in ["", "daemon-cm stop; kernel-cm; RUN=\n"] {
        b += switch;
        for [server, client] in FRAMEWORKS.iter().map(Pair::lines) {
            write!(a, "{server}{client}").unwrap();
            write!(b, "{client}{server}").unwrap();
        }
    }
    b += "kernel-counters >b.json\n";
    let run = Lab::new("compat-frameworks").a(a).b(b).timeout(Duration::from_secs(1500)).run();
    // So none has fallen back to another way of connecting.
    let received = &run.json("b.json")["cm_rx_msgs"];
    assert!(["req", "rep"].iter().all(|kind| received[kind].as_u64() >= Some(3)), "{received}");
}

#[test]
fn unmodified_programs_run_in_both_roles_and_across_a_restart() {
    let [mut a, mut b] = [(); 2].map(|()| format!("{FUNCTIONS}ours\n"));
    for [server, client] in PAIRS.iter().map(Pair::lines) {
        a += &server;
        b += &client;
    }
    b += "meet done; daemon-cm stop; kernel-cm; RUN=\n";
    a += "meet done\n";
    a += RESTART[0];
    b += RESTART[1];
    for [server, client] in PAIRS.iter().rev().map(Pair::lines) {
        write!(a, "{server}{client}").unwrap();
        write!(b, "{client}{server}").unwrap();
    }
    let run = Lab::new("compat-programs").a(a).b(b).timeout(Duration::from_secs(900)).run();

    let [before, after] = ["before.json", "after.json"].map(|file| run.json(file));
    let received = |kind: &str| {
        let growth = |group: &str| {
            after[group][kind].as_u64().unwrap() - before[group][kind].as_u64().unwrap()
        };
        growth("cm_rx_msgs") - growth("cm_rx_duplicates")
    };
    assert_eq!([received("req"), received("dreq"), received("rej")], [1, 1, 0], "{run}");
    tshark::assert_no_malformed_mad(&run.pcap());
}

/// The lines of the walk that docs/librdmacm.md explains.
const DIFFERENCES: &[&str] = &[
    "binding/AF_IB",
    "binding/rsocket",
    "datagrams/join IPv6",
    "own_queue_pairs/the DREP waits for the program",
];

const WALK: &str = "walk-rdmacm $SELF $SELF6 192.0.2.99";

#[test]
fn the_api_behaves_as_the_original_does_and_valgrind_finds_nothing() {
    // A forked child loses what its parent's threads held, so it is left out.
    let valgrind = "valgrind -q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite \
                    --show-leak-kinds=definite --child-silent-after-fork=yes";
    let run = Lab::new("compat-walk")
        .a(format!(
            "kernel-cm; {WALK} >original.txt; daemon-cm; madstack run -- {WALK} >ours.txt 2>said.txt"
        ))
        .b(format!("daemon-cm; madstack run -- {valgrind} {WALK} >valgrind.txt"))
        .run();
    let [original, ours] = ["original.txt", "ours.txt"].map(|file| run.read(file));
    assert!(original.lines().count() > 180, "{original}");
    assert_eq!(original.lines().count(), ours.lines().count(), "{ours}");

    let different: Vec<_> = original.lines().zip(ours.lines()).filter(|(a, b)| a != b).collect();
    let names: BTreeSet<_> =
        different.iter().filter_map(|(line, _)| line.split(':').next()).collect();
    assert_eq!(Vec::from_iter(names), DIFFERENCES, "{different:#?}");

    let said = run.read("said.txt");
    assert!(
        said.lines().count() == 2 && said.contains("AF_IB") && said.contains("rsocket"),
        "{said}"
    );
}
