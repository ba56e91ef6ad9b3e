//! Benches with real peers, for the tests that cross crates.
