//! Where the sources and the built programs are.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package lies in the workspace")
}

/// Cargo's target directory.
pub fn target() -> PathBuf {
    let Some(chosen) = env::var_os("CARGO_TARGET_DIR") else { return workspace().join("target") };
    // Cargo starts tests in their package, but a relative path is meant from the user's shell.
    env::var_os("PWD").map_or_else(|| workspace().to_owned(), PathBuf::from).join(chosen)
}

/// The folder of the release-built programs. `tests/run build` brings them up to date.
pub fn release() -> PathBuf {
    target().join("release")
}
