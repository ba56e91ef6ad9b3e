//! The two ranges of vendor classes (IBTA volume 1, 16.5).
//!
//! In classes 0x09 to 0x0f, the 232 bytes after the common header are the vendor's. Classes 0x30
//! to 0x4f have an RMPP header and a [`VendorHeader`], which leave 216.
//!
//! ```
//! use mad_wire::{Attribute, AttributeId, Class, ManagementClass, Method, Oui};
//!
//! pub enum Cooling {}
//!
//! impl ManagementClass for Cooling {
//!     const CLASS: Class = Class(0x31);
//!     const VERSION: u8 = 1;
//!     const OUI: Option<Oui> = Oui::new(0x001405);
//! }
//!
//! mad_wire::layout! { pub struct Fan[2] { speed: u16 = 0, } }
//!
//! impl Attribute for Fan {
//!     type Class = Cooling;
//!     const ID: AttributeId = AttributeId(0x0010);
//! }
//!
//! let mad = Fan::new().set_speed(0x1234).to_mad(Method::SET, 0);
//! assert_eq!(mad.as_bytes()[37..42], [0x00, 0x14, 0x05, 0x12, 0x34]);
//! assert!(mad.carries::<Fan>());
//! ```

use crate::mad::header_view;
use crate::{Mad, Oui, layout};

layout! {
    /// What follows the RMPP header in classes 0x30 to 0x4f.
    pub struct VendorHeader[4] {
        /// Whose class this is.
        oui: Oui = 1,
    }
}

header_view!(vendor_header, vendor_header_mut: VendorHeader = 36);

impl Mad {
    /// The vendor, for a class that names one.
    pub fn oui(&self) -> Option<Oui> {
        self.header.class().has_oui().then(|| self.vendor_header().oui())
    }
}
