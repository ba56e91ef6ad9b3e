//! A fuzzer's bytes as a row of choices. Once they are used up, each choice is the first.

use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};

pub(crate) struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub(crate) fn are_left(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Always takes one byte, so that a change to one step leaves the later ones as they were.
    pub(crate) fn below(&mut self, end: usize) -> usize {
        usize::from(self.any::<u8>()) % end.max(1)
    }

    pub(crate) fn one_of<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    /// The first choice is the last item.
    pub(crate) fn recent<'t, T>(&mut self, all: &'t [T]) -> Option<&'t T> {
        all.iter().nth_back(self.below(all.len()))
    }

    /// Up to 255 bytes.
    pub(crate) fn bytes(&mut self) -> &'a [u8] {
        let count = self.below(256).min(self.0.len());
        self.0.bytes(count).unwrap_or_default()
    }

    /// From nothing to nine minutes.
    pub(crate) fn time(&mut self) -> Duration {
        Duration::from_millis((1 << self.below(20)) - 1)
    }

    /// Overwrites up to three bytes of `data`.
    pub(crate) fn garble(&mut self, data: &mut [u8]) {
        for _ in 0..self.below(4) {
            data[self.below(data.len())] = self.any();
        }
    }
}
