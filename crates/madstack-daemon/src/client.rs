//! One client's socket. Nothing here waits, and what it holds is bounded.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use mad_agent::{Instant, Namespace};
use mad_cm::Confirmation;
use mad_engine::{Cause, Notice};
use mad_port::{Interest, NamespaceSockets, Reactor};
use madstack_protocol::{Decoder, Handle, Response, encode};
use nix::sys::socket::{MsgFlags, getsockopt, send, sockopt};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::hub::SessionId;
use crate::namespace::{self, Passed};
use crate::privilege::Privilege;

/// The most that one client gets read in a round, so that a flood delays nobody else.
pub(crate) const READ_SIZE: usize = 16 << 10;
/// While a client has this much to read, we take no requests from it.
const STALL_SIZE: usize = 256 << 10;
/// This much is worth a write, whatever it says.
const HOLD_SIZE: usize = 4 << 10;

/// Its name in the reactor too.
pub(crate) type ClientId = u64;

#[derive(Debug)]
pub(crate) struct Client {
    socket: UnixStream,
    pub(crate) uid: u32,
    pub(crate) pid: u32,
    pub(crate) namespace: Namespace,
    pub(crate) passed: Passed,
    pub(crate) privilege: Privilege,
    pub(crate) watches_host: bool,
    /// `None` until its hello.
    pub(crate) session: Option<SessionId>,
    pub(crate) input: Decoder,
    /// Whether `input` may hold whole requests, which were left when the client stalled.
    pub(crate) has_leftovers: bool,
    /// Since when its hello, or the rest of a frame, is due.
    pub(crate) due_since: Option<Instant>,
    /// The state of the ports that it was last told.
    pub(crate) port_changes: u64,
    output: Vec<u8>,
    written: usize,
    /// The length of each queued response, and the handle that ends with it.
    queued: VecDeque<(usize, Option<Handle>)>,
    /// How many at the front of those count against no quota.
    excused: usize,
    /// Whether the socket was too full for the last flush.
    is_blocked: bool,
    /// Whether any response in `output` is one that must not be held back.
    is_urgent: bool,
    interest: Interest,
}

impl Client {
    pub(crate) fn new(
        socket: UnixStream,
        now: Instant,
        (reactor, id): (&Reactor, ClientId),
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let credentials = getsockopt(&socket, sockopt::PeerCredentials)?;
        reactor.watch_named(socket.as_fd(), id, Interest::INPUT)?;
        Ok(Self {
            namespace: namespace::of(&socket),
            passed: Passed::default(),
            privilege: Privilege::None,
            watches_host: false,
            socket,
            uid: credentials.uid(),
            pid: credentials.pid().try_into().unwrap_or(0),
            session: None,
            input: Decoder::for_requests(),
            has_leftovers: false,
            due_since: Some(now),
            port_changes: 0,
            output: Vec::new(),
            written: 0,
            queued: VecDeque::new(),
            excused: 0,
            is_blocked: false,
            is_urgent: false,
            interest: Interest::INPUT,
        })
    }

