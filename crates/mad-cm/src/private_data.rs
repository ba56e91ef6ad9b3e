//! The bytes that applications add to CM messages.

use std::fmt;
use std::ops::Deref;

use mad_wire::cm::MessageKind;
use mad_wire::{Mad, Value};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The private data of a received message.
///
/// The wire has no length for it, so this is always the message's whole area, padded with
/// zeroes. It comes from the peer: `Debug` prints it as hex.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct PrivateData {
    /// Empty if all are zero, which is common and then costs no allocation.
    bytes: Box<[u8]>,
    length: u8,
}

impl PrivateData {
    pub(crate) fn new(area: &[u8]) -> Self {
        let bytes = if without_padding(area).is_empty() { Box::default() } else { area.into() };
        Self { bytes, length: area.len() as u8 }
    }

    /// The bytes without the zeroes at their end.
    pub fn trimmed(&self) -> &[u8] {
        without_padding(&self.bytes)
    }

    /// The same in hex, and with the zeroes that fill its last four bytes, as a field's may.
    #[doc(hidden)]
    pub fn to_hex(&self) -> String {
        let bytes = self.iter().take(self.trimmed().len().next_multiple_of(4));
        bytes.map(|byte| format!("{byte:02x}")).collect()
    }
}

/// The bytes without their padding, and the length with it.
#[derive(Serialize, Deserialize)]
struct Stored(Vec<u8>, u8);

impl From<Stored> for PrivateData {
    fn from(Stored(mut bytes, length): Stored) -> Self {
        let length = Mad::DATA_SIZE.min(length.into());
        bytes.truncate(length);
        bytes.resize(if without_padding(&bytes).is_empty() { 0 } else { length }, 0);
        Self { bytes: bytes.into(), length: length as u8 }
    }
}

impl From<PrivateData> for Stored {
    fn from(data: PrivateData) -> Self {
        Self(data.trimmed().into(), data.length)
    }
}

impl AsRef<[u8]> for PrivateData {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for PrivateData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        static ZEROES: [u8; Mad::DATA_SIZE] = [0; Mad::DATA_SIZE];
        if self.bytes.is_empty() { &ZEROES[..self.length.into()] } else { &self.bytes }
    }
}

impl fmt::Debug for PrivateData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Value::Bytes(self))
    }
}

pub(crate) fn without_padding(mut bytes: &[u8]) -> &[u8] {
    // Most of a MAD is padding, and a byte at a time would take longer than the rest of its handling.
    while let Some((rest, last)) = bytes.split_last_chunk()
        && u128::from_ne_bytes(*last) == 0
    {
        bytes = rest;
    }
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// As much of `bytes` as fits, and then zeroes.
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let (mut area, length) = ([0; N], bytes.len().min(N));
    area[..length].copy_from_slice(&bytes[..length]);
    area
}

/// Refuses `data` that does not fit a `message`, behind a header of this size.
pub fn check_private_data(message: MessageKind, header: usize, data: &[u8]) -> Result<(), Error> {
    let (given, limit) = (data.len(), message.private_data_size() - header);
    if given <= limit { Ok(()) } else { Err(Error::PrivateDataTooLong { message, given, limit }) }
}

/// The private data area of a `message`: `header`, then `data`, then zeroes.
pub(crate) fn fill<const N: usize>(
    message: MessageKind,
    header: &[u8],
    data: &[u8],
) -> Result<[u8; N], Error> {
    check_private_data(message, header.len(), data)?;
    let mut area = [0; N];
    let (head, rest) = area.split_at_mut(header.len());
    head.copy_from_slice(header);
    rest[..data.len()].copy_from_slice(data);
    Ok(area)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_data_is_stored_without_its_padding_and_shown_as_hex() {
        let data = PrivateData::from(Stored(vec![0x1b, 0, 0x41], 5));
        assert_eq!(*data, [0x1b, 0, 0x41, 0, 0]);
        assert!(format!("{data:?}").starts_with("1b"), "{data:?}");
        assert_eq!(data.as_ref(), [0x1b, 0, 0x41, 0, 0]);
        let Stored(bytes, length) = data.into();
        assert_eq!((bytes, length), (vec![0x1b, 0, 0x41], 5));
    }
}
