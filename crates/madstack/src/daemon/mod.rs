//! The CM daemon, as its clients see it.
//!
//! The kernel gives a port's CM class to one owner, so programs share it through `madstack daemon`.
//! [`Stack::open`] uses a daemon if there is one, and every handle then works as it does without.
//! Those few calls that return their result at once, such as [`Stack::listen`] and
//! [`Stack::stats`], wait for the daemon's answer. Async code uses [`Stack::listen_async`],
//! [`Stack::bind_async`] and [`Stack::stats_async`] in their place.
//!
//! When the daemon is killed or upgraded, the stack finds its successor by itself, and nothing is
//! lost. If none comes within 10 s, work that waits for it fails; established connections and
//! listeners go on waiting. The same holds for a daemon that lives, but has stopped answering. The
//! stack never falls back to the port, which would lock a daemon out.

mod keepalive;
mod replay;
mod session;
mod socket;

use std::path::PathBuf;
use std::sync::Arc;

use mad_engine::protocol::{Answer, Cursor, Question, Request, RuntimeDir};
use mad_engine::{Cause, Config, Notice};
pub use mad_engine::{Entry, Failure, Party, PortStatus, Status};

pub(crate) use self::replay::Replay;
pub(crate) use self::session::Session;
use crate::backend::Backend;
use crate::owned_handle::cause_in;
use crate::{Error, Pending, Result, Stack};

/// The folder of the daemon that a stack uses by default: `$MADSTACK_RUNTIME_DIR`, or else
/// `/run/madstack`.
pub fn runtime_dir() -> PathBuf {
    RuntimeDir::new(None).path().into()
}

impl Stack {
    /// The daemon that runs this stack's CM, if one does.
    pub fn daemon(&self) -> Option<Daemon<'_>> {
        self.0.client_config.is_some().then_some(Daemon(self))
    }

    /// Joins the daemon that `config` means. `None` if the stack is to use the port itself.
    pub(crate) fn join_daemon(config: &Config) -> Result<Option<Self>, Cause> {
        let Some(session) = Session::open(config)? else { return Ok(None) };
        if config.capture.is_some() {
            return Err(Cause::Daemon(
                "the CM's MADs do not pass through its clients, so they cannot capture them; \
                 give --capture to the daemon, or use --direct"
                    .into(),
            ));
        }
        let stack = Self(Arc::new(Backend::with_session(session, config.clone())?));
        // The answer follows the welcome.
        stack.ask(Question::Sync).inspect_err(|_| stack.0.stop())?;
        let wanted = config.cm.mode;
        match stack.0.with(|it| it.session.as_ref().map(|session| session.class)) {
            Some(class) if wanted.is_beside_kernel() && wanted.class() != class => {
                Err(Cause::Daemon(format!(
                    "the daemon speaks on class {:#04x}, not {:#04x}; leave --beside-kernel to the \
                     daemon, or use --direct",
                    class.0,
                    wanted.class().0,
                )))
            }
            _ => Ok(Some(stack)),
        }
    }

    /// Blocks until the daemon, if there is one, has taken all requests or has had its time.
    ///
    /// This is for our librdmacm, and no part of the API.
    #[doc(hidden)]
    pub fn sync(&self) {
        // What waits for a daemon that is away fails by itself.
        let _ = self.daemon().map(|_| self.ask(Question::Sync));
    }

    /// Blocks until the daemon answers, or has had its time.
    pub(crate) fn ask(&self, question: Question) -> Result<Answer, Cause> {
        let owned = self.begin(|handle| Request::Ask { handle, question });
        match owned.wait(|notice| matches!(notice, Notice::Answer(_))) {
            Ok(Notice::Answer(answer)) => Ok(*answer),
            other => Err(cause_in(other)),
        }
    }
}

/// Questions about a daemon. Root, and the user that runs it, see every user's connections;
/// others see their own.
#[derive(Clone, Copy, Debug)]
pub struct Daemon<'a>(&'a Stack);

impl Daemon<'_> {
    /// Its ports, and whether it serves each.
    pub fn ports(&self) -> Vec<PortStatus> {
        self.0.port_statuses().to_vec()
    }

    /// Its counters and the sizes of its tables.
    pub fn status(&self) -> Result<Status> {
        self.status_async().wait()
    }

    pub(crate) fn status_async(self) -> Pending<Result<Status>> {
        let owned = self.0.begin(|handle| Request::Ask { handle, question: Question::Status });
        self.0.pending(async move {
            match owned.next(|notice| matches!(notice, Notice::Answer(_))).await {
                Ok(Notice::Answer(answer)) => match *answer {
                    Answer::Status(status) => Ok(*status),
                    _ => Err(wrong_answer()),
                },
                other => Err(Error::new("ask the daemon", cause_in(other))),
            }
        })
    }

    /// Its listeners and connections. They are fetched a page at a time, so one that begins or
    /// ends meanwhile may be missed.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let (mut entries, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let Answer::Entries(page, rest) = self.ask(Question::Entries(cursor))? else {
                return Err(wrong_answer());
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
            _ => Err(wrong_answer()),
        }
    }

    fn ask(&self, question: Question) -> Result<Answer> {
        self.0.ask(question).map_err(|cause| Error::new("ask the daemon", cause))
    }
}

fn wrong_answer() -> Error {
    Error::new("ask the daemon", Cause::Daemon("it answered another question".into()))
}
