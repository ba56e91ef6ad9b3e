//! Debian's kernels, downloaded and unpacked but never installed.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cache;
use crate::process::{output, tool};

/// The modules that a guest can load.
const MODULES: &[&str] = &[
    "8021q",
    "9p",
    "9pnet_virtio",
    "bonding",
    "brd",
    "crc32_generic",
    "dummy",
    "ib_cm",
    "ib_ipoib",
    "ib_iser",
    "ib_isert",
    "ib_umad",
    "macvlan",
    "nvme_rdma",
    "nvmet_rdma",
    "overlay",
    "rdma_rxe",
    "rdma_ucm",
    "sch_mqprio",
    "sch_netem",
    "tun",
    "veth",
    "virtio_net",
    "virtio_pci",
];

/// A series of Linux that Debian 12 ships.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    /// Linux 6.12.
    #[default]
    #[value(name = "6.12")]
    V6_12,
    /// Linux 6.1.
    #[value(name = "6.1")]
    V6_1,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V6_12 => "6.12",
            Self::V6_1 => "6.1",
        })
    }
}

impl Kernel {
    /// A folder with `vmlinux`, `modules/` and the file `release`.
    pub(super) fn fetch(self) -> Result<PathBuf> {
        cache::folder(&cache::name_for(&format!("vmlinux-{self}"), MODULES), |folder| {
            let tree = folder.join("package");
            cache::unpack_package(&self.package()?, &tree)?;
            let release = cache::only_entry(&tree.join("lib/modules"))?;
            let release = release.file_name().unwrap_or_default().to_string_lossy();
            decompress(&tree.join(format!("boot/vmlinuz-{release}")), &folder.join("vmlinux"))?;
            copy_modules(&tree, &release, &folder.join("modules"))?;
            fs::write(folder.join("release"), &*release)?;
            Ok(fs::remove_dir_all(tree)?)
        })
    }

    /// The package with the newest release of this series.
    fn package(self) -> Result<String> {
        let meta_package = match self {
            Self::V6_12 => "linux-image-6.12-amd64",
            Self::V6_1 => "linux-image-amd64",
        };
        let prefix = format!("linux-image-{self}.");
        let needs = output(tool("apt-cache").args(["depends", meta_package])).unwrap_or_default();
        let package = needs.split_whitespace().find(|word| word.starts_with(&prefix));
        package.map(str::to_owned).with_context(|| {
            format!("apt offers no Linux {self}: the lab needs Debian 12, after `apt-get update`")
        })
    }
}

/// Takes the kernel proper out of a bzImage. Under emulation, each guest would spend seconds on that.
fn decompress(image: &Path, to: &Path) -> Result<()> {
    // The offsets are those of Linux's x86 boot protocol.
    let payload = |bytes: &[u8]| {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
        let start = (usize::from(*bytes.get(0x1f1)?) + 1) * 512 + word(0x248)?;
        // Its last four bytes give the full size, and are no part of the stream.
        Some(bytes.get(start..start + word(0x24c)?.checked_sub(4)?)?.to_vec())
    };
    let payload = payload(&fs::read(image)?).context("Debian's kernel is no bzImage")?;
    let program = if payload.starts_with(b"\xfd7zXZ") { "xz" } else { "zstd" };
    let packed = tempfile::NamedTempFile::new()?;
    fs::write(&packed, payload)?;
    let mut unpack = tool(program);
    unpack.args(["--decompress", "--stdout"]).arg(packed.path());
    output(unpack.stdout(File::create(to)?)).map(drop)
}

/// Writes `NAME.order` for each of [`MODULES`], and `NAME.ko` for each module listed in those.
fn copy_modules(tree: &Path, release: &str, into: &Path) -> Result<()> {
    fs::create_dir(into)?;
    output(tool("depmod").arg("-b").arg(tree).arg(release))?;
    for module in MODULES {
        let mut modprobe = tool("modprobe");
        modprobe.args(["--config", "/dev/null", "--show-depends", "-S", release, "-d"]);
        let steps = output(modprobe.arg(tree).arg(module))?;
        let mut order = String::new();
        for file in steps.lines().filter_map(|step| step.trim().strip_prefix("insmod ")) {
            let name = Path::new(file).file_prefix().unwrap_or_default();
            let name = name.to_string_lossy().replace('-', "_");
            // With --force, xz passes on a module that is not compressed.
            let copy = File::create(into.join(format!("{name}.ko")))?;
            output(tool("xz").args(["--decompress", "--force", "--stdout", file]).stdout(copy))?;
            order += &format!("{name}\n");
        }
        fs::write(into.join(format!("{module}.order")), order)?;
    }
    // For the real modprobe in a guest.
    let base = tempfile::tempdir()?;
    fs::create_dir_all(base.path().join("lib/modules"))?;
    symlink(into, base.path().join("lib/modules").join(release))?;
    output(tool("depmod").arg("-b").arg(base.path()).arg(release)).map(drop)
}
