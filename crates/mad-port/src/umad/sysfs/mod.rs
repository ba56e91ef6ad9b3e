//! Finding ports in sysfs.

mod ib_cm;
mod port;
mod status;

use std::path::{Path, PathBuf};

use mad_agent::{GidEntry, Port};
use mad_wire::Guid;
use umad_sys::sysfs::{list, read};

pub(super) use self::status::Status;
use crate::Error;

const DEVICES: &str = "sys/class/infiniband";
const MAD_DEVICES: &str = "sys/class/infiniband_mad";

/// The folder that holds `sys` and `dev`.
#[derive(Clone, Debug)]
pub(super) struct Sysfs {
    root: PathBuf,
}

/// All that sysfs says of a port.
#[derive(Clone, Debug)]
pub(super) struct Found {
    pub(super) port: Port,
    /// The RoCE GIDs whose interface we do not know, each with that interface's name.
    pub(super) unassigned_gids: Vec<(GidEntry, String)>,
    /// The name of its hardware on the bus.
    pub(super) parent_device: Option<String>,
    pub(super) is_ipoib_loaded: bool,
    /// Whether the stack receives requests on it.
    pub(super) is_claimed: bool,
    /// What to open, or why the port cannot be used.
    pub(super) files: Result<Files, Error>,
    folder: PathBuf,
    /// Where rdma_cm shows the defaults of a RoCE port.
    configfs: PathBuf,
    /// `None` if it cannot be read. A scan takes it over, and brings `port` in line with it.
    pub(super) status: Option<Status>,
    /// A scan reads the GID table at least as far as this index.
    pub(super) last_gid_index: u8,
}

/// A port's device files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Files {
    pub(super) gsi: PathBuf,
    pub(super) smi: Option<PathBuf>,
    pub(super) issm: Option<PathBuf>,
}

/// The names of the RDMA devices and of their device files. It is quick to read, and changes
/// whenever a device comes, goes or is renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Names {
    devices: Vec<String>,
    /// Each `umadN` and `issmN`, with its `ibdev`. `None` without the module ib_umad.
    files: Option<Vec<(String, String)>>,
}

impl Sysfs {
    pub(super) fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub(super) fn names(&self) -> Names {
        let class = self.root.join(MAD_DEVICES);
        let with_device = |name: String| {
            let is_file = name.starts_with("umad") || name.starts_with("issm");
            let device = is_file.then(|| read(class.join(&name).join("ibdev")))?.ok()?;
            Some((name, device))
        };
        Names {
            devices: sorted_list(&self.root.join(DEVICES)).unwrap_or_default(),
            files: sorted_list(&class).map(|all| all.into_iter().filter_map(with_device).collect()),
        }
    }

    /// Reads every port, by device name and number. One that goes meanwhile is left out.
    ///
    /// The ports in `known` keep their status, and their GID tables are read only as far as they
    /// are likely to have changed. So those cost no command to the firmware.
    pub(super) fn scan(&self, names: &Names, known: &[&Found]) -> Vec<Found> {
        let mut all = Vec::new();
        for device in &names.devices {
            let folder = self.root.join(DEVICES).join(device).join("ports");
            // If they cannot be listed, the first port stands for the device, and gives the cause.
            let numbers = list(folder).unwrap_or_else(|_| vec!["1".into()]).into_iter();
            let mut numbers: Vec<u8> = numbers.filter_map(|name| name.parse().ok()).collect();
            numbers.sort_unstable();
            all.extend(numbers.into_iter().filter_map(|n| self.read_port(names, device, n, known)));
        }
        join_smi_and_gsi(&mut all);
        refuse_twins(&mut all);
        all
    }

    /// The name of a device's hardware on the bus, such as `0000:03:00.2`.
    fn parent_device(&self, device: &str) -> Option<String> {
        let link = std::fs::read_link(self.root.join(DEVICES).join(device).join("device")).ok()?;
        Some(link.file_name()?.to_string_lossy().into())
    }

