//! Why a daemon cannot start or go on.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use mad_engine::Cause;

/// Why a daemon cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error(
        "another daemon, process {pid}, serves {dir:?}; stop it, or choose another --runtime-dir"
    )]
    AlreadyRunning { dir: PathBuf, pid: String },

    #[error("cannot {action} {path:?}: {cause}; run as root, or choose another --runtime-dir")]
    Folder { action: &'static str, path: PathBuf, cause: io::Error },

    #[error(
        "{path:?} is no journal that this release can read; run the release that wrote it, \
         or remove it and lose its connections"
    )]
    Journal { path: PathBuf },

    #[error("cannot serve any port: {0}")]
    NoPort(Cause),

    #[error("{path:?} is no plain file, and the metrics would replace it; choose another path")]
    MetricsFile { path: PathBuf },

    #[error("cannot serve metrics on {address}: {cause}; choose another address or port")]
    Metrics { address: SocketAddr, cause: io::Error },

    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl Error {
    pub(crate) fn folder(
        action: &'static str,
        path: impl Into<PathBuf>,
    ) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Folder { action, path: path.into(), cause }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }
}
