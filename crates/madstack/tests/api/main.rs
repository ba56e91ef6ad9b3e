//! The library as a ULP uses it, on the simulator.

mod bad_situations;
mod connecting;
mod load;
mod lookups;
mod mads;
mod pair;
mod qos;
mod teardown;
mod traits;
mod waiting;
