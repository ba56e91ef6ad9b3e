//! The folder where a daemon and its clients meet.

use std::env;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// The most bytes in the path of a Unix socket.
const MAX_SOCKET_PATH: usize = 107;

/// A daemon's runtime folder.
///
/// Its socket is there from the daemon's start until a clean exit that leaves no client behind.
/// So a socket that nobody answers means that a successor is due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeDir(PathBuf);

impl RuntimeDir {
    /// The variable that names the folder.
    pub const VARIABLE: &str = "MADSTACK_RUNTIME_DIR";
    /// The socket's name in the folder.
    pub const SOCKET: &str = ".socket";
    /// The name of a link whose target is the daemon's process ID.
    pub const PID: &str = ".pid";

    /// `chosen`, or else the folder in [`Self::VARIABLE`], or else `/run/madstack`. It is made
    /// absolute, since a client comes back to it long after.
    pub fn new(chosen: Option<PathBuf>) -> Self {
        let variable =
            || env::var_os(Self::VARIABLE).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let dir = chosen.or_else(variable).unwrap_or_else(|| "/run/madstack".into());
        Self(std::path::absolute(&dir).unwrap_or(dir))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Has `bind_or_connect` use the socket `name`, by a path that is short enough for that.
    pub fn with_socket<T>(
        &self,
        name: &str,
        bind_or_connect: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.0.join(name);
        if path.as_os_str().len() <= MAX_SOCKET_PATH {
            return bind_or_connect(&path);
        }
        let folder = File::open(&self.0)?;
        bind_or_connect(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).as_ref())
    }
}
