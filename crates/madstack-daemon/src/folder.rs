//! The daemon's hold on its runtime folder: the lock and the socket.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::{io, process};

use mad_engine::protocol::RuntimeDir;

use crate::Error;

// Names begin with a dot, as no device's does.
const LOCK: &str = ".lock";
/// A link whose target is the process ID. Unlike a file, it can be made on a full disk.
const PID: &str = RuntimeDir::PID;
const NEW_SOCKET: &str = ".socket.new";

#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) dir: RuntimeDir,
    _lock: File,
}

impl Folder {
    pub(crate) fn claim(dir: RuntimeDir) -> Result<Self, Error> {
        let path = dir.path();
        if !path.exists() {
            // Whatever the umask, every user's programs must reach the socket.
            let made = fs::create_dir_all(path)
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)));
            made.map_err(Error::folder("make", path))?;
        }
        // Nobody else can open it, so nobody else can lock the daemon out.
        let lock = File::options().append(true).create(true).mode(0o600).open(path.join(LOCK));
        let lock = lock.map_err(Error::folder("write to", path))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_link(path.join(PID)).map(|pid| pid.display().to_string());
                return Err(Error::AlreadyRunning {
                    dir: path.into(),
                    pid: pid.unwrap_or("unknown".into()),
                });
            }
            Err(TryLockError::Error(cause)) => return Err(Error::folder("lock", path)(cause)),
        }
        let folder = Self { dir, _lock: lock };
        let named = folder
            .remove(PID)
            .and_then(|()| symlink(process::id().to_string(), folder.dir.path().join(PID)));
        named.map_err(Error::folder("write to", folder.dir.path()))?;
        Ok(folder)
    }

    /// Puts our socket in the place of a predecessor's in one step. Were there a moment with none,
    /// a new client would take the port itself.
    pub(crate) fn listen(&self) -> Result<UnixListener, Error> {
        let (new, socket) =
            (self.dir.path().join(NEW_SOCKET), self.dir.path().join(RuntimeDir::SOCKET));
        let listen = || {
            self.remove(NEW_SOCKET)?;
            let listener = self.dir.with_socket(NEW_SOCKET, |path| UnixListener::bind(path))?;
            listener.set_nonblocking(true)?;
            fs::set_permissions(&new, Permissions::from_mode(0o666))?;
            fs::rename(&new, &socket)?;
            Ok(listener)
        };
        listen().map_err(Error::folder("listen on", &socket))
    }

    /// Shows clients that no successor is due.
    pub(crate) fn vacate(&self) -> io::Result<()> {
        self.remove(RuntimeDir::SOCKET).and_then(|()| self.remove(PID))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.dir.path().join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}
