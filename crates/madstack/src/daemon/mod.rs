//! The CM daemon, as its clients see it.
//!
//! The kernel gives a port's CM class to one owner, so programs share it through `madstack daemon`.
//! [`Stack::open`] uses a daemon if there is one, and every handle then works as it does without.
//! Those few calls that return their result at once, such as [`Stack::listen`] and
//! [`Stack::stats`], wait for the daemon's answer.
//!
//! When the daemon is killed or upgraded, the stack finds its successor by itself, and nothing is
//! lost. If none comes within 10 s, work that waits for it fails; established connections and
//! listeners go on waiting. The same holds for a daemon that lives, but has stopped answering. The
//! stack never falls back to the port, which would lock a daemon out.

mod held;
mod link;
mod pulse;
mod session;
mod socket;

use std::path::PathBuf;

use mad_engine::Cause;
use madstack_protocol::{Answer, Cursor, Question, RuntimeDir};
pub use madstack_protocol::{Entry, Failure, Party, PortStatus, Status};

pub(crate) use self::link::Link;
use crate::{Error, Result, Stack};

/// The folder of the daemon that a stack uses by default: `$MADSTACK_RUNTIME_DIR`, or else
/// `/run/madstack`.
pub fn runtime_dir() -> PathBuf {
    RuntimeDir::new(None).path().into()
}

impl Stack {
    /// The daemon that runs this stack's CM, if one does.
    pub fn daemon(&self) -> Option<Daemon<'_>> {
        self.link().map(Daemon)
    }
}

/// Questions about a daemon. Root, and the user that runs it, see every user's connections;
/// others see their own.
#[derive(Clone, Copy, Debug)]
pub struct Daemon<'a>(&'a Link);

impl Daemon<'_> {
    /// Its ports, and whether it serves each.
    pub fn ports(&self) -> Vec<PortStatus> {
        self.0.ports().to_vec()
    }

    /// Its counters and the sizes of its tables.
    pub fn status(&self) -> Result<Status> {
        match self.ask(Question::Status)? {
            Answer::Status(status) => Ok(*status),
            _ => Err(beside_the_point()),
        }
    }

    /// Its listeners and connections. They are fetched a page at a time, so one that begins or
    /// ends meanwhile may be missed.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let (mut entries, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let Answer::Entries(page, rest) = self.ask(Question::Entries(cursor))? else {
                return Err(beside_the_point());
            };
            entries.extend(page);
            next = rest;
        }
        Ok(entries)
    }

    /// The latest failures, the oldest first. The daemon keeps 256.
    pub fn failures(&self) -> Result<Vec<Failure>> {
        match self.ask(Question::Failures)? {
            Answer::Failures(failures) => Ok(failures),
            _ => Err(beside_the_point()),
        }
    }

    fn ask(&self, question: Question) -> Result<Answer> {
        self.0.ask(question).map_err(|cause| Error::new("ask the daemon", cause))
    }
}

fn beside_the_point() -> Error {
    Error::new("ask the daemon", Cause::Daemon("it answered another question".into()))
}
