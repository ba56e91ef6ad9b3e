//! The header that every MAD begins with.

use crate::codes::codes;
use crate::ids::{hex_ids, numbers_of_24_bits};
use crate::{Mad, Qpn, layout};

layout! {
    /// The common MAD header (IBTA volume 1, 13.4.3).
    pub struct MadHeader[24] {
        /// The version of this header: always [`Self::BASE_VERSION`].
        base_version: u8 = 0,
        /// The management class.
        class: Class = 1,
        /// The version of the class.
        class_version: u8 = 2,
        /// The operation. Its top bit marks a response.
        method: Method = 3,
        /// A response's outcome. [`Self::outcome`] is right for directed-route SMPs too.
        status: Status = 4,
        /// Left to the class. Directed-route SMPs keep their hop pointer and count here.
        class_specific: u16 = 6,
        /// The upper half of the transaction ID, which Linux overwrites in every request.
        tid_high: u32 = 8,
        /// The lower half of the transaction ID, which reaches the peer as it was written.
        tid_low: u32 = 12,
        /// What the operation is about.
        attribute_id: AttributeId = 16,
        /// Which one, where there are several, such as a port number.
        attribute_modifier: u32 = 20,
    }
}

impl MadHeader {
    /// The only base version that InfiniBand has.
    pub const BASE_VERSION: u8 = 1;

    /// A header with these four set, the base version, and zeroes elsewhere.
    pub fn of(class: Class, class_version: u8, method: Method, attribute: AttributeId) -> Self {
        *Self::new()
            .set_base_version(Self::BASE_VERSION)
            .set_class(class)
            .set_class_version(class_version)
            .set_method(method)
            .set_attribute_id(attribute)
    }

    /// The status without the direction bit, which a directed-route SMP keeps in the same field.
    pub fn outcome(&self) -> Status {
        match self.class() {
            Class::SUBNET_DIRECTED => Status(self.status().0 & 0x7fff),
            _ => self.status(),
        }
    }

    /// Whether the MAD belongs to a transaction of the receiver's. No CM message does.
    pub fn is_response(&self) -> bool {
        self.method().0 & Method::RESPONSE_BIT != 0
            || self.method() == Method::TRAP_REPRESS
            || self.class() == Class::BASEBOARD && self.attribute_modifier() & 1 != 0
    }
}

codes! {
    /// A management class.
    pub struct Class(u8) {
        SUBNET_LID_ROUTED = 0x01 => "subnet management",
        SUBNET_ADMIN = 0x03 => "subnet administration",
        PERFORMANCE = 0x04 => "performance management",
        BASEBOARD = 0x05 => "baseboard management",
        DEVICE = 0x06 => "device management",
        CM = 0x07 => "communication management",
        SNMP = 0x08 => "SNMP tunnelling",
        DEVICE_ADMIN = 0x10 => "device administration",
        BOOT = 0x11 => "boot management",
        BOOT_INFO = 0x12 => "boot information service",
        CONGESTION = 0x21 => "congestion control",
        SUBNET_DIRECTED = 0x81 => "subnet management, directed route",
    }

    /// An operation.
    pub struct Method(u8) {
        GET = 0x01 => "Get",
        SET = 0x02 => "Set",
        SEND = 0x03 => "Send",
        TRAP = 0x05 => "Trap",
        REPORT = 0x06 => "Report",
        TRAP_REPRESS = 0x07 => "TrapRepress",
        GET_TABLE = 0x12 => "GetTable",
        GET_TRACE_TABLE = 0x13 => "GetTraceTable",
        GET_MULTI = 0x14 => "GetMulti",
        DELETE = 0x15 => "Delete",
        GET_RESP = 0x81 => "GetResp",
        REPORT_RESP = 0x86 => "ReportResp",
        GET_TABLE_RESP = 0x92 => "GetTableResp",
        GET_MULTI_RESP = 0x94 => "GetMultiResp",
        DELETE_RESP = 0x95 => "DeleteResp",
    }

    /// A response's outcome. The top byte is left to the class.
    pub struct Status(u16) {
        SUCCESS = 0x0000 => "success",
        BUSY = 0x0001 => "busy",
        REDIRECT = 0x0002 => "redirected",
        BAD_VERSION = 0x0004 => "class version not supported",
        BAD_METHOD = 0x0008 => "method not supported",
        BAD_ATTRIBUTE = 0x000c => "method and attribute not supported",
        BAD_VALUE = 0x001c => "invalid attribute value or modifier",
    }
}

impl Class {
    /// The queue pair that carries this class.
    pub const fn qpn(self) -> Qpn {
        match self {
            Self::SUBNET_LID_ROUTED | Self::SUBNET_DIRECTED => Qpn::SMI,
            _ => Qpn::GSI,
        }
    }

    /// Whether this is in the first vendor range, 0x09 to 0x0f, whose MADs name no vendor.
    pub const fn is_plain_vendor(self) -> bool {
        matches!(self.0, 0x09..=0x0f)
    }

    /// Whether this is in the second vendor range, 0x30 to 0x4f, whose MADs carry an [`Oui`].
    pub const fn has_oui(self) -> bool {
        matches!(self.0, 0x30..=0x4f)
    }

    /// Whether an [`RmppHeader`](crate::rmpp::RmppHeader) follows the common header.
    pub const fn uses_rmpp(self) -> bool {
        matches!(self, Self::SUBNET_ADMIN | Self::DEVICE | Self::DEVICE_ADMIN | Self::BOOT_INFO)
            || self.has_oui()
    }

    /// The byte at which the data begins. RMPP repeats all before it in each segment.
    pub const fn data_offset(self) -> usize {
        match self {
            Self::SUBNET_ADMIN => 56,
            Self::SUBNET_LID_ROUTED
            | Self::SUBNET_DIRECTED
            | Self::PERFORMANCE
            | Self::BASEBOARD
            | Self::DEVICE
            | Self::SNMP
            | Self::DEVICE_ADMIN
            | Self::BOOT_INFO
            | Self::CONGESTION => 64,
            _ if self.has_oui() => 40,
            _ => size_of::<MadHeader>(),
        }
    }

    /// How many bytes of data one MAD holds.
    pub const fn data_size(self) -> usize {
        match self {
            Self::SUBNET_LID_ROUTED | Self::SUBNET_DIRECTED => 64,
            _ => Mad::SIZE - self.data_offset(),
        }
    }
}

impl Method {
    const RESPONSE_BIT: u8 = 0x80;

    /// The method that answers this one.
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESP,
            Self::GET_TRACE_TABLE => Self::GET_TABLE_RESP,
            Self::TRAP => Self::TRAP_REPRESS,
            Self(code) => Self(code | Self::RESPONSE_BIT),
        }
    }
}

hex_ids! {
    /// What an operation is about. Each class has its own.
    AttributeId(pub u16; 16);
    /// A vendor, by its IEEE organizationally unique identifier.
    Oui(u32; 24);
}

numbers_of_24_bits!(Oui);
