//! One connection to the daemon's socket.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use mad_port::Reactor;
use madstack_protocol::{Decoder, Request, Response, RuntimeDir, encode};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};

/// It never waits. While it lives, its reactor gives turns for it.
#[derive(Debug)]
pub(super) struct Socket {
    stream: UnixStream,
    reactor: Reactor,
    input: Decoder,
    output: Vec<u8>,
    written: usize,
    is_blocked: bool,
}

impl Socket {
    pub(super) fn connect(dir: &RuntimeDir, reactor: &Reactor) -> io::Result<Self> {
        // The standard library's connect would wait while a stopped daemon's backlog is full.
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let fd = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        dir.with_socket(RuntimeDir::SOCKET, |path| {
            Ok(socket::connect(fd.as_raw_fd(), &UnixAddr::new(path)?)?)
        })?;
        reactor.watch_socket(fd.as_fd(), false)?;
        let (stream, input) = (fd.into(), Decoder::for_responses());
        Ok(Self {
            stream,
            reactor: reactor.clone(),
            input,
            output: Vec::new(),
            written: 0,
            is_blocked: false,
        })
    }

    /// Queues a request for [`Self::flush`].
    pub(super) fn queue(&mut self, request: &Request) {
        encode(request, &mut self.output).expect("every request can be encoded");
    }

    /// Writes what the socket takes. If the daemon has gone, reading will show it.
    pub(super) fn flush(&mut self) {
        while self.written < self.output.len() {
            // A C program that links us may not ignore SIGPIPE.
            match socket::send(
                self.stream.as_raw_fd(),
                &self.output[self.written..],
                MsgFlags::MSG_NOSIGNAL,
            ) {
                Ok(count) => self.written += count,
                Err(nix::Error::EINTR) => {}
                Err(nix::Error::EAGAIN) => break,
                Err(_) => self.written = self.output.len(),
            }
        }
        if self.written > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        let is_blocked = !self.output.is_empty();
        if is_blocked != self.is_blocked
            && self.reactor.watch_socket(self.stream.as_fd(), is_blocked).is_ok()
        {
            self.is_blocked = is_blocked;
        }
    }

    pub(super) const fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Reads once. `false` if the daemon has gone.
    pub(super) fn fill(&mut self, buffer: &mut [u8]) -> bool {
        match self.stream.read(buffer) {
            Ok(count) => {
                self.input.extend(&buffer[..count]);
                count > 0
            }
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        }
    }

    /// The next response that has been read. A bad frame is as good as a goodbye.
    pub(super) fn take(&mut self) -> Option<Response> {
        self.input.take().unwrap_or_else(|bad| Some(Response::Goodbye { reason: bad.to_string() }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // It fails only if the socket is not watched.
        let _ = self.reactor.forget_socket(self.stream.as_fd());
    }
}
