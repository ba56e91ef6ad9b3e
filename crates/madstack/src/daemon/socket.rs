//! One connection to the daemon's socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};

use mad_engine::Decision;
use mad_engine::protocol::{
    Decoder, Encoding, FramedSocket, Request, Response, RuntimeDir, encode,
};
use mad_port::{CloseOnFork, NamespaceSockets, Reactor};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr,
};

/// The most bytes of requests that an RTU waits behind, beside those in the kernel.
const BATCH_SIZE: usize = 16 << 10;

/// It never waits. While it lives, its reactor gives turns for it.
#[derive(Debug)]
pub(super) struct Socket {
    _close_on_fork: CloseOnFork,
    framed: FramedSocket,
    reactor: Reactor,
    pub(super) encoding: Encoding,
    /// The requests that follow those in `framed`.
    backlog: VecDeque<Request>,
    is_blocked: bool,
}

impl Socket {
    /// Sends `hello`, with the sockets through which the daemon can see our network namespace. One in
    /// the same namespace needs none, so it goes without if they cannot be had.
    pub(super) fn connect(
        dir: &RuntimeDir,
        reactor: &Reactor,
        hello: &Request,
    ) -> io::Result<Self> {
        // The standard library's connect would wait while a stopped daemon's backlog is full.
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let fd = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        dir.with_socket(RuntimeDir::SOCKET, |path| {
            Ok(socket::connect(fd.as_raw_fd(), &UnixAddr::new(path)?)?)
        })?;
        let (mut frame, sockets) = (Vec::new(), NamespaceSockets::open());
        encode(hello, &mut frame).map_err(io::Error::other)?;
        let passed = sockets.iter().flat_map(NamespaceSockets::as_fds).map(|fd| fd.as_raw_fd());
        let send = |control: &[ControlMessage<'_>]| {
            let bytes = [IoSlice::new(&frame)];
            socket::sendmsg::<()>(fd.as_raw_fd(), &bytes, control, MsgFlags::MSG_NOSIGNAL, None)
        };
        // A new socket has room for the whole frame. If the daemon has closed it, reading says why.
        let _ =
            send(&[ControlMessage::ScmRights(&passed.collect::<Vec<_>>())]).or_else(|_| send(&[]));
        reactor.watch_socket(fd.as_fd(), false)?;
        Ok(Self {
            _close_on_fork: CloseOnFork::new(&fd),
            framed: FramedSocket::new(fd.into(), Decoder::for_responses()),
            reactor: reactor.clone(),
            encoding: Encoding::Named,
            backlog: VecDeque::new(),
            is_blocked: false,
        })
    }

    /// Queues a request for [`Self::flush`].
    ///
    /// An RTU passes the backlog, which can be thousands of new connections: its listener repeats
    /// the REP meanwhile. No other request may, since a QPN or a port can be used again after a close.
    pub(super) fn queue(&mut self, request: &Request) {
        let may_pass = matches!(request, Request::Decide { decision: Decision::Establish(_), .. });
        match may_pass || (self.backlog.is_empty() && self.framed.unsent() < BATCH_SIZE) {
            true => self.encode(request),
            false => self.backlog.push_back(request.clone()),
        }
    }

    fn encode(&mut self, request: &Request) {
        self.framed.queue(request, self.encoding).expect("every request can be encoded");
    }

    /// Writes what the socket takes.
    pub(super) fn flush(&mut self) {
        while self.framed.unsent() > 0 && self.framed.flush() > 0 {
            while self.framed.unsent() < BATCH_SIZE
                && let Some(request) = self.backlog.pop_front()
            {
                self.encode(&request);
            }
        }
        let is_blocked = self.framed.unsent() > 0;
        if is_blocked != self.is_blocked
            && self.reactor.watch_socket(self.framed.stream.as_fd(), is_blocked).is_ok()
        {
            self.is_blocked = is_blocked;
        }
    }

    pub(super) const fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Reads once. `false` if the daemon has gone.
    pub(super) fn fill(&mut self, buffer: &mut [u8]) -> bool {
        self.framed.fill(buffer)
    }

    /// The next response that has been read. A bad frame is as good as a goodbye.
    pub(super) fn take(&mut self) -> Option<Response> {
        let taken = self.framed.input.take();
        taken.unwrap_or_else(|bad| Some(Response::Goodbye { reason: bad.to_string() }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // It fails only if the socket is not watched.
        let _ = self.reactor.forget_socket(self.framed.stream.as_fd());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixListener;

    use mad_engine::Handle;

    use super::*;

    #[test]
    fn only_an_rtu_passes_the_backlog() {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join(RuntimeDir::SOCKET)).unwrap();
        let dir = RuntimeDir::new(Some(folder.path().into()));
        let mut socket =
            Socket::connect(&dir, &Reactor::new().unwrap(), &Request::WatchHost).unwrap();
        let (mut daemon, _) = listener.accept().unwrap();

        let decide = |handle, decision| Request::Decide { handle: Handle(handle), decision };
        (1..=50_000).for_each(|handle| socket.queue(&Request::Close { handle: Handle(handle) }));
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
