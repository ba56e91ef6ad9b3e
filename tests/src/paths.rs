//! Where the sources and the built programs are.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package lies in the workspace")
}

/// Cargo's target directory.
pub fn target() -> PathBuf {
    chosen("CARGO_TARGET_DIR").unwrap_or_else(|| workspace().join("target"))
}

/// The folder of the programs that were built like the caller: debug for the tests, and release
/// for the benchmarks. `MADSTACK_PROGRAMS=target/release` chooses another.
pub fn programs() -> PathBuf {
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    chosen("MADSTACK_PROGRAMS").unwrap_or_else(|| target().join(profile))
}

/// The program or example of this name in [`programs`]. Panics if it has not been built.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let places = [programs().join(name), programs().join("examples").join(name)];
    let Some(program) = places.into_iter().find(|path| path.is_file()) else {
        panic!("{} has no {name}: `tests/run` builds it", programs().display())
    };
    program
}

/// The path in an environment variable.
fn chosen(variable: &str) -> Option<PathBuf> {
    // Cargo starts tests in their package, but a relative path is meant from the user's shell.
    let shell = env::var_os("PWD").map_or_else(|| workspace().to_owned(), PathBuf::from);
    Some(shell.join(env::var_os(variable)?))
}
