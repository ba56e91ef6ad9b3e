//! The ibsim process, and its command line.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::TOPOLOGY_FILE;
use crate::process::{Background, tethered, wait_until};

/// Ample for loading 10,000 nodes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const PROMPT: &str = "sim> ";
/// A comment. ibsim echoes it, and so shows that it has done all that came before.
const BARRIER: &str = "#done";

#[derive(Debug)]
pub(super) struct Console {
    ibsim: Background,
    answers: BufReader<File>,
    complaints: PathBuf,
}

impl Console {
    /// Starts ibsim in `dir`, and waits until it serves programs.
    pub(super) fn start(dir: &Path, socket_name: &str, flags: &[String]) -> Result<Self> {
        let (answers, complaints) = (dir.join("ibsim.out"), dir.join("ibsim.err"));
        let mut command = tethered("ibsim");
        command.args(flags).args(["-s", TOPOLOGY_FILE]).current_dir(dir);
        command.env("IBSIM_SOCKNAME", socket_name).stdin(Stdio::piped());
        command.stdout(File::create(&answers)?).stderr(File::create(&complaints)?);
        let ibsim = Background::start(&mut command)?;
        let mut console = Self { ibsim, answers: BufReader::new(File::open(answers)?), complaints };
        console.exchange("").context("ibsim did not start")?;
        Ok(console)
    }

    pub(super) fn execute(&mut self, command: &str) -> Result<String> {
        let answer = self.exchange(command).with_context(|| format!("ibsim: {command}"))?;
        // `Dump` is alone in opening a good answer with a comment.
        let is_complaint = answer.starts_with("# ") && !answer.starts_with("# Net status");
        let is_refusal = is_complaint || answer.contains("unknown - skipped");
        ensure!(!is_refusal, "ibsim refused `{command}`: {answer}");
        Ok(answer)
    }

    pub(super) fn pid(&self) -> u32 {
        self.ibsim.0.id()
    }

    /// Frees the places of programs that were killed, which ibsim would keep for good.
    pub(super) fn forget_dead_programs(&mut self) -> Result<()> {
        for line in self.exchange("Attached")?.lines() {
            let words: Vec<_> = line.split([' ', ':']).collect();
            if let ["Client", place, "", "pid", pid, ..] = words[..]
                && !is_running(pid)
            {
                self.exchange(&format!("X {place}"))?;
            }
        }
        Ok(())
    }

    fn exchange(&mut self, command: &str) -> Result<String> {
        let input = self.ibsim.0.stdin.as_mut().context("ibsim has no console")?;
        // If ibsim has ended, its last words below say more than this error would.
        let _ = input.write_all(format!("{command}\n{BARRIER}\n").as_bytes());

        let end = format!("{BARRIER}{PROMPT}");
        let mut answer = Vec::new();
        wait_until(PATIENCE, || {
            let has_ended = self.ibsim.has_ended();
            let is_unreadable = self.answers.read_to_end(&mut answer).is_err();
            has_ended || is_unreadable || answer.ends_with(end.as_bytes())
        });
        let answer = String::from_utf8_lossy(&answer);
        let answer = answer.strip_suffix(&end).with_context(|| {
            let complaints = fs::read(&self.complaints).unwrap_or_default();
            format!("no answer:\n{answer}\n{}", String::from_utf8_lossy(&complaints))
        })?;
        Ok(answer.replace(PROMPT, ""))
    }
}

/// A process that has ended has no program, even while nobody has collected its status.
pub(super) fn is_running(pid: &str) -> bool {
    Path::new("/proc").join(pid).join("exe").exists()
}
