//! Tests on ibsim, with OpenSM and infiniband-diags as peers. `tests/run ibsim` runs them.

mod addresses;
mod captures;
mod cm;
mod counters;
mod discover;
mod events;
mod harness;
mod interface;
mod query;
mod selftest;
