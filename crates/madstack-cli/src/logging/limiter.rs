//! Keeping a storm of one warning from burying the others.

use std::time::{Duration, Instant};

/// Each place in the code may warn this often in a period, which begins with its first warning.
const BURST: u64 = 10;
pub(super) const PERIOD: Duration = Duration::from_secs(60);

/// The periods that are running, the oldest first.
pub(super) struct Limiter<S>(Vec<Period<S>>);

struct Period<S> {
    site: S,
    end: Instant,
    warnings: u64,
    latest: String,
}

impl<S> Default for Limiter<S> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<S: PartialEq> Limiter<S> {
    pub(super) fn admits(&mut self, now: Instant, site: S, text: &str) -> bool {
        let Some(period) = self.0.iter_mut().find(|period| period.site == site) else {
            self.0.push(Period { site, end: now + PERIOD, warnings: 1, latest: String::new() });
            return true;
        };
        period.warnings += 1;
        text.clone_into(&mut period.latest);
        period.warnings <= BURST
    }

    pub(super) fn next_end(&self) -> Option<Instant> {
        self.0.first().map(|period| period.end)
    }

    /// Gives a line for each period that is over and has held warnings back.
    pub(super) fn end_periods(&mut self, now: Instant) -> Vec<String> {
        let over = self.0.extract_if(.., |period| period.end <= now);
        let report = |it: Period<S>| {
            format!("held back {} more like this: {}", it.warnings - BURST, it.latest)
        };
        over.filter(|period| period.warnings > BURST).map(report).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_site_has_its_own_share_and_the_rest_is_counted() {
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        assert_eq!((0..25).filter(|n| limiter.admits(start, 'a', &n.to_string())).count(), 10);
        assert!(limiter.admits(start, 'b', "other"));
        assert!(limiter.end_periods(start + PERIOD / 2).is_empty());
        assert_eq!(limiter.end_periods(start + PERIOD), ["held back 15 more like this: 24"]);
        assert_eq!(limiter.next_end(), None);
        assert!(limiter.admits(start + PERIOD, 'a', "again"));
    }
}
