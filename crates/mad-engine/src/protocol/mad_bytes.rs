//! A MAD in a frame or in the journal is its bytes.

use mad_wire::Mad;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};
use serde_bytes::ByteBuf;

pub(crate) fn serialize<S: Serializer>(mad: &Mad, serializer: S) -> Result<S::Ok, S::Error> {
    // As private data is, since the frames that other clients see must have a form in JSON.
    match serializer.is_human_readable() {
        true => serializer.collect_seq(mad.as_bytes()),
        false => serializer.serialize_bytes(mad.as_bytes()),
    }
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Mad, D::Error> {
    let bytes = ByteBuf::deserialize(deserializer)?;
    Mad::from_bytes(&bytes).ok_or_else(|| Error::invalid_length(bytes.len(), &"a MAD"))
}
