//! A simulated InfiniBand fabric: ibsim, with OpenSM and any other program on its nodes.
//!
//! Programs reach it through a preloaded library that stands in for `/dev/infiniband`, so no real
//! port is touched. Each [`Ibsim`] has its own sockets and folder, and tests can run side by side.
//! All that it started ends when it is dropped, or when the thread that started it ends.
//!
//! A node is named by its description, or by its ID in the topology's text.
//!
//! ```no_run
//! use mad_topology::Topology;
//! use madstack_tests::{ibsim::Ibsim, paths};
//!
//! let sim = Ibsim::start(Topology::fat_tree(4)?);
//! let _sm = sim.on("host-0-0-0").start_opensm();
//! sim.console(r#"Unlink "leaf-3-1"[2]"#);
//!
//! let host = sim.on("host-1-0-0");
//! let theirs = host.run("ibnetdiscover", &[]);
//! let ours = host.command(paths::program("madstack")).arg("discover").output()?;
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! ibsim's limits:
//! - It takes 10 programs at once, each of them on one port.
//! - Requests reach only a program that holds issm or is [marked](Node::marked_as_sm).
//! - It has no timers, no GRH and no RMPP. An SA table is cut to one MAD.

mod console;
mod node;
mod opensm;
mod roster;

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use tempfile::TempDir;

use self::console::Console;
pub use self::node::{Node, Program};
pub(crate) use self::opensm::fetch_opensm;
use self::roster::Roster;
use crate::OrPanic;

const TOPOLOGY_FILE: &str = "fabric.topo";

/// A running simulator. Its methods panic on failure, showing what the programs printed.
#[derive(Debug)]
pub struct Ibsim {
    console: Mutex<Console>,
    roster: Roster,
    socket_name: String,
    dir: TempDir,
}

impl Ibsim {
    /// Starts a fabric from a `Topology`, or from text as ibnetdiscover prints it.
    #[track_caller]
    pub fn start(topology: impl Display) -> Self {
        Self::try_start(&topology.to_string()).or_panic()
    }

    fn try_start(topology: &str) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("ibsim-").tempdir()?;
        fs::write(dir.path().join(TOPOLOGY_FILE), topology)?;
        let socket_name = dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let roster = Roster::of(topology);
        let console = Console::start(dir.path(), &socket_name, &roster.size_flags())?;
        Ok(Self { console: Mutex::new(console), roster, socket_name, dir })
    }

    /// The node of this name, on which to run programs.
    #[track_caller]
    pub fn on(&self, name: &str) -> Node<'_> {
        Node::new(self, self.roster.id(name).unwrap_or_else(|| panic!("no node is named {name:?}")))
    }

    /// Gives ibsim a command, waits until it is done, and returns the answer. Panics on a refusal.
    ///
    /// | Command | Effect |
    /// |---|---|
    /// | `Unlink "leaf-0-0"[2]`, `ReLink "leaf-0-0"[2]` | Pulls a cable, and puts it back |
    /// | `Error "host-0-0-1"[1] 100 21` | Loses 100% of MADs, here only those of attribute 21 |
    /// | `PerformanceSet "leaf-0-0"[1] PortCounters.SymbolErrorCounter=77` | Sets a counter |
    /// | `Help` | Lists the others |
    #[track_caller]
    pub fn console(&self, command: &str) -> String {
        self.lock_console().execute(&self.roster.with_ids(command)).or_panic()
    }

    /// The simulator's process ID.
    pub fn pid(&self) -> u32 {
        self.lock_console().pid()
    }

    /// The folder in which programs start. It is removed with the simulator.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The file from which the fabric was loaded.
    pub fn topology_file(&self) -> PathBuf {
        self.dir().join(TOPOLOGY_FILE)
    }

    fn lock_console(&self) -> std::sync::MutexGuard<'_, Console> {
        self.console.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
