//! Layouts and identifiers as JSON and other serde formats.
//!
//! Identifiers of 64 bits are strings, since many JSON readers round numbers above 2^53.

use core::fmt;
use core::marker::PhantomData;
use core::net::IpAddr;
use core::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cm::{AprStatus, PortSpace, RejReason, SidrStatus};
use crate::text::Lossy;
use crate::value::HexBytes;
use crate::{
    Class, CommId, Fields, Gid, Guid, Lid, Mtu, Oui, PKey, Psn, QKey, Qpn, Rate, ServiceId,
    TimeoutExp, Value,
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

/// Writes `Display`'s text, without the formatting machinery: the daemon does this some fifty times
/// for each connection.
impl Serialize for Guid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = *b"0x0000000000000000";
        for (place, digit) in text[2..].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(self.0 >> (4 * place)) as usize & 0xf];
        }
        serializer.serialize_str(str::from_utf8(&text).unwrap_or_default())
    }
}

impl Serialize for Gid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let IpAddr::V4(address) = self.to_ip() else { return serializer.collect_str(self) };
        let (mut text, mut length) = (*b"::ffff:255.255.255.255.", "::ffff:".len());
        for octet in address.octets() {
            let digits = [octet / 100, octet / 10 % 10, octet % 10];
            for digit in &digits[usize::from(octet < 100) + usize::from(octet < 10)..] {
                (text[length], length) = (b'0' + digit, length + 1);
            }
            (text[length], length) = (b'.', length + 1);
        }
        serializer.serialize_str(str::from_utf8(&text[..length - 1]).unwrap_or_default())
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

impl<'de> Deserialize<'de> for Guid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parsed(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Gid {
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
    Lid, CommId, ServiceId, PKey, QKey, Mtu, Rate, Class: |id| id.0, |number| Some(Self(number));
    RejReason, SidrStatus, AprStatus, PortSpace: |code| code.0, |number| Some(Self(number));
    Qpn, Psn, Oui: |id| id.get(), |number| Self::new(number);
    TimeoutExp: |time| time.get(), |exponent| Some(Self::saturating(exponent));
}
