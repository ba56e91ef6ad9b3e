//! A runtime folder, a daemon in it, and commands that ask it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use madstack::{Config, Connection, Listener, Offer, Qpn, Stack};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_madstack");
/// Only a test that fails waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// The exit status, standard output and standard error.
pub(crate) type Outcome = (Option<i32>, String, String);

pub(crate) fn run(command: &mut Command) -> Outcome {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// For a command that needs no daemon.
pub(crate) fn madstack(args: &str) -> Outcome {
    run(Command::new(PROGRAM).args(args.split_whitespace()))
}

#[track_caller]
pub(crate) fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A port of the simulated host.
pub(crate) fn address(port: u16) -> SocketAddr {
    ([192, 0, 2, 1], port).into()
}

pub(crate) fn offer(qpn: u32) -> Offer {
    Offer::new(Qpn::from_low_bits(qpn))
}

/// Connects queue pair 0x11 to 0x22, on port 7000.
pub(crate) fn connect(stack: &Stack) -> (Listener, Connection, Connection) {
    let listener = stack.listen(address(7000)).unwrap();
    let connecting = stack.connect(address(7000), offer(0x11));
    let accepting = listener.next().wait().unwrap().accept(offer(0x22)).unwrap();
    let ours = connecting.wait().unwrap().establish(&[]).unwrap();
    (listener, ours, accepting.wait().unwrap())
}

pub(crate) struct Host(TempDir);

impl Host {
    pub(crate) fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        // Early repeats would make the counters depend on the machine.
        host.write("daemon.toml", "timers.profile = 'linux'");
        host
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The program, after some words for the shell. Its runtime folder is `run`.
    pub(crate) fn command(&self, prelude: &str, args: &str) -> Command {
        let mut command = Command::new("sh");
        let script = format!("{prelude}\nexec \"$0\" {args} --runtime-dir run");
        command.args(["-c", &script, PROGRAM]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env_remove("NOTIFY_SOCKET").env_remove("JOURNAL_STREAM");
        command
    }

    pub(crate) fn run(&self, args: &str) -> Outcome {
        run(&mut self.command("", args))
    }

    pub(crate) fn json(&self, args: &str) -> Value {
        let (_, text, errors) = self.run(&format!("{args} --json"));
        serde_json::from_str(&text).expect(&errors)
    }

    /// A daemon that reads `daemon.toml`, and logs to `log`.
    pub(crate) fn daemon_command(&self, prelude: &str, flags: &str) -> Command {
        let mut command =
            self.command(prelude, &format!("daemon --sim --config daemon.toml {flags}"));
        command.stderr(File::create(self.path("log")).unwrap());
        command
    }

    pub(crate) fn start(&self, flags: &str) -> Process {
        let daemon = Process::spawn(&mut self.daemon_command("", flags));
        self.await_log("ready for clients");
        daemon
    }

    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) {
        until(text, || self.read("log").contains(text));
    }

    pub(crate) fn join(&self) -> Stack {
        until("the socket", || self.path("run/.socket").exists());
        let mut config = Config::default();
        config.runtime_dir = Some(self.path("run"));
        Stack::open_with(config).unwrap()
    }

    /// Has the daemon end a client, with a warning.
    pub(crate) fn send_bad_frame(&self) {
        let mut socket = UnixStream::connect(self.path("run/.socket")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&[0xff; 4]).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

/// Dropping it kills it.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn stop(mut self) {
        self.signal("TERM");
        until("the exit", || self.0.try_wait().unwrap().is_some());
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
