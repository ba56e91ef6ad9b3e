//! Either end of the daemon's socket.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{MsgFlags, send};
use serde::Serialize;

use super::frame::{BadFrame, Decoder, Encoding};

/// The memory that an idle socket keeps for its output.
const KEPT_CAPACITY: usize = 16 << 10;

/// Frames on a stream that does not block. Nothing here waits.
#[derive(Debug)]
pub struct FramedSocket {
    /// The stream.
    pub stream: UnixStream,
    /// What has been read.
    pub input: Decoder,
    output: Vec<u8>,
    written: usize,
}

impl FramedSocket {
    /// Takes a stream that does not block.
    pub const fn new(stream: UnixStream, input: Decoder) -> Self {
        Self { stream, input, output: Vec::new(), written: 0 }
    }

    /// Queues a message for [`Self::flush`], and returns the size of its frame.
    pub fn queue(&mut self, message: &impl Serialize, how: Encoding) -> Result<usize, BadFrame> {
        let before = self.output.len();
        how.encode(message, &mut self.output).map(|()| self.output.len() - before)
    }

    /// How many queued bytes the stream has yet to take.
    pub const fn unsent(&self) -> usize {
        self.output.len() - self.written
    }

    /// Writes what the stream takes, and returns how much that was. If the other end has gone, all
    /// is discarded, and reading will show it.
    pub fn flush(&mut self) -> usize {
        let before = self.written;
        while self.unsent() > 0 {
            // A C program that links us may not ignore SIGPIPE.
            let flags = MsgFlags::MSG_NOSIGNAL;
            self.written += match send(self.stream.as_raw_fd(), &self.output[self.written..], flags)
            {
                Ok(count) => count,
                Err(nix::Error::EINTR) => 0,
                Err(nix::Error::EAGAIN | nix::Error::ENOBUFS | nix::Error::ENOMEM) => break,
                Err(_) => self.unsent(),
            };
        }
        let count = self.written - before;
        if self.written > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        if self.output.is_empty() {
            self.output.shrink_to(KEPT_CAPACITY);
        }
        count
    }

    /// Reads once, by way of `buffer`. `false` if the other end has gone, and has no more to say.
    pub fn fill(&mut self, buffer: &mut [u8]) -> bool {
        self.fill_by(buffer, |mut stream, buffer| stream.read(buffer))
    }

    /// The same, with the caller's own way to read.
    pub fn fill_by(
        &mut self,
        buffer: &mut [u8],
        read: impl FnOnce(&UnixStream, &mut [u8]) -> io::Result<usize>,
    ) -> bool {
        match read(&self.stream, buffer) {
            Ok(count) => {
                self.input.extend(&buffer[..count]);
                count > 0
            }
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        }
    }
}
