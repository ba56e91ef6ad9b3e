//! Layouts and identifiers as JSON and other serde formats.
//!
//! Identifiers of 64 bits are strings, since many JSON readers round numbers above 2^53. In a binary
//! format a GUID is a number and a GID is bytes, which take a tenth of the time.

use core::fmt;
use core::marker::PhantomData;
use core::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cm::{AprStatus, PortSpace, RejReason, SidrStatus};
use crate::text::Lossy;
use crate::value::HexBytes;
use crate::{
    Class, CommId, DirectedRoute, Fields, Gid, Guid, Lid, Mtu, Oui, PKey, Psn, QKey, Qpn, Rate,
    ServiceId, Status, Text, TimeoutExp, Value,
};

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Flag(flag) => serializer.serialize_bool(*flag),
            Self::Hex(_, 54..) | Self::Guid(_) | Self::Gid(_) => serializer.collect_str(self),
            Self::Number(n) | Self::Hex(n, _) | Self::Code(n, _) => serializer.serialize_u64(*n),
            Self::Mask(mask, ..) => serializer.serialize_u64(*mask),
            Self::Text(bytes) => serializer.collect_str(&Lossy(bytes)),
            Self::List(elements) => serializer.collect_seq(elements.clone()),
            Self::Timeout(timeout) => serializer.serialize_u8(timeout.get()),
            Self::Bytes(bytes) => serializer.collect_str(&HexBytes(bytes)),
            Self::Nested(fields) => fields.serialize(serializer),
        }
    }
}

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.clone())
    }
}

/// The string itself, with U+FFFD for invalid UTF-8.
impl<const N: usize> Serialize for Text<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::Text(self.as_bytes()).serialize(serializer)
    }
}

/// Reads what `Display` printed.
struct Parsed<T>(PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an identifier as a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Reads the bytes of a GID.
struct GidBytes;

impl Visitor<'_> for GidBytes {
    type Value = Gid;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("16 bytes")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Gid, E> {
        bytes.try_into().map(Gid).map_err(E::custom)
    }
}

impl Serialize for Guid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_u64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Guid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_str(Parsed(PhantomData)),
            false => u64::deserialize(deserializer).map(Self),
        }
    }
}

impl Serialize for Gid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Gid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_str(Parsed(PhantomData)),
            false => deserializer.deserialize_bytes(GidBytes),
        }
    }
}

impl Serialize for DirectedRoute {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for DirectedRoute {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parsed(PhantomData))
    }
}

macro_rules! as_numbers {
    ($($($type:ident),+: |$id:ident| $to_number:expr, |$number:ident| $from_number:expr;)*) => {$($(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $id = self;
                $to_number.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let $number = Deserialize::deserialize(deserializer)?;
                $from_number.ok_or_else(|| Error::custom(concat!(stringify!($type), " too large")))
            }
        }
    )+)*};
}

as_numbers! {
    Lid, CommId, ServiceId, PKey, QKey, Mtu, Rate, Class, Status: |id| id.0, |number| Some(Self(number));
    RejReason, SidrStatus, AprStatus, PortSpace: |code| code.0, |number| Some(Self(number));
    Qpn, Psn, Oui: |id| id.get(), |number| Self::new(number);
    TimeoutExp: |time| time.get(), |exponent| Some(Self::saturating(exponent));
}
