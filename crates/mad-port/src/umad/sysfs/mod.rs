//! Finding ports in sysfs.

mod ib_cm;
mod link;
mod port;

use std::path::{Path, PathBuf};

use mad_agent::Port;
use mad_wire::Guid;
use umad_sys::sysfs::{list, read};

pub(super) use self::link::{Link, ipoib_gid};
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
    /// The same interfaces as the port's, with more detail.
    pub(super) links: Vec<Link>,
    /// What to open, or why the port cannot be used.
    pub(super) files: Result<Files, Error>,
    folder: PathBuf,
    is_smi_disabled: bool,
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
    /// The tables of the ports in `known` are read only as far as they are likely to have changed.
    pub(super) fn scan(&self, names: &Names, known: &[&Port]) -> Vec<Found> {
        let mut all = Vec::new();
        for device in &names.devices {
            let folder = self.root.join(DEVICES).join(device).join("ports");
            let numbers = list(folder).unwrap_or_default().into_iter();
            let mut numbers: Vec<u8> = numbers.filter_map(|name| name.parse().ok()).collect();
            numbers.sort_unstable();
            all.extend(numbers.into_iter().filter_map(|n| self.read_port(names, device, n, known)));
        }
        join_smi_and_gsi(&mut all);
        refuse_bad_guids(&mut all);
        self.add_ipoib_links(&mut all);
        all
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
    /// The port GUID, which on InfiniBand is the lower half of the first GID.
    fn port_guid(&self) -> Option<Guid> {
        let first = self.port.gids.first().filter(|first| first.index == 0 && self.port.has_sa());
        first.map(|first| first.gid.guid())
    }
}

/// Some adapters show a port twice: without SMI, and on another device for SMI alone, once for each
/// plane. The first of those lends its QP0, and none is a port of its own.
fn join_smi_and_gsi(all: &mut Vec<Found>) {
    let gsi_ports = all.iter().filter(|found| found.is_smi_disabled);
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
fn refuse_bad_guids(all: &mut [Found]) {
    let usable = all.iter().filter(|found| found.files.is_ok());
    let labels: Vec<_> = usable.map(|found| (found.port.id, found.port.to_string())).collect();
    for found in all.iter_mut().filter(|found| found.files.is_ok()) {
        let (id, port) = (found.port.id, found.port.to_string());
        if id.guid == Guid(0) {
            found.files = Err(Error::ZeroGuid { port });
        } else if let Some((_, other)) = labels.iter().find(|one| one.0 == id && one.1 != port) {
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
