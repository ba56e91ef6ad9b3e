//! From a stream of bytes to frames.

mod dissect;
mod frame;
mod hex;
mod input;
mod records;

use std::fmt;
use std::io::{self, Read};

pub use self::frame::{Content, Frame, Packet, Traffic};
use self::input::Input;
use self::records::Format;

/// Why a file cannot be read, or not to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("it is empty")]
    Empty,

    #[error("it is compressed with {0}; pipe it through `{0} -dc`")]
    Compressed(&'static str),

    #[error(
        "it is not pcap, pcapng, ERF or a hex dump; \
         if Wireshark opens it, convert it with `editcap -F pcapng`"
    )]
    UnknownFormat,

    #[error("it is text, but no hex dump of MADs: {0}")]
    BadDump(String),

    #[error("it is cut short in the record at byte {offset}, after frame {frames}")]
    #[non_exhaustive]
    Cut { offset: u64, frames: u64 },

    #[error("it is damaged in the record at byte {offset}, after frame {frames}: {cause}")]
    #[non_exhaustive]
    Damaged { offset: u64, frames: u64, cause: &'static str },
}

/// The frames of a pcap, pcapng or ERF stream, with or without gzip. Each hex dump in a text is a frame.
///
/// It holds one record at a time, and refuses one over 16 MiB. An error is its last item.
pub struct Reader<'a> {
    input: Input<'a>,
    state: State,
    frames: u64,
}

enum State {
    Records(Format),
    Dumps(std::vec::IntoIter<Packet>),
    Ended,
}

impl<'a> Reader<'a> {
    /// Tells the format from the first bytes.
    ///
    /// # Errors
    ///
    /// If the source cannot be read, is empty or is of no known format, or is a bad hex dump.
    pub fn new(source: impl Read + 'a) -> Result<Self, Error> {
        let mut input = Input::new(source);
        if input.peek(2)? == b"\x1f\x8b" {
            input = input.gunzipped();
        }
        let start = input.peek(records::SIGNATURE_SIZE)?;
        let state = match (Format::recognize(start), start) {
            (Some(format), _) => State::Records(format),
            (_, []) => return Err(Error::Empty),
            (_, [0x28, 0xb5, 0x2f, 0xfd, ..]) => return Err(Error::Compressed("zstd")),
            (_, [0xfd, b'7', b'z', b'X', ..]) => return Err(Error::Compressed("xz")),
            (_, [0x04, 0x22, 0x4d, 0x18, ..]) => return Err(Error::Compressed("lz4")),
            (_, [b'B', b'Z', b'h', ..]) => return Err(Error::Compressed("bzip2")),
            _ => State::Dumps(hex::read(input.peek(hex::LIMIT + 1)?)?.into_iter()),
        };
        Ok(Self { input, state, frames: 0 })
    }

    /// Whether the frames that are still to come are from hex dumps.
    pub fn is_hex_dump(&self) -> bool {
        matches!(self.state, State::Dumps(_))
    }

    /// Whether all that has come is used up, so that the next frame may take a while.
    pub fn is_drained(&self) -> bool {
        self.input.is_drained()
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Frame, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let last = match &mut self.state {
            State::Records(format) => match format.next_frame(&mut self.input, self.frames + 1) {
                Ok(Some(frame)) => {
                    self.frames += 1;
                    return Some(Ok(frame));
                }
                Ok(None) => None,
                Err(fault) => Some(Err(fault.at(self.input.offset(), self.frames))),
            },
            State::Dumps(packets) => {
                self.frames += 1;
                let content = Content::Mad(packets.next()?);
                return Some(Ok(Frame { number: self.frames, time: None, content }));
            }
            State::Ended => None,
        };
        self.state = State::Ended;
        last
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("frames", &self.frames).finish_non_exhaustive()
    }
}