    /// A node GUID for a device whose own is zero, as that of a RoCE virtual function often is.
    ///
    /// It follows from the adapter's system image GUID and the device's place on the bus. So it
    /// differs from host to host, and outlasts a restart, a rename and a new MAC address.
    pub(super) fn stand_in_guid(&self, device: &str) -> Guid {
        let adapter = read(self.root.join(DEVICES).join(device).join("sys_image_guid"));
        let place = self.parent_device(device).unwrap_or_else(|| device.into());
        // FNV-1a, since a journal needs the same result from every release.
        let bytes = adapter.unwrap_or_default().into_bytes().into_iter().chain(place.bytes());
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        // The first byte marks an EUI-64 as locally administered, so no vendor's GUID equals it.
        Guid(0x02 << 56 | bytes.fold(0xcbf2_9ce4_8422_2325, mix) & (u64::MAX >> 8))
    }

    /// The `umad` or `issm` file of a port.
    fn file(&self, names: &Names, kind: &str, device: &str, number: u8) -> Option<PathBuf> {
        let port = |name: &str| read_number(self.root.join(MAD_DEVICES).join(name).join("port"));
        let mut files = names.files.iter().flatten();
        let (name, _) = files.find(|(name, of)| {
            name.starts_with(kind) && of == device && port(name) == Some(number)
        })?;
        Some(self.root.join("dev/infiniband").join(name))
    }

    pub(super) fn is_loaded(&self, module: &str) -> bool {
        self.root.join("sys/module").join(module).exists()
    }

    /// Fails if the kernel's umad is not the one that we speak.
    pub(super) fn check_abi(&self) -> Result<(), Error> {
        match read_number::<u32>(self.root.join(MAD_DEVICES).join("abi_version")) {
            None | Some(umad_sys::ABI_VERSION) => Ok(()),
            Some(other) => Err(Error::system(
                "use this kernel's umad",
                format_args!("its ABI version is {other}, not {}", umad_sys::ABI_VERSION),
            )),
        }
    }
}

impl Found {
    fn is_smi_disabled(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_smi_disabled)
    }

    /// The port GUID, which on InfiniBand is the lower half of the first GID.
    fn port_guid(&self) -> Option<Guid> {
        let first = self.port.gids.first().filter(|first| first.index == 0 && self.port.has_sa());
        first.map(|first| first.gid.guid())
    }
}

/// Some adapters show a port twice: without SMI, and on another device for SMI alone, once for each
/// plane. The first of those lends its QP0, and none is a port of its own.
fn join_smi_and_gsi(all: &mut Vec<Found>) {
    let gsi_ports = all.iter().filter(|found| found.is_smi_disabled());
    for guid in gsi_ports.filter_map(Found::port_guid).collect::<Vec<_>>() {
        let is_twin = |found: &Found| found.port_guid() == Some(guid);
        let twins: Vec<_> = all.extract_if(.., |one| is_twin(one) && one.port.has_smi()).collect();
        if let Some(smi) = twins.into_iter().next()
            && let Some(gsi) = all.iter_mut().find(|found| is_twin(found))
        {
            gsi.port.capabilities.has_smi = true;
            if let (Ok(files), Ok(lent)) = (&mut gsi.files, smi.files) {
                (files.smi, files.issm) = (lent.smi, lent.issm);
            }
        }
    }
}

/// A port is known by its node GUID, here and to the CM of every peer.
fn refuse_twins(all: &mut [Found]) {
    let usable = all.iter().filter(|found| found.files.is_ok());
    let labels: Vec<_> = usable.map(|found| (found.port.id, found.port.to_string())).collect();
    for found in all.iter_mut().filter(|found| found.files.is_ok()) {
        let (id, port) = (found.port.id, found.port.to_string());
        if let Some((_, other)) = labels.iter().find(|one| one.0 == id && one.1 != port) {
            found.files = Err(Error::DuplicateGuid { port, other: other.clone(), guid: id.guid });
        }
    }
}

fn sorted_list(folder: &Path) -> Option<Vec<String>> {
    let mut names = list(folder).ok()?;
    names.sort_unstable();
    Some(names)
}

/// Reads a number in any of sysfs's forms: `12`, `0xc` or `4: ACTIVE`.
fn read_number<T: TryFrom<u64>>(path: impl AsRef<Path>) -> Option<T> {
    let text = read(path).ok()?;
    let digits = text.split(':').next()?;
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    number.ok()?.try_into().ok()
}
