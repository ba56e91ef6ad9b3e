//! What clients and servers receive.

use mad_agent::{Address, Body};
use mad_wire::Mad;

/// A request or a response that has arrived whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// Who sent it.
    pub from: Address,
    /// The MAD, or its first segment.
    pub mad: Mad,
    /// Its data.
    pub body: Body,
}

impl Message {
    /// What follows the headers of its class, or `None` if that was cut short on the way.
    pub fn data(&self) -> Option<&[u8]> {
        self.body.complete(&self.mad)
    }
}
