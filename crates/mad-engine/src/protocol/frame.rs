//! Frames: a length of 32 bits, big-endian, and then that many bytes of MessagePack.

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 4;
/// The bit of the length that marks a compact frame.
const COMPACT: u32 = 1 << 31;
/// The largest request takes about a quarter of this.
const MAX_REQUEST: usize = 4096;
/// An answer about 256 ports with full GID tables fits.
const MAX_RESPONSE: usize = 16 << 20;
const MAX_DEPTH: usize = 32;

/// What is wrong with a frame. The stream cannot go on after it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadFrame {
    /// Its length is over the limit.
    #[error("a frame of {0} bytes is over the limit of {1}; is the other end madstack?")]
    TooLong(usize, usize),
    /// Its bytes are no message.
    #[error("a frame is garbled: {0:?}")]
    Garbled(String),
}

/// The cause can quote the frame, so it is cut short.
fn garbled(cause: impl ToString) -> BadFrame {
    BadFrame::Garbled(cause.to_string().chars().take(200).collect())
}

/// How a frame's MessagePack is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Fields go by name and addresses as text, so that any release can read it.
    Named,
    /// Fields go by position and addresses in binary, which is several times quicker.
    Compact,
}

impl Encoding {
    /// Appends the frame of `message`.
    pub fn encode(self, message: &impl Serialize, out: &mut Vec<u8>) -> Result<(), BadFrame> {
        let start = out.len();
        out.extend([0; HEADER]);
        let mut compact = rmp_serde::Serializer::new(&mut *out);
        let (written, mark) = match self {
            Self::Compact => (message.serialize(&mut compact), COMPACT),
            Self::Named => {
                (message.serialize(&mut compact.with_struct_map().with_human_readable()), 0)
            }
        };
        written.inspect_err(|_| out.truncate(start)).map_err(garbled)?;
        let length = (out.len() - start - HEADER) as u32;
        out[start..][..HEADER].copy_from_slice(&(mark | length).to_be_bytes());
        Ok(())
    }
}

/// Appends the frame of `message`, with named fields.
pub fn encode(message: &impl Serialize, out: &mut Vec<u8>) -> Result<(), BadFrame> {
    Encoding::Named.encode(message, out)
}

/// Takes a stream's bytes as they come, and gives its messages.
#[derive(Debug)]
pub struct Decoder {
    bytes: Vec<u8>,
    taken: usize,
    limit: usize,
    /// That of the latest frame.
    pub encoding: Encoding,
}

impl Decoder {
    /// For the daemon's side, where a frame has at most 4 KiB.
    pub const fn for_requests() -> Self {
        Self { bytes: Vec::new(), taken: 0, limit: MAX_REQUEST, encoding: Encoding::Named }
    }

    /// For a client's side, where a frame has at most 16 MiB.
    pub const fn for_responses() -> Self {
        Self { bytes: Vec::new(), taken: 0, limit: MAX_RESPONSE, encoding: Encoding::Named }
    }

    /// Adds bytes. Take all messages before adding more.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// Whether no byte is left over.
    pub const fn is_empty(&self) -> bool {
        self.taken == self.bytes.len()
    }

    /// The next message, if all of it has come.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<Option<T>, BadFrame> {
        let Some((header, rest)) = self.bytes[self.taken..].split_first_chunk() else {
            return Ok(None);
        };
        let header = u32::from_be_bytes(*header);
        let length = (header & !COMPACT) as usize;
        if length > self.limit {
            return Err(BadFrame::TooLong(length, self.limit));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.taken += HEADER + length;
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(body);
        deserializer.set_max_depth(MAX_DEPTH);
        self.encoding = if header & COMPACT == 0 { Encoding::Named } else { Encoding::Compact };
        let message = match self.encoding {
            Encoding::Named => T::deserialize(&mut deserializer.with_human_readable()),
            Encoding::Compact => T::deserialize(&mut deserializer),
        };
        message.map(Some).map_err(garbled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_quotes_only_the_start_of_a_garbled_frame() {
        let (mut bytes, mut reader) = (Vec::new(), Decoder::for_responses());
        encode(&"x".repeat(5000), &mut bytes).unwrap();
        reader.extend(&bytes);
        let error = reader.take::<super::super::Request>().unwrap_err().to_string();
        assert!(error.contains("xxx") && error.len() < 300, "{error}");
    }
}