    /// Reads once. `false` if the client has gone, and has nothing more to say.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> bool {
        let takes_sockets =
            self.session.is_none() && !self.namespace.is_own() && self.passed.has_room();
        let count = match takes_sockets || self.privilege.needs_sender() {
            true => self.read_with_control(buffer, takes_sockets),
            false => self.socket.read(buffer),
        };
        match count {
            Ok(count) => {
                self.input.extend(&buffer[..count]);
                count > 0
            }
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        }
    }

    /// The kernel closes each passed descriptor for which there is no room.
    fn read_with_control(&mut self, buffer: &mut [u8], takes_sockets: bool) -> io::Result<usize> {
        const FOR_SOCKETS: usize = rustix::cmsg_space!(ScmRights(NamespaceSockets::MOST));
        const FOR_SENDER: usize = rustix::cmsg_space!(ScmCredentials(1));
        let mut space = [MaybeUninit::uninit(); FOR_SOCKETS + FOR_SENDER];
        let room = if takes_sockets { FOR_SOCKETS } else { FOR_SENDER };
        let mut control = RecvAncillaryBuffer::new(&mut space[..room]);
        let mut parts = [IoSliceMut::new(buffer)];
        let read = recvmsg(&self.socket, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let mut sender = None;
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmRights(passed) => self.passed.0.extend(passed),
                RecvAncillaryMessage::ScmCredentials(of) => {
                    sender = of.pid.as_raw_pid().try_into().ok()
                }
                _ => {}
            }
        }
        self.privilege.note_sender(sender);
        Ok(read.bytes)
    }

    /// Looks at what its process may do. Call it just before its welcome.
    pub(crate) fn note_privilege(&mut self) {
        self.privilege =
            Privilege::at_hello(&self.socket, self.uid, self.pid, self.input.is_empty());
    }

    /// Queues a response. Once it has left, [`Self::flush`] gives `ends` back.
    pub(crate) fn queue(&mut self, response: &Response, ends: Option<Handle>) {
        let before = self.output.len();
        if let Err(error) = encode(response, &mut self.output) {
            tracing::warn!(pid = self.pid, "cannot tell a client: {error}");
        }
        self.queued.push_back((self.output.len() - before, ends));
        self.is_urgent |= !only_confirms(response);
    }

    /// Whether it has responses, and all may wait for company.
    pub(crate) const fn can_wait(&self) -> bool {
        !(self.output.is_empty() || self.is_urgent || self.is_blocked)
            && self.output.len() < HOLD_SIZE
    }

    pub(crate) fn queued(&self) -> usize {
        self.queued.len() - self.excused
    }

    /// Takes all that is queued now out of [`Self::queued`], and returns how much that was.
    pub(crate) fn excuse_queued(&mut self) -> usize {
        let counted = self.queued();
        self.excused = self.queued.len();
        counted
    }

    pub(crate) const fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub(crate) const fn is_stalled(&self) -> bool {
        self.output.len() - self.written >= STALL_SIZE
    }

    /// Writes what the socket takes, and adds the handles that have thus ended to `ended`.
    pub(crate) fn flush(&mut self, ended: &mut Vec<Handle>) {
        self.is_urgent = false;
        let mut left = 0;
        while self.written < self.output.len() {
            let count = match send(
                self.socket.as_raw_fd(),
                &self.output[self.written..],
                MsgFlags::MSG_NOSIGNAL,
            ) {
                Ok(count) => count,
                Err(nix::Error::EINTR) => 0,
                Err(nix::Error::EAGAIN) => break,
                // It has gone. Its last requests are still to be read.
                Err(_) => self.output.len() - self.written,
            };
            (self.written, left) = (self.written + count, left + count);
        }
        while let Some((length, ends)) = self.queued.front_mut() {
            if *length > left {
                *length -= left;
                break;
            }
            left -= *length;
            ended.extend(*ends);
            self.queued.pop_front();
            self.excused = self.excused.saturating_sub(1);
        }
        self.is_blocked = self.written < self.output.len();
        if self.written > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        if self.output.is_empty() {
            self.output.shrink_to(READ_SIZE);
            self.queued.shrink_to(64);
        }
    }

    /// Has the reactor report what we can act on.
    pub(crate) fn watch(&mut self, reactor: &Reactor, id: ClientId) {
        // A socket that is writable gives a round at once.
        let output = self.is_blocked || self.has_leftovers;
        let interest = Interest { input: !self.is_stalled(), output };
        if interest != self.interest
            && reactor.watch_named(self.socket.as_fd(), id, interest).is_ok()
        {
            self.interest = interest;
        }
    }
}

/// Whether it tells a client nothing that it would act on at once.
fn only_confirms(response: &Response) -> bool {
    let Response::Notice { notice, .. } = response else { return false };
    matches!(
        notice,
        Notice::Established(Confirmation::RtuSent) | Notice::Failed(Cause::Closed) | Notice::Done
    )
}
