//! Addresses, keys and other identifiers, each with a type of its own.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};
use core::str::FromStr;

use crate::value::HexBytes;
use crate::{FieldType, Span, Value, integer_field};

/// Makes an identifier that prints in hexadecimal. `pub` on the field means any value is valid.
macro_rules! hex_ids {
    ($($(#[$meta:meta])* $type:ident($field_vis:vis $repr:ty; $bits:literal);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type($field_vis $repr);

        $crate::integer_field!(
            $type, $bits, |raw| Self(raw as $repr), |id| id.0, $crate::Value::Hex(id.0.into(), $bits)
        );

        impl core::fmt::Display for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(&$crate::Value::Hex(self.0.into(), $bits), f)
            }
        }

        $crate::ids::debug_as_display!($type);
    )*};
}

macro_rules! debug_as_display {
    ($($type:ty),*) => {$(
        impl core::fmt::Debug for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

macro_rules! numbers_of_24_bits {
    ($($type:ident),*) => {$(
        impl $type {
            /// `None` if `number` needs more than 24 bits.
            pub const fn new(number: u32) -> Option<Self> {
                if number < 1 << 24 { Some(Self(number)) } else { None }
            }

            /// The low 24 bits of `number`.
            pub const fn from_low_bits(number: u32) -> Self {
                Self(number & 0xff_ffff)
            }

            /// The number.
            pub const fn get(self) -> u32 {
                self.0
            }
        }
    )*};
}

pub(crate) use {debug_as_display, hex_ids, numbers_of_24_bits};

hex_ids! {
    /// One end's name for a connection. Zero stands for "not known yet".
    CommId(pub u32; 32);
    /// What a connection request asks for, much like a TCP port.
    ServiceId(pub u64; 64);
    /// A partition key. The top bit marks a full member.
    PKey(pub u16; 16);
    /// The key that a datagram must carry to be taken by a queue pair.
    QKey(pub u32; 32);
    /// The key that guards a port's subnet management attributes.
    MKey(pub u64; 64);
    /// The key by which subnet managers, and the SA's trusted clients, are known.
    SmKey(pub u64; 64);
    /// A queue pair number.
    Qpn(u32; 24);
    /// A packet sequence number.
    Psn(u32; 24);
}

numbers_of_24_bits!(Qpn, Psn);

impl Qpn {
    /// QP0, which carries subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, which carries every other class.
    pub const GSI: Self = Self(1);
}

impl QKey {
    /// The key of QP1.
    pub const GSI: Self = Self(0x8001_0000);
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition that the key names, without the membership bit.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether the key is a full member's.
    pub const fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }
}

/// Text that is not the identifier that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}")]
pub struct ParseError {
    pub(crate) expected: &'static str,
}

fn strip_0x(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// A local identifier: a port's address within an InfiniBand subnet.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(pub u16);

impl Lid {
    /// The LID that every port takes.
    pub const PERMISSIVE: Self = Self(0xffff);

    /// Whether a subnet manager can give this LID to a port.
    pub const fn is_unicast(self) -> bool {
        matches!(self.0, 1..0xc000)
    }
}

integer_field!(Lid, 16, |raw| Self(raw as u16), |lid| lid.0, Value::Number(lid.0.into()));

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Takes decimal, or hexadecimal after `0x`.
impl FromStr for Lid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        strip_0x(text)
            .map_or_else(|| text.parse(), |hex| u16::from_str_radix(hex, 16))
            .map(Self)
            .map_err(|_| ParseError { expected: "a LID up to 65535, such as 12 or 0xc" })
    }
}

/// A globally unique identifier of a node or a port.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

integer_field!(Guid, 64, |raw| Self(raw), |guid| guid.0, Value::Guid(guid));

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0x")?;
        HexBytes(&self.0.to_be_bytes()).fmt(f)
    }
}

/// Takes hexadecimal with or without `0x`, or in groups of 2 or 4 digits between colons.
impl FromStr for Guid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let groups = strip_0x(text).unwrap_or(text).split(':');
        let group_bits = match groups.clone().count() {
            count @ (1 | 4 | 8) => 64 / count as u32,
            _ => 0,
        };
        let append = |guid: u64, group: &str| {
            let value = u64::from_str_radix(group, 16).ok()?;
            let fits = group_bits > 0 && value.checked_shr(group_bits).unwrap_or(0) == 0;
            fits.then(|| guid.checked_shl(group_bits).unwrap_or(0) | value)
        };
        groups.into_iter().try_fold(0, append).map(Self).ok_or(ParseError {
            expected: "a GUID of up to 16 hex digits, such as 0x0002c9030001e3f1",
        })
    }
}

/// A global identifier. On RoCE it is an IP address, with IPv4 as `::ffff:a.b.c.d`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The prefix of a subnet that was given no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID of the port with `guid` in the subnet with `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The subnet prefix.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half, which on InfiniBand is a port's GUID.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// The IP address that this GID stands for on RoCE.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        })
    }
}

impl FieldType for Gid {
    const BITS: usize = 128;

    #[inline]
    fn read(bytes: &[u8], span: Span) -> Self {
        Self(FieldType::read(bytes, span))
    }

    #[inline]
    fn write(self, bytes: &mut [u8], span: Span) {
        self.0.write(bytes, span);
    }

    fn value(bytes: &[u8], span: Span) -> Value<'_> {
        Value::Gid(Self::read(bytes, span))
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

/// Takes IPv6 notation, or 32 hex digits with or without `0x`.
impl FromStr for Gid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let digits = Some(strip_0x(text).unwrap_or(text)).filter(|digits| digits.len() == 32);
        let from_hex = || u128::from_str_radix(digits?, 16).ok().map(u128::to_be_bytes);
        let from_colons = text.parse().ok().map(|address: Ipv6Addr| address.octets());
        from_colons
            .or_else(from_hex)
            .map(Self)
            .ok_or(ParseError { expected: "a GID, such as fe80::2:c903:1:e3f1" })
    }
}

/// What identifies a port. Its device's name is only a label, and can change at any time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PortId {
    /// The node GUID of the port's device.
    pub guid: Guid,
    /// The port's number on that device: from 1 on an adapter, and 0 on a switch.
    pub number: u8,
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.guid, self.number)
    }
}

debug_as_display!(Lid, Guid, Gid, PortId);
