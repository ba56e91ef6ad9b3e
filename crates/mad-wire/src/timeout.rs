//! Times as the wire gives them.

use core::fmt;
use core::time::Duration;

use crate::{Value, integer_field};

/// A time of 4.096 µs × 2ⁿ, for n from 0 to 31 (about 2.4 hours).
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimeoutExp(u8);

impl TimeoutExp {
    /// The longest time that the wire can give.
    pub const MAX: Self = Self(31);

    /// The time with this exponent, or [`Self::MAX`] if it is above 31.
    pub const fn saturating(exponent: u8) -> Self {
        if exponent < Self::MAX.0 { Self(exponent) } else { Self::MAX }
    }

    /// The shortest time that is not below `duration`, or [`Self::MAX`].
    pub fn at_least(duration: Duration) -> Self {
        (0..Self::MAX.0).map(Self).find(|exp| exp.duration() >= duration).unwrap_or(Self::MAX)
    }

    /// The exponent.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// The time.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(4096 << self.0)
    }
}

integer_field!(TimeoutExp, 8, |raw| Self::saturating(raw as u8), |t| t.0, Value::Timeout(t));

impl fmt::Display for TimeoutExp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = self.duration().as_micros();
        match micros {
            ..1000 => write!(f, "{micros} us ({})", self.0),
            _ => write!(f, "{} ms ({})", micros / 1000, self.0),
        }
    }
}

crate::ids::debug_as_display!(TimeoutExp);
