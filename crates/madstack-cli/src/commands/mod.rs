//! One module for each command: its `Args`, and `run`, which returns the exit status.

pub(crate) mod claim;
pub(crate) mod connections;
pub(crate) mod counters;
pub(crate) mod daemon;
pub(crate) mod decode;
pub(crate) mod demo;
pub(crate) mod discover;
pub(crate) mod doctor;
pub(crate) mod links;
pub(crate) mod listen;
pub(crate) mod ping;
pub(crate) mod ports;
pub(crate) mod query;
pub(crate) mod run;
pub(crate) mod selftest;
pub(crate) mod stats;
pub(crate) mod trace;
