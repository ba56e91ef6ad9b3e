//! The messages of the connection manager (IBTA volume 1, chapter 12).
//!
//! "Local" and "remote" in a message are from its sender's side. Private data has no length: a
//! receiver gets the whole area, padded with zeroes.

mod codes;
mod establish;
mod ip;
mod message;
mod migrate;
mod release;
mod sidr;

pub use codes::{AprStatus, Failover, RejReason, SidrStatus, Subject, TransportType};
pub use establish::{Mra, Rej, Rep, Req, ReqPath, Rtu};
pub use ip::{IpHeader, PortSpace};
pub use message::{CLASS_VERSION, CmMessage, Malformed, Message, MessageKind};
pub use migrate::{Apr, Lap};
pub use release::{Drep, Dreq};
pub use sidr::{SidrRep, SidrReq};
