//! The wire formats of InfiniBand management datagrams (MADs).
//!
//! A [`Mad`] is 256 bytes. Each structure inside it is described once, by [`layout!`], in the
//! byte and bit notation of the specification's tables. Accessors, printing and the list of
//! [`Fields`] all come from that description. Any bytes can be viewed and printed, and codes
//! that we do not know survive a round trip.
//!
//! ```
//! use mad_wire::cm::{CmMessage, Message, Rej, RejReason};
//! use mad_wire::{CommId, Mad};
//!
//! let mad = Rej::new()
//!     .set_remote_comm_id(CommId(7))
//!     .set_reason(RejReason::INVALID_SERVICE_ID)
//!     .to_mad();
//!
//! let received = Mad::from_bytes(mad.as_bytes()).unwrap();
//! let Ok(Message::Rej(rej)) = Message::parse(&received) else { panic!() };
//! assert_eq!(rej.reason().to_string(), "invalid service ID (8)");
//! ```
//!
//! In the other classes, the type of an [`Attribute`] says how to ask for it and where it lies:
//!
//! ```
//! use mad_wire::smp::{PortInfo, PortState};
//! use mad_wire::{Attribute, Method};
//!
//! let mut mad = PortInfo::new().to_mad(Method::GET, 3);
//! mad.set_route(&"0,1".parse().unwrap());
//! assert_eq!(mad.attribute::<PortInfo>().state(), PortState::NO_CHANGE);
//!
//! let names: Vec<_> = mad.sections().map(|(name, _fields)| name).collect();
//! assert_eq!(names, ["MadHeader", "DirectedHeader", "PortInfo"]);
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod array;
mod attribute;
mod class_port_info;
pub mod cm;
mod codes;
mod field;
mod header;
mod ids;
mod layout;
mod mad;
mod masks;
mod notice;
mod path_codes;
pub mod pma;
pub mod rmpp;
pub mod sa;
mod sections;
#[cfg(feature = "serde")]
mod serialize;
pub mod smp;
mod text;
mod timeout;
mod value;
pub mod vendor;

use field::integer_field;

pub use array::{Array, Elements};
pub use attribute::{Attribute, InClass, ManagementClass, SharedAttribute};
pub use class_port_info::ClassPortInfo;
pub use field::{Field, FieldType, Span};
pub use header::{AttributeId, Class, MadHeader, Method, Oui, Status};
pub use ids::{
    CommId, Gid, Guid, Lid, MKey, PKey, ParseError, PortId, Psn, QKey, Qpn, ServiceId, SmKey,
};
pub use layout::Layout;
pub use mad::Mad;
pub use notice::{
    CapabilityTrap, GidTrap, InformInfo, LinkStateTrap, Notice, NoticeType, NoticeWithGid,
    Producer, TrapDetails, TrapNumber,
};
pub use path_codes::{Mtu, Rate};
pub use smp::DirectedRoute;
pub use text::Text;
pub use timeout::TimeoutExp;
pub use value::{Fields, Value};

/// What the macros expand to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::field::assert_well_formed;
    pub use pastey::paste;
    pub use zerocopy;
}
