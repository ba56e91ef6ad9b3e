//! A daemon on a simulated host, in this process, with real sockets and a real journal.

mod any_restart;
mod bad_input;
mod bench;
mod journal;
mod passed;
mod raw;
mod restart;
mod script;
mod serving;
mod sharing;
mod upgrade;
