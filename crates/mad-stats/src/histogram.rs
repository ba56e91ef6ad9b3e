//! How long things took.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The buckets' upper bounds, from a fast adapter's round trip to past the last of Linux's retries.
const BOUNDS_US: [u64; 13] = [
    100,
    300,
    1_000,
    3_000,
    10_000,
    30_000,
    100_000,
    300_000,
    1_000_000,
    3_000_000,
    10_000_000,
    30_000_000,
    100_000_000,
];

/// Times in fixed buckets, from 100 µs to 100 s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Cumulative", into = "Cumulative")]
pub struct Histogram {
    /// The last bucket has no upper bound.
    buckets: [u64; BOUNDS_US.len() + 1],
    sum: Duration,
}

impl Histogram {
    /// Adds one time.
    pub fn record(&mut self, time: Duration) {
        self.buckets[BOUNDS_US.partition_point(|&bound| Duration::from_micros(bound) < time)] += 1;
        self.sum = self.sum.saturating_add(time);
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        crate::sum(&self.buckets)
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound, and how many times were no longer than it.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_US.into_iter().zip(self.buckets).scan(0, |so_far, (bound, count)| {
            *so_far = count.saturating_add(*so_far);
            Some((Duration::from_micros(bound), *so_far))
        })
    }

    pub(crate) fn add(&mut self, other: &Self) {
        crate::add_each(&mut self.buckets, &other.buckets);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

/// A histogram as it is serialized.
#[derive(Serialize, Deserialize)]
struct Cumulative {
    count: u64,
    sum_us: u64,
    buckets: Vec<Bucket>,
}

#[derive(Serialize, Deserialize)]
struct Bucket {
    at_most_us: u64,
    count: u64,
}

impl From<Histogram> for Cumulative {
    fn from(histogram: Histogram) -> Self {
        let bucket = |(bound, count): (Duration, u64)| Bucket {
            at_most_us: bound.as_micros() as u64,
            count,
        };
        let (count, sum_us) = (histogram.count(), histogram.sum.as_micros() as u64);
        Self { count, sum_us, buckets: histogram.cumulative().map(bucket).collect() }
    }
}

impl From<Cumulative> for Histogram {
    fn from(Cumulative { count, sum_us, buckets }: Cumulative) -> Self {
        let mut histogram = Self { sum: Duration::from_micros(sum_us), ..Self::default() };
        let mut below = 0;
        for Bucket { at_most_us, count } in
            buckets.into_iter().chain([Bucket { at_most_us: u64::MAX, count }])
        {
            histogram.buckets[BOUNDS_US.partition_point(|&bound| bound < at_most_us)] +=
                count.saturating_sub(below);
            below = below.max(count);
        }
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_on_a_bound_is_in_that_bucket() {
        let mut histogram = Histogram::default();
        for micros in [100, 101, 200_000_000] {
            histogram.record(Duration::from_micros(micros));
        }
        let counts: Vec<u64> = histogram.cumulative().map(|(_, count)| count).collect();
        assert_eq!((counts[0], counts[1], counts[12], histogram.count()), (1, 2, 2, 3));
    }
}
