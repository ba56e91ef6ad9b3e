//! Asking the daemon a question, with less patience than a program that needs it.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use mad_engine::protocol::RuntimeDir;
use madstack::daemon::{Daemon, Status};
use madstack::{Access, Cause, Config, Stack};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};

use crate::options::FolderOption;

/// The time for a restart to be over, and the further time for a daemon that is there to answer.
const RESTART: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Silence {
    #[error("no daemon is running in {0:?}; start one with `madstack daemon`")]
    Absent(PathBuf),

    #[error(
        "the daemon of {0:?} was killed or left clients behind, and programs wait for its \
         successor; start one with `madstack daemon`, or to do without, remove that folder"
    )]
    Dead(PathBuf),

    #[error(
        "the daemon of {0:?} is there but does not answer; if it was stopped, let it continue, \
         or else kill it and start `madstack daemon` again, which loses no connection"
    )]
    Hung(PathBuf),

    #[error(transparent)]
    Failed(madstack::Error),
}

/// Joins the daemon for the time of `question`.
pub(crate) fn ask<T>(
    folder: &FolderOption,
    question: impl FnOnce(Daemon<'_>) -> madstack::Result<T>,
) -> Result<T, Silence> {
    let dir = RuntimeDir::new(folder.runtime_dir.clone());
    let mut config = Config::default().access(Access::Daemon);
    config.runtime_dir = Some(dir.path().into());
    let (sender, opened) = mpsc::channel();
    // If we give up first, it ends by itself a few seconds later.
    thread::spawn(move || drop(sender.send(Stack::open_with(config))));
    let opened = opened.recv_timeout(RESTART).or_else(|_| match knock(&dir) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Err(Silence::Dead(dir.path().into()))
        }
        _ => opened.recv_timeout(PATIENCE).map_err(|_| Silence::Hung(dir.path().into())),
    })?;
    let stack = opened.map_err(|error| match error.kind() {
        Cause::NoDaemon { dir } => Silence::Absent(dir.clone()),
        _ => Silence::Failed(error),
    })?;
    let daemon = stack.daemon().ok_or_else(|| Silence::Absent(dir.path().into()))?;
    question(daemon).map_err(Silence::Failed)
}

/// The daemon's status, in which we do not count as a client.
pub(crate) fn status(folder: &FolderOption) -> Result<Status, Silence> {
    let mut status = ask(folder, |daemon| daemon.status())?;
    status.clients = status.clients.saturating_sub(1);
    Ok(status)
}

/// The standard library's connect would wait while a stopped daemon's backlog is full.
fn knock(dir: &RuntimeDir) -> io::Result<()> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let fd = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    let connect =
        |path: &_| Ok(socket::connect(fd.as_raw_fd(), &UnixAddr::new::<std::path::Path>(path)?)?);
    dir.with_socket(RuntimeDir::SOCKET, connect)
}
