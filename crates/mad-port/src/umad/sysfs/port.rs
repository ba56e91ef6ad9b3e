//! The attributes and tables of one port.

use std::path::Path;

use mad_agent::{Capabilities, GidEntry, GidKind, Namespace, Port};
use mad_wire::{Gid, Guid, PortId};
use umad_sys::sysfs::{list, read};

use super::{DEVICES, Files, Found, Names, Status, Sysfs, read_number};
use crate::Error;

/// The node types that carry MADs: adapter, switch and router. iWARP and usNIC come after.
const MAD_NODE_TYPES: std::ops::RangeInclusive<u8> = 1..=3;
const CONFIGFS: &str = "sys/kernel/config/rdma_cm";
/// The kernel puts a new GID in the first free slot, so none is expected after a gap this long.
const GID_GAP: u8 = 16;

impl Sysfs {
    /// `None` if the device has gone, or was renamed meanwhile.
    pub(super) fn read_port(
        &self,
        names: &Names,
        device: &str,
        number: u8,
        known: &[&Found],
    ) -> Option<Found> {
        let node = self.root.join(DEVICES).join(device);
        let guid = read(node.join("node_guid")).ok().and_then(|guid| guid.parse().ok());
        let mut port = Port::default();
        let usable = guid.filter(|guid| *guid != Guid(0));
        port.id = PortId { guid: usable.unwrap_or_else(|| self.stand_in_guid(device)), number };
        port.device = device.to_owned();
        // A device for SMI alone has the identity of the port that it serves.
        let is_same = |known: &&Found| known.port.id == port.id && known.port.device == device;
        let known = known.iter().copied().find(is_same);
        let mut found = Found {
            files: Err(Error::NoMads { port: port.to_string() }),
            port,
            unassigned_gids: Vec::new(),
            parent_device: self.parent_device(device),
            is_ipoib_loaded: self.is_loaded("ib_ipoib"),
            is_claimed: false,
            folder: node.join(format!("ports/{number}")),
            configfs: self.root.join(format!("{CONFIGFS}/{device}/ports/{number}")),
            status: known.and_then(|known| known.status.clone()),
            last_gid_index: known.map_or(u8::MAX, |known| known.last_gid_index),
        };
        found.port.capabilities = capabilities(&node, &found.folder);
        found.status = guid.and(found.status.take().or_else(|| found.read_status(true)));
        match found.status.clone() {
            Some(status) => self.read_tables(&mut found, names, status),
            None => {
                let unreadable = if guid.is_none() { &node } else { &found.folder };
                let cause = format!(
                    "its attributes in {unreadable:?} cannot be read; \
                     see `dmesg` for a fault of its firmware or its driver"
                );
                found.files = Err(Error::system(format_args!("use {}", found.port), cause));
            }
        }
        // After a rename or a removal meanwhile, the tables would seem to end early.
        list(&node).is_ok().then_some(found)
    }

    fn read_tables(&self, found: &mut Found, names: &Names, status: Status) {
        found.port.has_kernel_cm = found.has_kernel_cm();
        let port = &mut found.port;
        (port.state, port.lid, port.lmc) = (status.state, status.lid, status.lmc);
        (port.sm_lid, port.sm_sl) = (status.sm_lid, status.sm_sl);
        self.find_files(found, names);
        if found.port.has_cm() {
            self.read_gids(found);
            found.port.pkeys = status.pkeys;
            (found.port.default_tos, found.port.default_gid_kind) = found.read_roce_defaults();
        }
    }

    fn find_files(&self, found: &mut Found, names: &Names) {
        let is_smi_disabled = found.is_smi_disabled();
        let Found { port, folder, files, .. } = found;
        let umad = self.file(names, "umad", &port.device, port.id.number);
        // ibsim shows neither a link layer nor its issm device.
        let issm = match read(folder.join("link_layer")) {
            Ok(_) => self.file(names, "issm", &port.device, port.id.number),
            Err(_) => Some(self.root.join("dev/infiniband/issm0")),
        };
        // Linux makes an issm device for just the ports with QP0. Some drivers say more.
        port.capabilities.has_smi &= !is_smi_disabled
            && (issm.is_some() || umad.is_none())
            && read_number(folder.join("has_smi")) != Some(0u8);
        match umad.filter(|_| port.has_cm()) {
            Some(gsi) => *files = Ok(Files { smi: port.has_smi().then(|| gsi.clone()), gsi, issm }),
            None if port.has_cm() && names.files.is_none() => *files = Err(Error::UmadNotLoaded),
            // ib_umad passes over a port that carries no MADs, such as a representor of switchdev.
            None => port.capabilities = Capabilities::default(),
        }
    }

