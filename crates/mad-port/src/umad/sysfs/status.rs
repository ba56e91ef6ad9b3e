//! What a port's link and its subnet manager decide.
//!
//! Reading each of these attributes can cost several commands to the adapter's firmware.

use mad_agent::PortState;
use mad_wire::{Lid, PKey};

use super::{Found, read_number};

const IS_SM: u32 = 0x2;
const IS_SM_DISABLED: u32 = 0x400;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::umad) struct Status {
    pub(super) state: PortState,
    pub(super) lid: Lid,
    pub(super) sm_lid: Lid,
    pub(super) lmc: u8,
    pub(super) sm_sl: u8,
    pub(super) is_smi_disabled: bool,
    pub(super) pkeys: Vec<PKey>,
}

impl Found {
    /// Reads the state and the two LIDs, and the rest only if one of those has changed.
    pub(in crate::umad) fn read_status(&self, rereads_pkeys: bool) -> Option<Status> {
        let state = match read_number::<u8>(self.folder.join("state"))? {
            2 => PortState::Init,
            3 => PortState::Armed,
            4 | 5 => PortState::Active,
            _ => PortState::Down,
        };
        let (lid, sm_lid) = (Lid(self.read_managed("lid")), Lid(self.read_managed("sm_lid")));
        Some(match self.status.clone() {
            Some(known) if (known.state, known.lid, known.sm_lid) == (state, lid, sm_lid) => {
                match rereads_pkeys && self.port.has_sa() {
                    true => Status { pkeys: self.read_pkeys(), ..known },
                    false => known,
                }
            }
            _ => Status {
                state,
                lid,
                sm_lid,
                lmc: self.read_managed("lid_mask_count"),
                sm_sl: self.read_managed("sm_sl"),
                is_smi_disabled: self.read_managed::<u32>("cap_mask") & IS_SM_DISABLED != 0,
                pkeys: self.read_pkeys(),
            },
        })
    }

    /// An attribute that only a port with a subnet manager has.
    fn read_managed<T: TryFrom<u64> + Default>(&self, name: &str) -> T {
        self.port
            .has_sa()
            .then(|| read_number(self.folder.join(name)))
            .flatten()
            .unwrap_or_default()
    }

    pub(in crate::umad) fn is_marked_sm(&self) -> bool {
        self.read_managed::<u32>("cap_mask") & IS_SM != 0
    }

    fn read_pkeys(&self) -> Vec<PKey> {
        let entry = |index| read_number(self.folder.join(format!("pkeys/{index}"))).map(PKey);
        let pkeys: Vec<_> = (0..=u16::MAX).map_while(entry).collect();
        // A RoCE driver need not show the table, whose only entry is always the same.
        if pkeys.is_empty() && self.port.is_roce() { vec![PKey::DEFAULT] } else { pkeys }
    }
}
