//! What a port's MAD traffic amounted to: the kernel's CM counters, and more.
//!
//! [`Counters`] are plain numbers. They print as a table, and serialize with every key present,
//! zero or not. [`Stats`] files them by [`PortId`](mad_wire::PortId), so a device that is renamed
//! keeps its counts.
//!
//! ```
//! use mad_stats::{DropReason, Stats};
//! use mad_wire::PortId;
//! use mad_wire::cm::MessageKind;
//!
//! let (mut stats, port) = (Stats::default(), PortId::default());
//! stats.port_mut(port).cm_tx_msgs[MessageKind::Req] += 1;
//! assert_eq!(stats.total().cm_tx_msgs.total(), 1);
//! assert_eq!(stats.port(port).drops[DropReason::Malformed], 0);
//! println!("{}", stats.total());
//! ```
#![forbid(unsafe_code)]

mod counters;
mod drops;
mod histogram;
mod messages;
#[doc(hidden)]
pub mod prometheus;

pub use counters::{Counters, Stats};
pub use drops::{DropCounts, DropReason};
pub use histogram::Histogram;
pub use messages::MessageCounts;

/// Counts also come from a journal or a socket, so no sum may overflow.
fn sum(counts: &[u64]) -> u64 {
    counts.iter().fold(0, |sum, count| sum.saturating_add(*count))
}

fn add_each(sums: &mut [u64], counts: &[u64]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
}

/// Reads a map of counts. Names that it lacks count zero, and others are ignored.
fn counts_by_name<'de, D: serde::Deserializer<'de>, const N: usize>(
    deserializer: D,
    name: fn(usize) -> &'static str,
) -> Result<[u64; N], D::Error> {
    let counts: std::collections::HashMap<String, u64> =
        serde::Deserialize::deserialize(deserializer)?;
    Ok(std::array::from_fn(|at| counts.get(name(at)).copied().unwrap_or(0)))
}
