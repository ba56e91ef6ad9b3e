//! The attributes and tables of one port.

use std::path::Path;

use mad_agent::{Capabilities, GidEntry, GidKind, Port, PortState};
use mad_wire::{Gid, Guid, Lid, PKey, PortId};
use umad_sys::sysfs::read;

use super::{DEVICES, Files, Found, Names, Sysfs, read_number};
use crate::Error;

/// The node types that carry MADs: adapter, switch and router. iWARP and usNIC come after.
const MAD_NODE_TYPES: std::ops::RangeInclusive<u8> = 1..=3;
const IS_SM: u32 = 0x2;
const IS_SM_DISABLED: u32 = 0x400;
/// The kernel puts a new GID in the first free slot, so none is expected after a gap this long.
const GID_GAP: u8 = 16;

/// What a port's link and its subnet manager decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Status {
    state: PortState,
    lid: Lid,
    sm_lid: Lid,
}

impl Status {
    fn of(port: &Port) -> Self {
        Self { state: port.state, lid: port.lid, sm_lid: port.sm_lid }
    }

    /// Each attribute may cost a command to the adapter's firmware, so none is read in vain.
    fn read(folder: &Path, has_lids: bool) -> Option<Self> {
        let lid = |name| has_lids.then(|| read_number(folder.join(name))).flatten().map(Lid);
        let (lid, sm_lid) = (lid("lid").unwrap_or_default(), lid("sm_lid").unwrap_or_default());
        let state = match read_number::<u8>(folder.join("state"))? {
            2 => PortState::Init,
            3 => PortState::Armed,
            4 | 5 => PortState::Active,
            _ => PortState::Down,
        };
        Some(Self { state, lid, sm_lid })
    }
}

impl Sysfs {
    pub(super) fn read_port(
        &self,
        names: &Names,
        device: &str,
        number: u8,
        known: &[&Port],
    ) -> Option<Found> {
        let node = self.root.join(DEVICES).join(device);
        let folder = node.join(format!("ports/{number}"));
        let mut port = Port::default();
        port.id = PortId { guid: read(node.join("node_guid")).ok()?.parse().ok()?, number };
        port.device = device.to_owned();
        let known = known.iter().find(|known| known.id == port.id);

        let link_layer = read(folder.join("link_layer")).ok();
        port.capabilities = match (read_number(node.join("node_type")), link_layer.as_deref()) {
            (Some(node_type), _) if !MAD_NODE_TYPES.contains(&node_type) => Capabilities::default(),
            (_, Some("Ethernet")) => Capabilities::ROCE,
            (_, Some("InfiniBand") | None) => Capabilities::INFINIBAND,
            (_, Some(_)) => Capabilities::default(),
        };
        let status = Status::read(&folder, port.has_sa())?;
        Status { state: port.state, lid: port.lid, sm_lid: port.sm_lid } = status;
        let mut is_smi_disabled = false;
        if port.has_sa() {
            port.lmc = read_number(folder.join("lid_mask_count")).unwrap_or(0);
            port.sm_sl = read_number(folder.join("sm_sl")).unwrap_or(0);
            let mask: u32 = read_number(folder.join("cap_mask")).unwrap_or(0);
            is_smi_disabled = mask & IS_SM_DISABLED != 0;
        }

        let umad = self.file(names, "umad", device, number);
        // ibsim shows neither a link layer nor its issm device.
        let issm = match link_layer {
            Some(_) => self.file(names, "issm", device, number),
            None => Some(self.root.join("dev/infiniband/issm0")),
        };
        // Linux makes an issm device for just the ports with QP0. Some drivers say more.
        port.capabilities.has_smi &= !is_smi_disabled
            && (issm.is_some() || umad.is_none())
            && read_number(folder.join("has_smi")) != Some(0u8);
        let files = match umad.filter(|_| port.has_cm()) {
            Some(gsi) => Ok(Files { smi: port.has_smi().then(|| gsi.clone()), gsi, issm }),
            None if port.has_cm() && names.files.is_none() => Err(Error::UmadNotLoaded),
            None => Err(Error::NoMads { port: port.to_string() }),
        };

        let mut found = Found { port, links: Vec::new(), files, folder, is_smi_disabled };
        if found.port.has_cm() {
            let last_known = |known: &&Port| known.gids.last().map_or(0, |entry| entry.index);
            self.read_gids(&mut found, known.map_or(u8::MAX, last_known));
            found.port.pkeys = match known {
                Some(known) if Status::of(known) == status => known.pkeys.clone(),
                _ => found.read_pkeys(),
            };
        }
        // After a rename or a removal meanwhile, the tables would seem to end early.
        read(node.join("node_guid")).is_ok().then_some(found)
    }

    /// Reads the GID table at least as far as the index `through`.
    fn read_gids(&self, found: &mut Found, mut through: u8) {
        for index in 0..=u8::MAX {
            let is_wanted = index <= through.saturating_add(GID_GAP);
            let Some(gid) = is_wanted.then(|| found.read_gid(index)).flatten() else { break };
            // An empty slot of an InfiniBand port may have the subnet's prefix.
            if gid == Gid::default() || found.port.has_sa() && gid.guid() == Guid(0) {
                continue;
            }
            through = through.max(index);
            let entry = match found.port.is_roce() {
                true => self.read_roce_gid(found, index, gid),
                false => Some(GidEntry::new(index, gid, GidKind::InfiniBand, 0)),
            };
            found.port.gids.extend(entry);
        }
    }

    /// `None` if the entry has just gone, or if its interface is in another network namespace.
    fn read_roce_gid(&self, found: &mut Found, index: u8, gid: Gid) -> Option<GidEntry> {
        let attribute = |name| read(found.folder.join(format!("gid_attrs/{name}/{index}"))).ok();
        let kind = if attribute("types")? == "RoCE v2" { GidKind::RoceV2 } else { GidKind::RoceV1 };
        let name = attribute("ndevs")?;
        let interface = match found.links.iter().find(|link| link.interface.name == name) {
            Some(link) => link.interface.index,
            None => found.add_link(self.link(&name)?),
        };
        Some(GidEntry::new(index, gid, kind, interface))
    }
}

impl Found {
    /// Whether the port's state, LID and subnet manager are still as they were found.
    pub(in crate::umad) fn is_status_current(&self) -> bool {
        Status::read(&self.folder, self.port.has_sa()) == Some(Status::of(&self.port))
    }

    pub(in crate::umad) fn is_marked_sm(&self) -> bool {
        read_number(self.folder.join("cap_mask")).is_some_and(|mask: u32| mask & IS_SM != 0)
    }

    pub(in crate::umad) fn read_gid(&self, index: u8) -> Option<Gid> {
        read(self.folder.join(format!("gids/{index}"))).ok()?.parse().ok()
    }

    pub(in crate::umad) fn read_pkeys(&self) -> Vec<PKey> {
        let entry = |index| read_number(self.folder.join(format!("pkeys/{index}"))).map(PKey);
        let pkeys: Vec<_> = (0..=u16::MAX).map_while(entry).collect();
        // A RoCE driver need not show the table, whose only entry is always the same.
        if pkeys.is_empty() && self.port.is_roce() { vec![PKey::DEFAULT] } else { pkeys }
    }
}
