//! The handles of every class but the CM's.

mod client;
mod server;

pub use client::{Client, Peer};
pub use server::{Inbound, Server, SmMark};
