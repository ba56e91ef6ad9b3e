//! Downloads and builds that are kept between runs, in `~/.cache/madstack-lab`.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::{output, tool};

/// The cache's folder `name`, which `fill` makes on first use.
///
/// Of several callers at once, one fills it and the others wait. A half-filled one is never seen.
pub(crate) fn folder(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no place for the cache: set HOME or XDG_CACHE_HOME")?
        .join("madstack-lab");
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    let lock = File::create(root.join(format!("{name}.lock")))?;
    lock.lock()?;

    let finished = root.join(name);
    if !finished.exists() {
        let partial = root.join(format!("{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        fill(&partial).with_context(|| format!("cannot prepare {}", finished.display()))?;
        fs::rename(partial, &finished)?;
    }
    Ok(finished)
}

/// A name for a folder that must be made anew when `inputs` change.
pub(crate) fn name_for(label: &str, inputs: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    format!("{label}-{:016x}", hasher.finish())
}

/// Downloads a Debian package and unpacks it, without installing it or running its scripts.
pub(crate) fn unpack_package(package: &str, into: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    output(tool("apt-get").args(["download", "-qq", package]).current_dir(&downloads))
        .with_context(|| format!("cannot download {package}; `apt-get update` may help"))?;
    output(tool("dpkg").arg("-x").arg(only_entry(downloads.path())?).arg(into)).map(drop)
}

/// What a folder with one entry holds.
pub(crate) fn only_entry(folder: &Path) -> Result<PathBuf> {
    let entry = fs::read_dir(folder).ok().and_then(|mut entries| entries.next());
    Ok(entry.with_context(|| format!("nothing is in {}", folder.display()))??.path())
}
