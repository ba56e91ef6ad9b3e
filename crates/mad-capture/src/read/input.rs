//! A stream that can be looked at before it is used up.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

const CHUNK: usize = 1 << 18;

pub(super) struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The unused bytes are `buffer[start..end]`.
    start: usize,
    end: usize,
    offset: u64,
}

impl<'a> Input<'a> {
    pub(super) fn new(source: impl Read + 'a) -> Self {
        Self { source: Box::new(source), buffer: vec![0; CHUNK], start: 0, end: 0, offset: 0 }
    }

    pub(super) fn gunzipped(self) -> Self {
        let unused = Cursor::new(self.buffer[self.start..self.end].to_vec());
        Self::new(MultiGzDecoder::new(unused.chain(self.source)))
    }

    /// The next `count` bytes, or fewer if the stream ends first.
    pub(super) fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        if self.end - self.start < count {
            self.fill(count)?;
        }
        Ok(&self.buffer[self.start..self.end.min(self.start + count)])
    }

    fn fill(&mut self, count: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < count {
            if self.end == self.buffer.len() {
                self.buffer.resize(count.min(2 * self.end), 0);
            }
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(read) => self.end += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Uses up bytes that [`Self::peek`] has shown.
    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        self.offset += count as u64;
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn is_drained(&self) -> bool {
        self.start == self.end
    }
}
