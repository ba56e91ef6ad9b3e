//! Running programs on a node.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::Ibsim;
use crate::OrPanic;
use crate::process::{Background, output, tethered, tool, wait_until};

/// One node of a simulated fabric, and how programs are to run on it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Node<'a> {
    pub(super) sim: &'a Ibsim,
    id: &'a str,
    is_marked: bool,
    timeout: Duration,
}

impl<'a> Node<'a> {
    pub(super) fn new(sim: &'a Ibsim, id: &'a str) -> Self {
        Self { sim, id, is_marked: false, timeout: Duration::from_secs(120) }
    }

    /// The node's ID in the topology's text, such as `H-0200000100000000`.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// Sets `SIM_SET_ISSM=1`, without which a program receives nothing but responses.
    ///
    /// A node takes one such program. A running OpenSM will ask it for SMInfo, and stalls if it
    /// does not answer: see [`Self::run_opensm_once`].
    pub fn marked_as_sm(self) -> Self {
        Self { is_marked: true, ..self }
    }

    /// Sets how long a program may run before it is killed. The default is 120 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// A command that runs `program` on this node, in [`Ibsim::dir`] and with no input.
    ///
    /// A program that is out of time ends with status 124, or 137 if it ignores SIGTERM.
    #[track_caller]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.sim.lock_console().forget_dead_programs().or_panic();
        let mut preload = OsString::from("LD_PRELOAD=");
        preload.push(preload_library().or_panic());

        let mut command = tethered("timeout");
        command.args(["--foreground", "--kill-after=2", &self.timeout.as_secs_f64().to_string()]);
        // The second tether ends the program when `timeout` is killed.
        command.args(["setpriv", "--pdeathsig", "KILL", "env"]).arg(preload).arg(program);
        command.current_dir(self.sim.dir()).env("IBSIM_SOCKNAME", &self.sim.socket_name);
        command.env("SIM_HOST", self.id);
        // The user's own settings must not lead to another simulator.
        for setting in ["IBSIM_SERVER_NAME", "IBSIM_SERVER_PORT", "SIM_SET_ISSM"] {
            command.env_remove(setting);
        }
        if self.is_marked {
            command.env("SIM_SET_ISSM", "1");
        }
        command
    }

    /// Runs a program, and returns its standard output. Panics unless it ends with status 0.
    #[track_caller]
    pub fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> String {
        output(self.command(program).args(args)).or_panic()
    }

    /// Starts a program, and leaves it running.
    #[track_caller]
    pub fn start(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Program<'a> {
        self.start_command(self.command(program).args(args)).or_panic()
    }

    pub(super) fn start_command(&self, command: &mut Command) -> Result<Program<'a>> {
        let log = NamedTempFile::new_in(self.sim.dir())?;
        let file = fs::File::options().append(true).open(&log)?;
        let process = Background::start(command.stdout(file.try_clone()?).stderr(file))?;
        Ok(Program { node: *self, process, log })
    }
}

/// The dynamic loader only warns of a missing preload, and the program would then use real ports.
fn preload_library() -> Result<PathBuf> {
    let folder = format!("/usr/lib/{}-linux-gnu/umad2sim", std::env::consts::ARCH);
    let library = PathBuf::from(folder).join("libumad2sim.so");
    fs::File::open(&library).with_context(|| {
        format!("cannot read {}; `tests/run packages` installs it", library.display())
    })?;
    Ok(library)
}

/// A program that runs in the background, until this is dropped. `Display` prints its log.
#[derive(Debug)]
#[must_use = "dropping it kills the program"]
pub struct Program<'a> {
    node: Node<'a>,
    process: Background,
    log: NamedTempFile,
}

impl Program<'_> {
    /// All that it has printed so far, on standard output and standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until it has printed `text`. Panics if it ends first.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_for_nth(text, 1);
    }

    /// Waits until it has printed `text` that many times. Panics if it ends first.
    #[track_caller]
    pub fn wait_for_nth(&mut self, text: &str, times: usize) {
        let has_printed = |program: &Self| program.log().matches(text).count() >= times;
        wait_until(self.node.timeout, || self.process.has_ended() || has_printed(self));
        assert!(has_printed(self), "{text:?} was not printed {times} time(s)\n{self}");
    }

    /// Waits until it ends.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.process.0.wait().or_panic()
    }

    /// Sends it SIGTERM, and waits until it ends. After 2 s it is killed.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        if !self.process.has_ended() {
            let pid = self.process.0.id().to_string();
            output(tool("sh").args(["-c", r#"kill "$0""#, &pid])).or_panic();
        }
        self.wait()
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // The next program may need this one's place, so it must be gone before we return.
        let pid = self.process.0.id();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let _ = self.process.0.kill();
        for child in children.unwrap_or_default().split_whitespace() {
            wait_until(Duration::from_secs(5), || !super::console::is_running(child));
        }
    }
}

impl fmt::Display for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--- the program on {} printed:\n{}", self.node.id, self.log())
    }
}
