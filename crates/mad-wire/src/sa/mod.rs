//! Subnet administration: the subnet manager's database (IBTA volume 1, chapter 15).
//!
//! A request is a record and a component mask that says which of its fields count. [`query!`]
//! sets both at once.
//!
//! ```
//! use mad_wire::sa::{self, PathRecord};
//! use mad_wire::{Lid, Method};
//!
//! let query = sa::query!(PathRecord { slid: Lid(1), dlid: Lid(7) });
//! assert_eq!(query.to_mad(Method::GET).sa_header().component_mask().0, 0x30);
//! assert!(query.matches(PathRecord::new().set_slid(Lid(1)).set_dlid(Lid(7)).set_sl(3)));
//! ```

mod component;
mod paths;
mod query;
mod records;

pub use component::{Component, ComponentMask};
pub use paths::{JoinState, McMemberRecord, PathRecord, Selector};
pub use query::{Query, Record};
pub use records::{LinkRecord, NodeRecord, PortInfoRecord, ServiceData, ServiceRecord};

#[doc(inline)]
pub use crate::{__sa_component as component, __sa_query as query};

use crate::attribute::attributes;
use crate::codes::codes;
use crate::mad::header_view;
use crate::{Class, InClass, ManagementClass, NoticeWithGid, SmKey, Status, layout};

/// The subnet administration class.
#[derive(Clone, Copy, Debug)]
pub enum SubnetAdmin {}

impl ManagementClass for SubnetAdmin {
    const CLASS: Class = Class::SUBNET_ADMIN;
    const VERSION: u8 = 2;
}

/// What the SA can do.
pub type ClassPortInfo = InClass<SubnetAdmin, crate::ClassPortInfo>;
/// A subscription to the subnet's events.
pub type InformInfo = InClass<SubnetAdmin, crate::InformInfo>;
/// The notice that the SA sends to a subscriber.
pub type Report = InClass<SubnetAdmin, NoticeWithGid>;

attributes! { SubnetAdmin, shared [ClassPortInfo, InformInfo, Report]:
    NodeRecord = 0x0011,
    PortInfoRecord = 0x0012,
    LinkRecord = 0x0020,
    ServiceRecord = 0x0031,
    PathRecord = 0x0035,
    McMemberRecord = 0x0038,
}

layout! {
    /// What follows the RMPP header in the SA's class.
    pub struct SaHeader[20] {
        /// The subnet manager's key, from a trusted client. Else zero.
        sm_key: SmKey = 0,
        /// In a table, the distance between records in units of 8 bytes.
        attribute_offset: u16 = 8,
        /// Which fields of the request count.
        component_mask: ComponentMask = 12,
    }
}

header_view!(sa_header, sa_header_mut: SaHeader = 36);

impl SaHeader {
    /// In a table, the distance between records in bytes. A peer can make it anything.
    pub fn record_size(&self) -> usize {
        usize::from(self.attribute_offset()) * 8
    }
}

codes! {
    /// The SA's own reasons to refuse, as they stand in the status field.
    pub struct SaStatus(u16) {
        NO_RESOURCES = 0x0100 => "no resources",
        INVALID_REQUEST = 0x0200 => "invalid request",
        NO_RECORDS = 0x0300 => "no records",
        TOO_MANY_RECORDS = 0x0400 => "too many records",
        INVALID_GID = 0x0500 => "invalid GID",
        INSUFFICIENT_COMPONENTS = 0x0600 => "insufficient components",
        DENIED = 0x0700 => "request denied",
        PRIORITY_SUGGESTED = 0x0800 => "priority suggested",
    }
}

impl SaStatus {
    /// The SA's part of `status`, unless that is zero.
    pub fn of(status: Status) -> Option<Self> {
        Some(Self(status.0 & 0xff00)).filter(|code| code.0 != 0)
    }
}

impl From<SaStatus> for Status {
    fn from(status: SaStatus) -> Self {
        Self(status.0)
    }
}
