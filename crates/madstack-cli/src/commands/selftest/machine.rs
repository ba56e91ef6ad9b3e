//! The software and the adapters that a report is about.

use std::path::Path;
use std::{env, fmt, fs};

use madstack::Port;
use serde::Serialize;
use umad_sys::sysfs;

use crate::output::printable;

#[derive(Debug, Default, Serialize)]
pub(super) struct Machine {
    release: &'static str,
    architecture: &'static str,
    kernel: Option<String>,
    system: Option<String>,
    /// Whether the fabric is ibsim's, and no hardware.
    pub(super) ibsim: bool,
    pub(super) adapters: Vec<Adapter>,
}

/// What a driver does not tell is `None`.
#[derive(Debug, Default, Serialize)]
pub(super) struct Adapter {
    pub(super) device: String,
    description: Option<String>,
    model: Option<String>,
    board: Option<String>,
    pci_id: Option<String>,
    firmware: Option<String>,
    driver: Option<String>,
    /// Only drivers from outside the kernel's tree have one.
    driver_version: Option<String>,
    /// Linux can tell only where the physical function is in sight too.
    pub(super) is_virtual_function: bool,
}

impl Machine {
    pub(super) fn read(ports: &[Port]) -> Self {
        let mut devices: Vec<_> = ports.iter().map(|port| &port.device).collect();
        devices.dedup();
        let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let system = os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
        Self {
            release: env!("CARGO_PKG_VERSION"),
            architecture: env::consts::ARCH,
            kernel: attribute("/proc/sys/kernel/osrelease"),
            system: system.map(|name| name.trim_matches('"').into()),
            ibsim: preloads.to_string_lossy().contains("umad2sim"),
            adapters: devices.into_iter().map(|it| Adapter::read(Path::new("/sys"), it)).collect(),
        }
    }

    pub(super) fn is_virtual_function(&self, port: &Port) -> bool {
        self.adapters.iter().any(|it| it.device == port.device && it.is_virtual_function)
    }
}

fn attribute(path: impl AsRef<Path>) -> Option<String> {
    sysfs::read(path).ok().filter(|text| !text.is_empty())
}

impl Adapter {
    fn read(sys: &Path, device: &str) -> Self {
        let folder = sys.join("class/infiniband").join(device);
        let read = |name| attribute(folder.join(name));
        let driver = fs::read_link(folder.join("device/driver")).ok();
        let pci_id = read("device/vendor").zip(read("device/device"));
        Self {
            device: device.into(),
            description: read("node_desc"),
            model: read("hca_type"),
            board: read("board_id"),
            pci_id: pci_id.map(|(vendor, device)| format!("{vendor}:{device}").replace("0x", "")),
            firmware: read("fw_ver"),
            driver: driver.and_then(|link| Some(link.file_name()?.to_string_lossy().into())),
            driver_version: read("device/driver/module/version"),
            is_virtual_function: folder.join("device/physfn").exists(),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = |text: &Option<String>| printable(text.as_deref().unwrap_or("unknown"));
        let (kernel, system) = (known(&self.kernel), known(&self.system));
        writeln!(
            f,
            "madstack {} on {}, Linux {kernel}, system {system}",
            self.release, self.architecture
        )?;
        if self.ibsim {
            writeln!(f, "The fabric is ibsim's simulation.")?;
        }
        for it in &self.adapters {
            let kind = if it.is_virtual_function { "virtual function" } else { "adapter" };
            writeln!(f, "\n{}  {kind}", printable(&it.device))?;
            for (name, value) in [
                ("name", &it.description),
                ("model", &it.model),
                ("board", &it.board),
                ("PCI ID", &it.pci_id),
                ("firmware", &it.firmware),
                ("driver", &it.driver),
                ("version", &it.driver_version),
            ] {
                writeln!(f, "  {name:9} {}", known(value))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_virtual_function_is_read_from_sysfs() {
        let sys = tempfile::tempdir().unwrap();
        let folder = sys.path().join("class/infiniband/mlx5_2");
        fs::create_dir_all(folder.join("device/physfn")).unwrap();
        fs::create_dir_all(sys.path().join("mlx5_core/module")).unwrap();
        symlink(sys.path().join("mlx5_core"), folder.join("device/driver")).unwrap();
        for (name, text) in [
            ("node_desc", ""),
            ("hca_type", "MT4124"),
            ("fw_ver", "20.39.1002"),
            ("device/vendor", "0x15b3"),
            ("device/device", "0x101c"),
            ("device/driver/module/version", "24.10"),
        ] {
            fs::write(folder.join(name), format!("{text}\n")).unwrap();
        }
        let expected = serde_json::json!({
            "device": "mlx5_2", "description": null, "model": "MT4124", "board": null,
            "pci_id": "15b3:101c", "firmware": "20.39.1002", "driver": "mlx5_core",
            "driver_version": "24.10", "is_virtual_function": true,
        });
        assert_eq!(serde_json::to_value(Adapter::read(sys.path(), "mlx5_2")).unwrap(), expected);
    }
}
