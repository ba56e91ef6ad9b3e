//! Builds `ib_pair.ko`, which gives a guest two InfiniBand adapters. It is never loaded on the host.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::{output, tool};
use crate::{cache, paths};

const SOURCES: [&str; 2] = ["Kbuild", "ib_pair.c"];

/// The module for the kernel in this folder of the cache.
pub(super) fn module(kernel: &Path) -> Result<PathBuf> {
    let release = fs::read_to_string(kernel.join("release"))?;
    let sources = SOURCES.map(|name| paths::workspace().join("tests/lab/infiniband").join(name));
    let texts = sources.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    let folder = cache::folder(&cache::name_for("ib_pair", (&release, texts)), |folder| {
        output(tool("cp").args(sources).arg(folder))?;
        let mut make = tool("make");
        make.arg("-sC").arg(headers(&release)?).arg(format!("M={}", folder.display()));
        output(make.args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])).map(drop)
    })?;
    Ok(folder.join("ib_pair.ko"))
}

/// The headers and the build tools of a kernel, unpacked but never installed.
fn headers(release: &str) -> Result<PathBuf> {
    let (version, name) = (release.trim_end_matches("-amd64"), format!("linux-headers-{release}"));
    let tree = cache::folder(&name, |folder| {
        let common = format!("linux-headers-{version}-common");
        for package in [&name, &common, &format!("linux-kbuild-{version}")] {
            cache::unpack_package(package, folder)?;
        }
        // Its Makefile names the other package by the path that this would be installed at.
        let makefile = folder.join("usr/src").join(&name).join("Makefile");
        let beside = "$(dir $(abspath $(lastword $(MAKEFILE_LIST))))../";
        Ok(fs::write(&makefile, fs::read_to_string(&makefile)?.replace("/usr/src/", beside))?)
    })?;
    Ok(tree.join("usr/src").join(name))
}
