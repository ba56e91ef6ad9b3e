//! Spreading out a burst of RTUs.
//!
//! Nothing answers an RTU, so no window can hold it back. But an application that collects
//! thousands of replies and then establishes them all would overrun the listener's receive queue.

use mad_agent::{Address, Instant, Transmit};
use mad_wire::{CommId, Mad};

use super::Outbox;

impl Outbox {
    /// Sends an RTU: at once, unless it is far into a burst.
    pub(crate) fn confirm(&mut self, now: Instant, id: CommId, to: Address, rtu: Mad) {
        let delay = self.pacer.delay_of_rtu(now, &to);
        if delay.is_zero() {
            return self.reply(to, rtu);
        }
        self.delayed.insert(id, Transmit::new(to, rtu));
        self.delays.add(id, now + delay);
    }

    /// Lets a delayed RTU go, because its time has come or so that nothing overtakes it.
    pub(super) fn send_delayed(&mut self, id: CommId) {
        self.replies.extend(self.delayed.remove(&id));
    }
}
