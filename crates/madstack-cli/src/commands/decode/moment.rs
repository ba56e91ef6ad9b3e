//! Times in a capture, whose frames need not be in order.

use std::time::Duration;

/// Nanoseconds after the capture's first frame, or before it. It stops at 292 years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(i64);

fn nanos(span: Duration) -> i64 {
    span.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Moment {
    pub(super) const FIRST_FRAME: Self = Self(0);

    /// Both times are since 1970.
    pub(super) fn new(time: Duration, first_frame: Duration) -> Self {
        let distance = nanos(time.abs_diff(first_frame));
        Self(if time < first_frame { -distance } else { distance })
    }

    pub(super) fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }

    pub(super) fn distance(self, other: Self) -> Duration {
        Duration::from_nanos(self.0.abs_diff(other.0))
    }

    /// `None` if `earlier` is in fact later.
    pub(super) fn since(self, earlier: Self) -> Option<Duration> {
        (earlier <= self).then(|| self.distance(earlier))
    }
}
