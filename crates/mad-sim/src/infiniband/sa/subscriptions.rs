//! Who wants Reports of which events.

use mad_agent::Address;
use mad_wire::sa::SaStatus;
use mad_wire::{InformInfo, NoticeWithGid};

use super::MAX_ENTRIES;

#[derive(Default)]
pub(super) struct Subscriptions(Vec<(Address, InformInfo)>);

impl Subscriptions {
    /// Subscribes, or ends the subscription that is the same in all else.
    pub(super) fn set(&mut self, from: Address, mut info: InformInfo) -> Result<(), SaStatus> {
        let subscribes = info.subscribe();
        info.set_subscribe(true);
        let found = self.0.iter().position(|(by, held)| by.lid == from.lid && *held == info);
        match (found, subscribes) {
            (Some(_), true) => {}
            (Some(found), false) => drop(self.0.remove(found)),
            (None, true) if self.0.len() < MAX_ENTRIES => self.0.push((from, info)),
            (None, true) => return Err(SaStatus::NO_RESOURCES),
            (None, false) => return Err(SaStatus::INVALID_REQUEST),
        }
        Ok(())
    }

    pub(super) fn subscribers(&self, event: &NoticeWithGid) -> impl Iterator<Item = Address> {
        self.0.iter().filter(|(_, info)| info.covers(event)).map(|&(by, _)| by)
    }
}
