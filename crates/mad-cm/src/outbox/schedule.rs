//! The repeats that a REQ promises.

use std::time::Duration;

/// How a message is repeated for as long as it takes: at a fixed interval, as in Linux.
#[derive(Clone, Copy, Debug, Hash)]
#[repr(Rust, packed)]
pub(crate) struct Schedule {
    /// A `Duration`, or padding, would make every connection larger.
    nanos: u64,
    pub(crate) retries: u8,
}

impl Schedule {
    /// The most that a REQ can say.
    pub(crate) const MAX_RETRIES: u8 = 15;
    /// As in Linux. A peer can ask for 4 µs.
    const MIN_INTERVAL: Duration = Duration::from_millis(1);
    /// A peer can claim to repeat for 39 hours. We believe it this far.
    const MAX_SPAN: Duration = Duration::from_secs(3600);

    pub(crate) fn new(interval: Duration, retries: u8) -> Self {
        let nanos = interval.max(Self::MIN_INTERVAL).as_nanos().try_into().unwrap_or(u64::MAX);
        Self { nanos, retries: retries.min(Self::MAX_RETRIES) }
    }

    pub(crate) fn interval(self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    /// The time from one try to the next. Linux takes 4.096 µs × 2⁸ for 1 ms, and so repeats 5%
    /// sooner than the wire says. If we were exact, each outage would cost us more than it.
    pub(crate) fn between_tries(self) -> Duration {
        Duration::from_nanos(self.nanos / 16384 * 15625).max(Self::MIN_INTERVAL)
    }

    /// The time of all tries, as the wire names it.
    pub(crate) fn total(self) -> Duration {
        self.interval() * (u32::from(self.retries) + 1)
    }

    /// How long a peer on this schedule may go on repeating, with room for its timers to be late.
    pub(crate) fn span(self) -> Duration {
        let nominal = self.total();
        (nominal + nominal / 8 + Duration::from_secs(1)).min(Self::MAX_SPAN)
    }
}
