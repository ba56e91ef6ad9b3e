//! Receiving the Reports that subscriptions bring.

use mad_agent::{Address, Registration};
use mad_wire::sa::{Report, SubnetAdmin};
use mad_wire::{InformInfo, Method, PortId, Status};

use super::{EntryKey, Holdings};
use crate::sa::holding::Subject;
use crate::sa::reports::RecentReports;
use crate::{Cause, Engine, Holding, Message, Notice};

const REPORTS: Registration = Registration::of_class::<SubnetAdmin>().method(Method::REPORT);

impl Engine {
    pub(super) fn receive_reports(&mut self, port: PortId) -> Result<(), Cause> {
        let receiver = self.holdings.receivers.get(&port);
        if !receiver.is_some_and(|(server, _)| self.jobs.contains_key(server)) {
            let server = self.next_even_handle();
            self.serve(server, port, REPORTS)?;
            self.holdings.receivers.insert(port, (self.key(server), RecentReports::default()));
        }
        Ok(())
    }

    /// Acknowledges a Report, and passes it to each subscription that covers it.
    pub(in crate::engine) fn on_report(&mut self, report: Message) {
        let Message { from: from @ Address { port, .. }, mad, .. } = report;
        let mut response = mad;
        let is_notice = mad.carries::<Report>();
        response.header.set_status(if is_notice { Status::SUCCESS } else { Status::BAD_ATTRIBUTE });
        if self.dispatcher.respond(self.now, from, &mad, response).is_err() {
            self.count_overload(port);
        }
        let Holdings { entries, receivers, .. } = &mut self.holdings;
        let Some((_, recent)) = receivers.get_mut(&port).filter(|_| is_notice) else { return };
        let event = **mad.attribute::<Report>();
        let covering = entries.range(subscriptions_of(port)).map(|(_, entry)| entry).filter(
            |entry| matches!(&entry.latest.0, Holding::Events(wanted) if wanted.covers(&event)),
        );
        if recent.is_news(self.now, &mad.header, event, covering.clone().count()) {
            for &key in covering.flat_map(|entry| entry.holders.keys()) {
                self.notices.push_back((key, Notice::Inbound(Box::new(report.clone()))));
            }
        }
    }
}

pub(super) fn subscriptions_of(port: PortId) -> std::ops::RangeInclusive<EntryKey> {
    let [first, last] = [0, 0xff].map(|byte| Subject::Events([byte; size_of::<InformInfo>()]));
    (port, first)..=(port, last)
}
