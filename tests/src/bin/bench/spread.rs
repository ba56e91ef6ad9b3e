//! Statistics for noisy measurements.

use std::fmt;

use crate::table::number;

/// The median of some samples, and their quartiles. It prints as `1.24 (1.10–1.51)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) low: f64,
    pub(crate) median: f64,
    pub(crate) high: f64,
}

impl Spread {
    /// Panics if there is no sample.
    pub(crate) fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| {
            let place = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        });
        Self { low, median, high }
    }

    /// Of each sample divided by the other's in the same round, which cancels slow drift.
    pub(crate) fn of_ratios(above: &[f64], below: &[f64]) -> Self {
        assert_eq!(above.len(), below.len(), "both sides run in every round");
        Self::of(above.iter().zip(below).map(|(above, below)| above / below))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, median, high] = [self.low, self.median, self.high].map(number);
        if low == high { f.write_str(&median) } else { write!(f, "{median} ({low}–{high})") }
    }
}

/// The order of `rows` contestants in one round: none always comes first, or always follows the
/// same one's leftovers.
pub(crate) fn turns(rows: usize, round: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rows).collect();
    fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_lie_between_samples() {
        assert_eq!(Spread::of([4.0, 1.0, 3.0, 2.0]).to_string(), "2.50 (1.75–3.25)");
        assert_eq!(Spread::of([4620.0]).to_string(), "4,620");
    }

    #[test]
    fn ratios_pair_the_rounds() {
        assert_eq!(Spread::of_ratios(&[1.0, 50.0, 4.0], &[2.0, 100.0, 8.0]).to_string(), "0.50");
    }
}
