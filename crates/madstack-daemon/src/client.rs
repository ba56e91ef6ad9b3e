//! One client's socket. Nothing here waits, and what it holds is bounded.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use mad_agent::{Instant, Namespace};
use mad_cm::Confirmation;
use mad_engine::protocol::{Decoder, FramedSocket, Response};
use mad_engine::{Cause, Handle, Notice, SessionId};
use mad_port::{Interest, NamespaceSockets, Reactor};
use nix::sys::socket::{getsockopt, sockopt};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::linger::without_lingering;
use crate::namespace;
use crate::passed::Passed;
use crate::privilege::Privilege;

/// The most that one client gets read in a round, so that a flood delays nobody else.
pub(crate) const READ_SIZE: usize = 16 << 10;
/// While a client has this much to read, we take no requests from it.
const STALL_SIZE: usize = 256 << 10;
/// This much is worth a write, whatever it says.
const HOLD_SIZE: usize = 4 << 10;

// Room for control messages. Linux passes at most 253 descriptors at once.
const FOR_SOCKETS: usize = rustix::cmsg_space!(ScmRights(NamespaceSockets::MOST));
const FOR_SENDER: usize = rustix::cmsg_space!(ScmCredentials(1));
const FOR_ANYTHING: usize = rustix::cmsg_space!(ScmCredentials(1), ScmRights(253));

/// Its name in the reactor too.
pub(crate) type ClientId = u64;

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) socket: FramedSocket,
    pub(crate) uid: u32,
    pub(crate) pid: u32,
    pub(crate) namespace: Namespace,
    pub(crate) passed: Passed,
    pub(crate) privilege: Privilege,
    pub(crate) watches_host: bool,
    pub(crate) accepted: Instant,
    /// `None` until its hello.
    pub(crate) session: Option<SessionId>,
    /// Whether its input may hold whole requests, which were left for a later round.
    pub(crate) has_leftovers: bool,
    /// The state of the ports that it was last told.
    pub(crate) port_changes: u64,
    /// The length of each queued response, and the handle whose entry keeps its notice.
    queued: VecDeque<(usize, Option<Handle>)>,
    /// How many at the front of those count against no quota.
    excused: usize,
    /// Whether the socket was too full for the last flush.
    is_blocked: bool,
    /// Whether any queued response is one that must not be held back.
    is_urgent: bool,
    interest: Interest,
}

impl Client {
    pub(crate) fn new(
        stream: UnixStream,
        now: Instant,
        (reactor, id): (&Reactor, ClientId),
    ) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let credentials = getsockopt(&stream, sockopt::PeerCredentials)?;
        reactor.watch_named(stream.as_fd(), id, Interest::INPUT)?;
        Ok(Self {
            namespace: namespace::of(&stream),
            socket: FramedSocket::new(stream, Decoder::for_requests()),
            uid: credentials.uid(),
            pid: credentials.pid().try_into().unwrap_or(0),
            passed: Passed::by(credentials.uid()),
            privilege: Privilege::None,
            watches_host: false,
            accepted: now,
            session: None,
            has_leftovers: false,
            port_changes: 0,
            queued: VecDeque::new(),
            excused: 0,
            is_blocked: false,
            is_urgent: false,
            interest: Interest::INPUT,
        })
    }

    /// Reads once. `false` if the client has gone, and has nothing more to say.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> bool {
        // The kernel discards each passed descriptor for which there is no room. Guarding against
        // that takes four system calls, so the usual read has room for all.
        let may_receive = self.passed.has_room();
        if may_receive && self.session.is_some() {
            let is_there = self.receive(buffer, FOR_ANYTHING);
            self.passed.close();
            return is_there;
        }
        let room = match self.session {
            None if may_receive && !self.namespace.is_own() => FOR_SOCKETS,
            _ if self.privilege.needs_sender() => FOR_SENDER,
            _ => 0,
        };
        without_lingering(|| self.receive(buffer, room))
    }

    fn receive(&mut self, buffer: &mut [u8], room: usize) -> bool {
        self.socket.fill_by(buffer, |stream, buffer| {
            let mut space = [MaybeUninit::uninit(); FOR_ANYTHING];
            let mut control = RecvAncillaryBuffer::new(&mut space[..room]);
            let mut parts = [IoSliceMut::new(buffer)];
            let read = recvmsg(stream, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
            let mut sender = None;
            for message in control.drain() {
                match message {
                    RecvAncillaryMessage::ScmRights(passed) => self.passed.fds.extend(passed),
                    RecvAncillaryMessage::ScmCredentials(of) => {
                        sender = of.pid.as_raw_pid().try_into().ok();
                    }
                    _ => {}
                }
            }
            self.privilege.note_sender(sender);
            Ok(read.bytes)
        })
    }

    /// Looks at what its process may do. Call it just before its welcome.
    pub(crate) fn note_privilege(&mut self) {
        let FramedSocket { stream, input, .. } = &self.socket;
        self.privilege = Privilege::at_hello(stream, self.uid, self.pid, input.is_empty());
    }

    /// Queues a response, in the encoding that the client last used. Once it has left,
    /// [`Self::flush`] gives `kept_by` back.
    pub(crate) fn queue(&mut self, response: &Response, kept_by: Option<Handle>) {
        let queued = self.socket.queue(response, self.socket.input.encoding);
        let size = queued
            .inspect_err(|error| tracing::warn!(pid = self.pid, "cannot tell a client: {error}"));
        self.queued.push_back((size.unwrap_or(0), kept_by));
        self.is_urgent |= !only_confirms(response);
    }

    /// Whether it has responses, and all may wait for a later one to leave with.
    pub(crate) fn can_wait(&self) -> bool {
        !(self.is_urgent || self.is_blocked) && (1..HOLD_SIZE).contains(&self.socket.unsent())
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
        self.socket.unsent() >= STALL_SIZE
    }

    /// Writes what the socket takes, and adds to `written` the handle of each notice that has left.
    pub(crate) fn flush(&mut self, written: &mut Vec<Handle>) {
        let mut left = self.socket.flush();
        while let Some((length, kept_by)) = self.queued.front_mut() {
            if *length > left {
                *length -= left;
                break;
            }
            left -= *length;
            written.extend(*kept_by);
            self.queued.pop_front();
            self.excused = self.excused.saturating_sub(1);
        }
        (self.is_urgent, self.is_blocked) = (false, self.socket.unsent() > 0);
        if self.queued.is_empty() {
            self.queued.shrink_to(256);
        }
    }

    /// Has the reactor report what we can act on.
    pub(crate) fn watch(&mut self, reactor: &Reactor, id: ClientId) {
        // A socket that is writable gives a round at once.
        let output = self.is_blocked || self.has_leftovers;
        let interest = Interest { input: !self.is_stalled(), output };
        if interest != self.interest
            && reactor.watch_named(self.socket.stream.as_fd(), id, interest).is_ok()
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
