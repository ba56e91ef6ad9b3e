//! How long things took.

use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
        self.buckets.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound, and how many times were no longer than it.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_US.into_iter().zip(self.buckets).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((Duration::from_micros(bound), *so_far))
        })
    }

    pub(crate) fn add(&mut self, other: &Self) {
        crate::add_each(&mut self.buckets, &other.buckets);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Bucket {
            at_most_us: u64,
            count: u64,
        }
        let bucket = |(bound, count): (Duration, u64)| Bucket {
            at_most_us: bound.as_micros() as u64,
            count,
        };
        let buckets: Vec<Bucket> = self.cumulative().map(bucket).collect();
        let mut object = serializer.serialize_struct("Histogram", 3)?;
        object.serialize_field("count", &self.count())?;
        object.serialize_field("sum_us", &(self.sum.as_micros() as u64))?;
        object.serialize_field("buckets", &buckets[..])?;
        object.end()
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
