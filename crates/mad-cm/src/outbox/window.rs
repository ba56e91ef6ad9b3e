//! A limit on unanswered requests that follows the loss.

/// A loss takes one place, and this many prompt answers win one back. So a window shrinks only
/// while more than one exchange in nine needs a repeat, which is overload and not a bad cable.
const ANSWERS_PER_PLACE: usize = 8;

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Window {
    full_size: usize,
    least_size: usize,
    /// How many prompt answers it lacks to be of its full size.
    debt: usize,
    pub(super) taken: usize,
}

impl Window {
    pub(super) fn new(least_size: usize, full_size: usize) -> Self {
        Self { full_size, least_size: least_size.min(full_size), debt: 0, taken: 0 }
    }

    pub(super) fn has_room(&self) -> bool {
        self.taken < self.full_size - self.debt.div_ceil(ANSWERS_PER_PLACE)
    }

    pub(super) fn shrink(&mut self) {
        let most = (self.full_size - self.least_size).saturating_mul(ANSWERS_PER_PLACE);
        self.debt = self.debt.saturating_add(ANSWERS_PER_PLACE).min(most);
    }

    pub(super) fn grow(&mut self) {
        self.debt = self.debt.saturating_sub(1);
    }
}
