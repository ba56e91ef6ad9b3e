//! Which Reports are news.

use std::collections::VecDeque;
use std::time::Duration;

use mad_agent::Instant;
use mad_wire::{MadHeader, NoticeWithGid};

/// As many as wait for a subscriber.
const REMEMBERED: usize = 4096;
/// Longer than an SA goes on repeating. A new SA starts its TIDs again, so they cannot be kept.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Seen {
    when: Instant,
    tid: (u32, u32),
    event: NoticeWithGid,
    /// The SA sends an event once for each subscription that covers it. So many are still to come.
    copies_due: usize,
}

/// The Reports that have come to one port lately.
#[derive(Debug, Default)]
pub(crate) struct RecentReports(VecDeque<Seen>);

impl RecentReports {
    /// Takes note of a Report that `subscriptions` of ours cover, and says whether it is neither a
    /// repeat nor another subscription's copy.
    pub(crate) fn is_news(
        &mut self,
        now: Instant,
        header: &MadHeader,
        event: NoticeWithGid,
        subscriptions: usize,
    ) -> bool {
        while self.0.pop_front_if(|seen| seen.when + MEMORY <= now).is_some() {}
        let tid = (header.tid_high(), header.tid_low());
        if self.0.iter().any(|seen| seen.tid == tid && seen.event == event) {
            return false;
        }
        let original = self.0.iter_mut().find(|seen| seen.copies_due > 0 && seen.event == event);
        let is_copy = original.map(|original| original.copies_due -= 1).is_some();
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        let copies_due = if is_copy { 0 } else { subscriptions.saturating_sub(1) };
        self.0.push_back(Seen { when: now, tid, event, copies_due });
        !is_copy
    }
}
