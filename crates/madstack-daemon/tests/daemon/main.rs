//! A daemon on a simulated host, in this process, with real sockets and a real journal.

mod bad_input;
mod bench;
mod journal;
mod raw;
mod restart;
mod serving;
mod sharing;
