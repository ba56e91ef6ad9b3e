//! Tests with the Linux kernel as the peer. `tests/run lab` runs them.

mod captures;
mod cm;
mod comparison;
mod compat;
mod daemon;
mod decoder;
mod differential;
mod harness;
mod host;
mod infiniband;
mod librdmacm;
mod long_loss;
mod loss;
mod package;
mod ports;
mod rmpp;
mod storage;
mod ulps;
