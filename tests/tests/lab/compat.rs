//! Unmodified librdmacm programs under `madstack run`, and our library beside the original.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Output};
use std::thread::sleep;
use std::time::Duration;

use madstack_tests::lab::Lab;
use madstack_tests::{paths, tshark};

const ORIGINAL: &str = "/usr/lib/x86_64-linux-gnu/librdmacm.so.1";

/// A server and its client. Each checks what it receives, and its status says so.
struct Pair {
    port: u16,
    server: &'static str,
    client: &'static str,
    manner: Manner,
}

enum Manner {
    Plain,
    /// The server never exits.
    Endless,
    /// It listens again for its second connection, and on the kernel too may be late for it.
    Flaky,
    /// It joins a group and has no listener. On the kernel too, the sender may exit with its last
    /// datagrams unsent, so it sends more than are awaited.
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
    pair(0, "mckey -m 239.1.2.3 -b $SELF", "mckey -m 239.1.2.3 -b $SELF -s -C 300", Manner::Group),
    pair(7471, "rdma_server", "rdma_client -s $PEER", Manner::Plain),
    pair(7471, "cmtime", "cmtime -c 20 -s $PEER", Manner::Endless),
    pair(
        18515,
        "ib_send_bw -R -F -n 50 -s 4096",
        "ib_send_bw -R -F -n 50 -s 4096 $PEER",
        Manner::Flaky,
    ),
    pair(18515, "ib_read_lat -R -F -n 20", "ib_read_lat -R -F -n 20 $PEER", Manner::Flaky),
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
finish() { wait $! || { echo "status $?: $(</tmp/said)"; false; }; }
both_finish() {
    local both
    { finish && echo passed; } >$NAME.verdict || cat $NAME.verdict
    meet said; both=$(<a.verdict)$(<b.verdict); meet heard
    [[ $both == passedpassed ]]
}
"#;

impl Pair {
    /// The lines of the server's guest and of the client's.
    fn lines(&self) -> [String; 2] {
        let Self { port, server, client, manner } = self;
        let serve = match manner {
            // One that has missed its datagrams waits for ever, so it is soon tried again.
            Manner::Group => {
                format!("start timeout 20 stdbuf -oL {server}; wait-for-text /tmp/said joined")
            }
            _ => format!("start {server}; listening {port}"),
        } + "; meet ready";
        let dial = format!("meet ready; start {client}");
        match manner {
            Manner::Plain => [serve, dial].map(|half| format!("{half}; finish\n")),
            Manner::Endless => {
                [format!("{serve}; meet over; kill $!\n"), format!("{dial}; finish; meet over\n")]
            }
            Manner::Flaky | Manner::Group => [serve, dial]
                .map(|half| format!("try=0; until {half}; both_finish; do ((++try < 8)); done\n")),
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
    "own_queue_pairs/more depth than was asked for",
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

/// The soname, the versions, and each exported symbol with its version.
fn interface(library: &Path) -> BTreeSet<String> {
    let dump = |flag| {
        let output = Command::new("objdump").arg(flag).arg(library).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let (symbols, headers) = (dump("-T"), dump("-p"));
    // GNU ld also makes a symbol of each version's name, which nothing binds to.
    let is_exported = |line: &&str| line.starts_with('0') && !line.contains('*');
    let versions =
        headers.lines().filter(|line| line.contains(" 0x00 0x") && line.contains("RDMACM"));
    let soname = headers.lines().filter(|line| line.contains("SONAME"));
    let last_two = |line: &str| line.split_whitespace().rev().take(2).collect::<Vec<_>>().join(" ");
    symbols.lines().filter(is_exported).chain(versions).chain(soname).map(last_two).collect()
}

#[test]
fn the_symbols_and_versions_are_the_originals() {
    let original = interface(Path::new(ORIGINAL));
    assert!(original.contains("rdma_establish RDMACM_1.2") && original.len() > 70, "{original:?}");
    assert_eq!(interface(&paths::program("librdmacm.so")), original);
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn run_finds_an_installed_library_and_leaves_the_outcome_to_the_program() {
    let root = tempfile::Builder::new().prefix("with a space").tempdir().unwrap();
    let [bin, lib, folder] = ["bin", "lib/madstack", "run"].map(|name| root.path().join(name));
    // A copy that this process made could be busy, if another test forked meanwhile.
    let install = |name, to: &Path| {
        fs::create_dir_all(to).unwrap();
        assert!(Command::new("cp").arg(paths::program(name)).arg(to).status().unwrap().success());
    };
    let madstack = |arguments: &[&str]| {
        let mut command = Command::new(bin.join("madstack"));
        command.args(arguments).env("MADSTACK_RUNTIME_DIR", &folder);
        command
    };
    let run = |script| madstack(&["run", "--", "sh", "-c", script]).output().unwrap();
    let says = |output: Output, text| {
        assert!(!output.status.success(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(text), "{output:?}");
    };

    install("madstack", &bin);
    says(run("true"), "cargo build --release --workspace");
    install("librdmacm.so", &lib);
    says(run("true"), "madstack daemon");

    let _daemon = Daemon(madstack(&["daemon", "--sim"]).spawn().unwrap());
    let is_up = |_| {
        run("true").status.success() || {
            sleep(Duration::from_millis(50));
            false
        }
    };
    assert!((0..400).any(is_up));
    assert_eq!(run("exit 7").status.code(), Some(7));
    assert_eq!(run("kill -PIPE $$").status.signal(), Some(13));
    assert_eq!(madstack(&["run", "no-such-program"]).output().unwrap().status.code(), Some(127));
    // A child of the program has our library too. Only that knows the simulated host.
    says(run("rdma_client -s 192.0.2.1; exit 1"), "is simulated");
}
