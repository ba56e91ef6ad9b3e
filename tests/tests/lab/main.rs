//! Tests with the Linux kernel as the peer. `tests/run lab` runs them.

mod decoder;
mod harness;
