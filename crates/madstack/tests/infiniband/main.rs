//! The library on simulated InfiniBand subnets.

mod addressing;
mod connections;
mod groups;
mod paths;
mod records;
mod smps;
mod subnet;
mod subscriptions;
