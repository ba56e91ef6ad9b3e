//! Running other programs.

use std::ffi::OsStr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

/// A command for one of the system's tools, some of which are outside a plain user's `PATH`.
pub(crate) fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// Like [`tool`], for a program that is killed when the thread that started it ends, in any way.
pub(crate) fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = tool("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {command:?}; `tests/run packages` installs the tools")
}

/// Runs `command` to a good end, and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| cannot_start(command))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}):\n{complaint}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Asks `is_done` until it says yes, and returns whether it did within `patience`.
pub(crate) fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > patience {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}

/// A child process that is killed when this is dropped.
#[derive(Debug)]
pub(crate) struct Background(pub(crate) Child);

impl Background {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| cannot_start(command))
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
