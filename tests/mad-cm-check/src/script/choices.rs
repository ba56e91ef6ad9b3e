//! Bytes, read as decisions.

use std::time::Duration;

/// Each decision takes one byte. Beyond the last, all are zero.
pub(super) struct Choices<'a>(pub(super) &'a [u8]);

impl Choices<'_> {
    pub(super) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(super) fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    /// True once in so many times, and not for a zero.
    pub(super) fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub(super) fn among<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// One of the latest 256, most often a recent one.
    pub(super) fn recent<'a, T>(&mut self, all: &'a [T]) -> Option<&'a T> {
        let age = usize::from(self.byte()).pow(3) >> 16;
        all.iter().rev().nth(age % all.len().max(1))
    }

    pub(super) fn time_up_to(&mut self, most: Duration) -> Duration {
        most * u32::from(self.byte()) / 255
    }
}
