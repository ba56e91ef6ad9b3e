//! A umad device, behind a trait so that tests can stand in for the kernel.

use std::fmt;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Mad;
use umad_sys::{AgentId, Header, Readiness, Registration, Umad};

use crate::{CloseOnFork, Error};

/// The methods of [`Umad`].
pub(super) trait Device: fmt::Debug + Send + Sync {
    fn as_real_fd(&self) -> Option<BorrowedFd<'_>>;
    fn register(&self, registration: &Registration) -> io::Result<AgentId>;
    fn unregister(&self, agent: AgentId) -> io::Result<()>;
    fn write(&self, header: &Header, mad: &Mad) -> io::Result<()>;
    fn read(&self) -> io::Result<Option<(Header, Mad)>>;
    fn poll(&self, timeout: Duration) -> io::Result<Readiness>;
    fn requires_grh(&self, agent: AgentId) -> bool;
}

/// What opens devices.
pub(super) trait Opener: fmt::Debug + Send {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Device>>;
}

#[derive(Debug)]
pub(super) struct Kernel;

impl Opener for Kernel {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Device>> {
        let umad = Umad::open(path)?;
        Ok(Arc::new(Opened { _close_on_fork: umad.as_real_fd().map(CloseOnFork::new), umad }))
    }
}

#[derive(Debug)]
struct Opened {
    _close_on_fork: Option<CloseOnFork>,
    umad: Umad,
}

impl Device for Opened {
    fn as_real_fd(&self) -> Option<BorrowedFd<'_>> {
        self.umad.as_real_fd()
    }

    fn register(&self, registration: &Registration) -> io::Result<AgentId> {
        self.umad.register(registration)
    }

    fn unregister(&self, agent: AgentId) -> io::Result<()> {
        self.umad.unregister(agent)
    }

    fn write(&self, header: &Header, mad: &Mad) -> io::Result<()> {
        self.umad.write(header, mad.as_bytes())
    }

    fn read(&self) -> io::Result<Option<(Header, Mad)>> {
        Ok(self.umad.read()?.map(|(header, bytes)| (header, zerocopy::transmute!(bytes))))
    }

    fn poll(&self, timeout: Duration) -> io::Result<Readiness> {
        self.umad.poll(timeout)
    }

    fn requires_grh(&self, agent: AgentId) -> bool {
        self.umad.requires_grh(agent)
    }
}

/// Explains why a umad or issm device did not open.
pub(super) fn open_error(path: &Path, error: &io::Error) -> Error {
    let path = path.display().to_string();
    match error.kind() {
        io::ErrorKind::PermissionDenied => Error::Permission { path },
        io::ErrorKind::NotFound => Error::NoDeviceFile { path },
        _ => Error::system(format_args!("open {path}"), error),
    }
}

/// Whether `error` is how a removed device answers.
pub(super) fn is_removal(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EPIPE))
}
