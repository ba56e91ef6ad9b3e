//! Layouts as JSON and other serde formats.
//!
//! Identifiers of 64 bits are strings, since many JSON readers round numbers above 2^53.

use serde::{Serialize, Serializer};

use crate::text::Lossy;
use crate::value::HexBytes;
use crate::{Fields, Gid, Guid, Value};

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

impl Serialize for Guid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Gid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
