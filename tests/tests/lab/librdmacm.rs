//! Our librdmacm on this host, with a simulated daemon: its symbols, `madstack run`, and the programs
//! of `tests/rdmacm`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Output};
use std::thread::sleep;
use std::time::Duration;

use madstack_tests::paths;

const ORIGINAL: &str = "/usr/lib/x86_64-linux-gnu/librdmacm.so.1";
/// What rdma-core 64 has beyond Debian's 44, by its `librdmacm.map`.
const NEWER: [(&str, [&str; 3]); 2] = [
    ("RDMACM_1.4", ["rdma_query_addrinfo", "rdma_resolve_addrinfo", "rdma_write_cm_event"]),
    ("RDMACM_1.5", ["repoll_create", "repoll_ctl", "repoll_wait"]),
];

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
    let mut ours = interface(&paths::program("librdmacm.so"));
    for (version, names) in NEWER {
        assert!(names.iter().all(|name| ours.remove(&format!("{name} {version}"))), "{ours:?}");
        // The rest of this line is the hash of the version's name.
        assert_eq!(ours.extract_if(.., |line| line.starts_with(version)).count(), 1);
    }
    assert_eq!(ours, original);
}

struct Daemon(Child);

impl Daemon {
    fn start(madstack: &dyn Fn(&[&str]) -> Command) -> Self {
        let daemon = Self(madstack(&["daemon", "--sim"]).spawn().unwrap());
        let is_up = |_| {
            sleep(Duration::from_millis(50));
            madstack(&["run", "--", "true"]).output().unwrap().status.success()
        };
        assert!((0..400).any(is_up));
        daemon
    }
}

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

    let _daemon = Daemon::start(&madstack);
    assert_eq!(run("exit 7").status.code(), Some(7));
    assert_eq!(run("kill -PIPE $$").status.signal(), Some(13));
    assert_eq!(madstack(&["run", "no-such-program"]).output().unwrap().status.code(), Some(127));
    // A child of the program has our library too. Only that knows the simulated host.
    says(run("rdma_client -s 192.0.2.1; exit 1"), "is simulated");
}

/// Compiles a program of `tests/rdmacm`, and runs it to a good end.
fn passes(name: &str, arguments: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let (program, source) = (folder.path().join(name), format!("tests/rdmacm/{name}.c"));
    let mut cc = Command::new("cc");
    cc.arg("-o").arg(&program).arg(paths::workspace().join(source));
    assert!(cc.arg(paths::program("librdmacm.so")).status().unwrap().success());
    let madstack = |arguments: &[&str]| {
        let mut command = Command::new(paths::program("madstack"));
        command.args(arguments).env("MADSTACK_RUNTIME_DIR", folder.path().join("run"));
        command
    };
    let _daemon = Daemon::start(&madstack);
    let output =
        madstack(&["run", "--", "timeout", "300"]).arg(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn the_calls_and_fixes_of_newer_versions_are_there() {
    passes("newer", &[]);
}

#[test]
fn an_id_can_be_destroyed_while_the_call_that_raised_its_event_returns() {
    passes("races", &["200"]);
}
