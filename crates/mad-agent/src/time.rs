//! Time as the caller gives it.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment on the caller's clock, real or simulated. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant {
    nanos: u64,
}

impl Instant {
    /// The moment that the clock started.
    pub const ZERO: Self = Self { nanos: 0 };

    /// The first of some deadlines. It runs after every call, where an iterator's `min` is slow.
    #[doc(hidden)]
    #[inline]
    pub fn earliest<const N: usize>(deadlines: [Option<Self>; N]) -> Option<Self> {
        let (mut nanos, mut is_any) = (u64::MAX, false);
        for deadline in &deadlines {
            nanos = nanos.min(deadline.map_or(u64::MAX, |it| it.nanos));
            is_any |= deadline.is_some();
        }
        is_any.then_some(Self { nanos })
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self { nanos: self.nanos.saturating_add(nanos) }
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}
