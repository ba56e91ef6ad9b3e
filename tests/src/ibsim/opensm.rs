//! Debian's OpenSM, unpacked but never installed: its package would start it on every real port.

use std::path::PathBuf;

use anyhow::Result;

use super::{Node, Program};
use crate::{OrPanic, cache};

const PACKAGES: &[&str] = &["opensm", "libopensm9", "libosmcomp5", "libosmvendor5", "libwrap0"];
const SUBNET_UP: &str = "SUBNET UP";

impl<'a> Node<'a> {
    /// Lets OpenSM sweep once. LIDs and routes stay; there is no SM and no SA afterwards.
    #[track_caller]
    pub fn run_opensm_once(&self) {
        let mut opensm = self.start_opensm_with(&["--once"]);
        assert!(opensm.wait().success(), "OpenSM failed\n{opensm}");
    }

    /// Starts OpenSM, and waits until the subnet is up. Its log has `SUBNET UP` for each sweep
    /// that a change causes.
    #[track_caller]
    pub fn start_opensm(&self) -> Program<'a> {
        self.start_opensm_with(&[])
    }

    /// Like [`Self::start_opensm`], with more flags, such as `--lmc 2`.
    #[track_caller]
    pub fn start_opensm_with(&self, flags: &[&str]) -> Program<'a> {
        let root = fetch_opensm().or_panic();
        let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let mut command = self.command(root.join("usr/sbin/opensm"));
        command.env("LD_LIBRARY_PATH", libraries);
        command.env("OSM_CACHE_DIR", self.sim.dir()).env("OSM_TMP_DIR", self.sim.dir());
        // The host's own settings and partitions stay out of it. `-d2` flushes each line of the log.
        command.args(["--config", "/dev/null", "--Pconfig", "partitions.conf"]);
        command.args(["--log_file", "stdout", "-d2"]).args(flags);
        let mut opensm = self.start_command(&mut command).or_panic();
        opensm.wait_for(SUBNET_UP);
        opensm
    }
}

pub(crate) fn fetch_opensm() -> Result<PathBuf> {
    cache::folder(&cache::name_for("opensm", PACKAGES), |folder| {
        PACKAGES.iter().try_for_each(|package| cache::unpack_package(package, folder))
    })
}
