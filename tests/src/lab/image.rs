//! The initramfs that both guests boot from.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Guest, Lab, infiniband};
use crate::process::{output, tool};
use crate::{cache, ibsim, paths};

const C_PROGRAMS: &[&str] = &[
    "cm-peer",
    "cm-puppet",
    "cm-trial",
    "probe-host",
    "floor",
    "rate",
    "requests",
    "rmpp-peer",
    "sidr-peer",
    "walk-rdmacm",
];
const FOLDERS: &[&str] = &["busybox", "dev", "etc", "proc", "root", "run", "sys", "tmp", "usr"];

/// Builds the image in `scratch`, and returns its path.
pub(super) fn build(
    lab: &Lab,
    kernel: &Path,
    shares: &[PathBuf],
    scratch: &Path,
) -> Result<PathBuf> {
    let root = scratch.join("root");
    lay_out_system(&root)?;

    let sources = paths::workspace().join("tests/lab");
    let lab_folder = root.join("lab");
    copy(&sources, &lab_folder)?;
    fs::rename(lab_folder.join("init"), root.join("init"))?;
    copy(&kernel.join("modules"), &lab_folder)?;
    if lab.is_infiniband {
        copy(&infiniband::module(kernel)?, &lab_folder.join("modules"))?;
        fs::write(
            lab_folder.join("opensm"),
            ibsim::fetch_opensm()?.as_os_str().as_encoded_bytes(),
        )?;
    }
    for program in C_PROGRAMS {
        copy(&compile(&sources, program)?, &lab_folder.join("bin"))?;
    }
    for guest in Guest::BOTH {
        fs::write(lab_folder.join(format!("{guest}.sh")), &lab.scripts[guest as usize])?;
    }
    let shares: String = shares.iter().map(|share| format!("{}\n", share.display())).collect();
    fs::write(lab_folder.join("shares"), shares)?;

    let image = scratch.join("initramfs.cpio");
    let pack = "chmod -R a+rX . && find . | cpio --create --format=newc --owner=0:0 --quiet";
    output(tool("sh").args(["-c", pack]).current_dir(&root).stdout(File::create(&image)?))?;
    Ok(image)
}

/// Makes just enough of a system for the host's `/usr` to work in.
fn lay_out_system(root: &Path) -> Result<()> {
    for folder in FOLDERS {
        fs::create_dir_all(root.join(folder))?;
    }
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
    for link in ["bin", "sbin", "lib", "lib64"] {
        symlink(format!("usr/{link}"), root.join(link))?;
    }
    fs::copy(fetch_busybox()?, root.join("busybox/busybox"))?;
    let etc = root.join("etc");
    copy(Path::new("/etc/libibverbs.d"), &etc)?;
    copy(Path::new("/etc/alternatives"), &etc)?;
    fs::write(etc.join("hosts"), "127.0.0.1 localhost\n")?;
    fs::write(etc.join("passwd"), "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")?;
    Ok(fs::write(etc.join("group"), "root:x:0:\nnogroup:x:65534:\n")?)
}

/// Installing the static one would push out the busybox that the host boots with.
fn fetch_busybox() -> Result<PathBuf> {
    let unpack = |folder: &Path| cache::unpack_package("busybox-static", folder);
    Ok(cache::folder("busybox", unpack)?.join("bin/busybox"))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    output(tool("cp").arg("-RP").arg(from).arg(to)).map(drop)
}

/// Compiles `NAME.c`, or else the folder `NAME`, against librdmacm, and returns the program's path.
fn compile(sources: &Path, name: &str) -> Result<PathBuf> {
    let mut files = match fs::read_dir(sources.join(name)) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
        Err(_) => vec![sources.join(format!("{name}.c"))],
    };
    files.sort();
    let texts = files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    let folder = cache::folder(&cache::name_for(name, texts.concat()), |folder| {
        let mut cc = tool("cc");
        cc.args(["-O2", "-Wall", "-o"]).arg(folder.join(name)).args(&files);
        output(cc.args(["-lrdmacm", "-libverbs"])).map(drop)
    })?;
    Ok(folder.join(name))
}
