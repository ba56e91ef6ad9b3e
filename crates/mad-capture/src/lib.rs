//! MADs in capture files.
//!
//! A [`Reader`] finds the MADs in a pcap, pcapng or ERF stream, or in a hex dump. A [`Writer`]
//! makes a pcapng file that Wireshark opens. A [`Capture`] is a writer on a thread of its own,
//! which records what a stack sends and receives.
//!
//! ```
//! use std::time::Duration;
//!
//! use mad_capture::{Content, Envelope, Reader, Writer};
//! use mad_wire::Lid;
//! use mad_wire::cm::{CmMessage, Rtu};
//!
//! let (envelope, mad) = (Envelope::infiniband(Lid(1), Lid(2)), Rtu::new().to_mad());
//! let mut file = Vec::new();
//! Writer::new(&mut file)?.write(Duration::from_secs(5), &envelope, &mad)?;
//!
//! let frame = Reader::new(&file[..])?.next().unwrap()?;
//! let Content::Mad(packet) = frame.content else { panic!() };
//! assert_eq!((frame.number, packet.envelope, packet.mad), (1, Some(envelope), mad));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod capture;
mod envelope;
#[cfg(feature = "read")]
mod read;
mod tap;
mod write;

pub use capture::{Capture, Counts};
pub use envelope::{Endpoint, Envelope};
pub use mad_agent::GidKind;
#[cfg(feature = "read")]
pub use read::{Content, Error, Frame, Packet, Reader, Traffic};
pub use write::Writer;

/// The numbers that both directions need.
mod numbers {
    pub(crate) const LINK_ETHERNET: u16 = 1;
    pub(crate) const LINK_ERF: u16 = 197;
    pub(crate) const ERF_HEADER_SIZE: usize = 16;
    pub(crate) const ERF_INFINIBAND: u8 = 21;
    pub(crate) const ETHER_IPV4: u16 = 0x0800;
    pub(crate) const ETHER_IPV6: u16 = 0x86dd;
    pub(crate) const ETHER_ROCE: u16 = 0x8915;
    pub(crate) const IP_UDP: u8 = 17;
    pub(crate) const ROCE_PORT: u16 = 4791;
    /// In the local route header: a base transport header follows.
    pub(crate) const NEXT_LOCAL: u8 = 2;
    /// In the local route header: a global route header follows.
    pub(crate) const NEXT_GLOBAL: u8 = 3;
    /// In the global route header: a base transport header follows.
    pub(crate) const NEXT_TRANSPORT: u8 = 0x1b;
    pub(crate) const UD_SEND: u8 = 0x64;
    pub(crate) const ICRC_SIZE: usize = 4;
    pub(crate) const BLOCK_SECTION: u32 = 0x0a0d_0d0a;
    pub(crate) const BLOCK_INTERFACE: u32 = 1;
    pub(crate) const BLOCK_PACKET: u32 = 6;
    pub(crate) const BYTE_ORDER_MARK: u32 = 0x1a2b_3c4d;
}
