//! Who wants Reports of which events.

use mad_agent::Address;
use mad_wire::sa::SaStatus;
use mad_wire::{Gid, GidTrap, InformInfo, Lid, NoticeType, NoticeWithGid, Producer, TrapNumber};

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
        self.0.iter().filter(|(_, info)| covers(info, event)).map(|&(by, _)| by)
    }
}

fn covers(info: &InformInfo, event: &NoticeWithGid) -> bool {
    let notice = event.notice();
    let (first, last) = (info.lid_range_begin(), info.lid_range_end());
    let is_about_wanted_port = if info.gid() == Gid::default() {
        first == Lid::PERMISSIVE || (first..=last.max(first)).contains(&notice.issuer_lid())
    } else {
        info.gid() == notice.details_as().map_or(event.issuer_gid(), GidTrap::gid)
    };
    is_about_wanted_port
        && info.is_generic() == notice.is_generic()
        && [TrapNumber::ANY, notice.trap_number()].contains(&info.trap_number())
        && [NoticeType::ANY, notice.notice_type()].contains(&info.notice_type())
        && [Producer::ANY, notice.producer()].contains(&info.producer())
}
