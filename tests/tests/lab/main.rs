//! Tests with the Linux kernel as the peer. `tests/run lab` runs them.

mod captures;
mod cm;
mod compat;
mod daemon;
mod decoder;
mod harness;
mod loss;
mod ports;
mod rmpp;
mod ulps;
