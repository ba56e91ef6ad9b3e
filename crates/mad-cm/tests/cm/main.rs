//! The CM, on a wire that loses, repeats, delays and edits what a test chooses.
//!
//! Expected bytes, attributes and reasons are Linux's, from its source. Both ends here are ours:
//! the kernel itself is the peer in the lab's tests.
#![allow(unreachable_pub, reason = "the modules of a test binary have no outside")]

mod against_linux;
mod alternate_paths;
mod attributes;
mod bad_input;
mod bytes;
mod duplicates;
mod early_repeats;
mod handover;
mod harness;
mod infiniband;
mod limits;
mod listening;
mod load;
mod lookups;
mod ports;
mod random;
mod rejects;
mod search;
mod source_ports;
mod states;
mod tables;
mod teardown;
mod timers;
mod windows;