    fn read_gids(&self, found: &mut Found) {
        let mut through = std::mem::take(&mut found.last_gid_index);
        for index in 0..=u8::MAX {
            let is_wanted = index <= through.saturating_add(GID_GAP);
            let Some(gid) = is_wanted.then(|| found.read_gid(index)).flatten() else { break };
            if !found.is_in_use(gid) {
                continue;
            }
            (through, found.last_gid_index) = (through.max(index), index);
            match found.port.is_roce() {
                true => found.unassigned_gids.extend(found.read_roce_gid(index, gid)),
                false => found.port.gids.push(GidEntry::new(index, gid, GidKind::InfiniBand, 0)),
            }
        }
    }
}

fn capabilities(node: &Path, port: &Path) -> Capabilities {
    let link_layer = read(port.join("link_layer")).ok();
    match (read_number(node.join("node_type")), link_layer.as_deref()) {
        (Some(node_type), _) if !MAD_NODE_TYPES.contains(&node_type) => Capabilities::default(),
        (_, Some("Ethernet")) => Capabilities::ROCE,
        (_, Some("InfiniBand") | None) => Capabilities::INFINIBAND,
        (_, Some(_)) => Capabilities::default(),
    }
}

fn roce_version(text: &str) -> GidKind {
    if text == "RoCE v2" { GidKind::RoceV2 } else { GidKind::RoceV1 }
}

impl Found {
    /// Every entry of the GID table, whoever has its interface.
    pub(in crate::umad) fn gids(&self) -> impl Iterator<Item = &GidEntry> {
        self.port.gids.iter().chain(self.unassigned_gids.iter().map(|(entry, _)| entry))
    }

    /// Whether the kernel's settings are as they were found. They change with no notification.
    pub(in crate::umad) fn are_settings_current(&self) -> bool {
        let port = &self.port;
        self.status.is_none()
            || (self.read_roce_defaults() == (port.default_tos, port.default_gid_kind)
                && self.has_kernel_cm() == port.has_kernel_cm)
    }

    /// An empty slot of an InfiniBand port may have the subnet's prefix.
    pub(in crate::umad) fn is_in_use(&self, gid: Gid) -> bool {
        gid != Gid::default() && !(self.port.has_sa() && gid.guid() == Guid(0))
    }

    /// ib_cm shows its counters on just the ports that it serves.
    pub(in crate::umad) fn has_kernel_cm(&self) -> bool {
        list(self.folder.join("cm_tx_msgs")).is_ok()
    }

    fn read_roce_defaults(&self) -> (u8, Option<GidKind>) {
        let read = |name| self.port.is_roce().then(|| read(self.configfs.join(name)).ok())?;
        let tos = read("default_roce_tos").and_then(|tos| tos.parse().ok());
        (tos.unwrap_or(0), read("default_roce_mode").as_deref().map(roce_version))
    }

    /// The entry, and the name of its interface. `None` if it has just gone.
    fn read_roce_gid(&self, index: u8, gid: Gid) -> Option<(GidEntry, String)> {
        let attribute = |name| read(self.folder.join(format!("gid_attrs/{name}/{index}"))).ok();
        let mut entry = GidEntry::new(index, gid, roce_version(&attribute("types")?), 0);
        entry.namespace = Namespace::UNKNOWN;
        Some((entry, attribute("ndevs")?))
    }

    pub(in crate::umad) fn read_gid(&self, index: u8) -> Option<Gid> {
        read(self.folder.join(format!("gids/{index}"))).ok()?.parse().ok()
    }
}
