//! One connection to the daemon's socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use mad_engine::Decision;
use mad_port::{NamespaceSockets, Reactor};
use madstack_protocol::{Decoder, Request, Response, RuntimeDir, encode};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr,
};

/// The most bytes of requests that an RTU waits behind, beside those in the socket.
const BATCH_SIZE: usize = 16 << 10;

/// It never waits. While it lives, its reactor gives turns for it.
#[derive(Debug)]
pub(super) struct Socket {
    stream: UnixStream,
    reactor: Reactor,
    input: Decoder,
    output: Vec<u8>,
    written: usize,
    /// Batches of whole frames that follow `output`.
    backlog: VecDeque<Vec<u8>>,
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
            backlog: VecDeque::new(),
            is_blocked: false,
        })
    }

    /// Sends the first request, with the sockets through which the daemon can see our network
    /// namespace. One in the same namespace needs none, so it goes without if they cannot be had.
    pub(super) fn say_hello(&mut self, hello: &Request) {
        self.queue(hello);
        let Ok(sockets) = NamespaceSockets::open() else { return };
        let fds: Vec<_> = sockets.as_fds().iter().map(AsRawFd::as_raw_fd).collect();
        let (bytes, control) = ([IoSlice::new(&self.output)], [ControlMessage::ScmRights(&fds)]);
        let flags = MsgFlags::MSG_NOSIGNAL;
        let sent = socket::sendmsg::<()>(self.stream.as_raw_fd(), &bytes, &control, flags, None);
        self.written = sent.unwrap_or(0);
    }

    /// Queues a request for [`Self::flush`].
    ///
    /// An RTU passes the backlog, which can be thousands of new connections: its listener repeats
    /// the REP meanwhile. No other request may, since a QPN or a port can be used again after a close.
    pub(super) fn queue(&mut self, request: &Request) {
        let may_pass = matches!(request, Request::Decide { decision: Decision::Establish(_), .. });
        if !may_pass && self.backlog.back().unwrap_or(&self.output).len() >= BATCH_SIZE {
            self.backlog.push_back(Vec::new());
        }
        let batch = self.backlog.back_mut().filter(|_| !may_pass).unwrap_or(&mut self.output);
        encode(request, batch).expect("every request can be encoded");
    }

    /// Whether `output` has any bytes left, once it has taken the next batch if need be.
    fn refill(&mut self) -> bool {
        if self.written == self.output.len()
            && let Some(batch) = self.backlog.pop_front()
        {
            (self.output, self.written) = (batch, 0);
        }
        self.written < self.output.len()
    }

    /// Writes what the socket takes. If the daemon has gone, reading will show it.
    pub(super) fn flush(&mut self) {
        while self.refill() {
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

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use mad_engine::Key;

    use super::*;

    #[test]
    fn only_an_rtu_passes_the_backlog() {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join(RuntimeDir::SOCKET)).unwrap();
        let dir = RuntimeDir::new(Some(folder.path().into()));
        let mut socket = Socket::connect(&dir, &Reactor::new().unwrap()).unwrap();
        let (mut daemon, _) = listener.accept().unwrap();

        let decide = |handle, decision| Request::Decide { handle: Key(handle), decision };
        (1..=50_000).for_each(|handle| socket.queue(&Request::Close { handle: Key(handle) }));
        socket.queue(&decide(50_001, Decision::Disconnect(Vec::new(), None)));
        socket.queue(&decide(0, Decision::Establish(Vec::new())));

        let (mut input, mut buffer, mut handles) = (Decoder::for_requests(), [0; 4096], Vec::new());
        while handles.len() < 50_002 {
            socket.flush();
            let count = daemon.read(&mut buffer).unwrap();
            input.extend(&buffer[..count]);
            while let Some(Request::Close { handle } | Request::Decide { handle, .. }) =
                input.take().unwrap()
            {
                handles.push(handle.0);
            }
        }
        let rtu = handles.iter().position(|&handle| handle == 0).unwrap();
        handles.remove(rtu);
        assert!(rtu < 1000 && handles.is_sorted() && !socket.is_blocked(), "{rtu}");
    }
}
