//! What a run leaves behind.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Guest;

/// The outcome of a [`Lab`](super::Lab). `Display` prints both guests' statuses and logs.
#[derive(Debug)]
pub struct Run {
    dir: PathBuf,
    pub(super) timed_out: bool,
    _lock: File,
}

impl Run {
    /// Takes `dir` for one run, and removes the files of earlier ones that `is_stale` names.
    pub(super) fn claim(dir: &Path, is_stale: impl Fn(&str) -> bool) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let lock = File::open(dir)?;
        lock.try_lock().with_context(|| {
            format!("another lab is using {}: give each its own name", dir.display())
        })?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            match is_stale(&entry.file_name().to_string_lossy()) {
                true if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path())?,
                true => fs::remove_file(entry.path())?,
                false => {}
            }
        }
        Ok(Self { dir: dir.canonicalize()?, timed_out: false, _lock: lock })
    }

    /// Whether the lab itself makes a file of this name.
    pub(super) fn is_own_file(name: &str) -> bool {
        let of_guest = matches!(
            name.split_once('.'),
            Some(("a" | "b", "log" | "console" | "qemu") | ("", "a.status" | "b.status"))
        );
        of_guest || name == "wire.pcap" || name.starts_with(".meet.")
    }

    /// The folder that the guests had as `/out`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path of a file in [`Self::dir`].
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// The capture of the link, taken at guest a. It lacks the packets that `loss` dropped.
    pub fn pcap(&self) -> PathBuf {
        self.path("wire.pcap")
    }

    /// The exit status of a guest's script; `None` if it did not end.
    pub fn status(&self, guest: Guest) -> Option<i32> {
        self.text(&format!(".{guest}.status"))?.trim().parse().ok()
    }

    /// Whether both scripts ended with status 0.
    pub fn passed(&self) -> bool {
        Guest::BOTH.iter().all(|&guest| self.status(guest) == Some(0))
    }

    /// All that a guest's script printed.
    pub fn log(&self, guest: Guest) -> String {
        self.text(&format!("{guest}.log")).unwrap_or_default()
    }

    /// The text of a file that a guest left in `/out`. Panics if there is none.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        self.text(name).unwrap_or_else(|| panic!("no guest left /out/{name}\n{self}"))
    }

    /// The JSON in a file that a guest left in `/out`. Panics if it holds none.
    #[track_caller]
    pub fn json(&self, name: &str) -> serde_json::Value {
        let text = self.read(name);
        serde_json::from_str(&text)
            .unwrap_or_else(|error| panic!("/out/{name} is not JSON: {error}\n{text}\n{self}"))
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(name)).ok()?).into_owned())
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for guest in Guest::BOTH {
            match self.status(guest) {
                Some(status) => writeln!(f, "--- guest {guest}: exit status {status}")?,
                None if self.timed_out => writeln!(f, "--- guest {guest}: out of time")?,
                None => writeln!(f, "--- guest {guest}: stopped before its script ended")?,
            }
            f.write_str(&self.log(guest))?;
            if self.status(guest).is_none() {
                for source in ["console", "qemu"] {
                    f.write_str(&self.text(&format!("{guest}.{source}")).unwrap_or_default())?;
                }
            }
        }
        write!(f, "--- files are in {}", self.dir.display())
    }
}
