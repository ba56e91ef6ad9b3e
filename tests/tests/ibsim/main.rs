//! Tests on ibsim, with OpenSM and infiniband-diags as peers. `tests/run ibsim` runs them.

mod addresses;
mod captures;
mod cm;
mod counters;
mod discover;
mod events;
mod exporter;
mod faults;
mod harness;
mod interface;
mod links;
mod names;
mod query;
mod rises;
mod selftest;
mod trace;
