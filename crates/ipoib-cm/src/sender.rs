//! The connection that carries our packets to one peer.
//!
//! As in Linux, each direction has a connection of its own, opened by its sender. So two hosts
//! that open at once have nothing to settle.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use madstack::{Path, RejReason, Reply, Target};
use madstack_verbs::{Buffer, Connection, Depth, Error, QueuePair, Rc, Result};

use crate::host::{Event, Host, Progress, Wait};
use crate::wire::{self, Greeting, HEADER_SIZE, LinkAddress};

const DEPTH: Depth = Depth::new(64, 0);
/// Packets that wait for the connection, or for room in its queue. More are dropped.
const MAX_WAITING: usize = 128;
/// Between a failure to connect and the next try.
const REST: Duration = Duration::from_secs(1);

pub(crate) struct Sender {
    peer: LinkAddress,
    state: State,
    waiting: VecDeque<Vec<u8>>,
    has_connected: bool,
    /// Since the last success.
    has_warned: bool,
}

enum State {
    Idle,
    Routing { _wait: Wait },
    Asking { qp: QueuePair<Rc>, _wait: Wait },
    Up(Link),
    Resting { _wait: Wait },
}

struct Link {
    _connection: Connection,
    qp: QueuePair<Rc>,
    peer_mtu: usize,
    spare: Vec<Buffer>,
    posted: u64,
    _wait: Wait,
}

impl Sender {
    pub(crate) const fn new(peer: LinkAddress) -> Self {
        let waiting = VecDeque::new();
        Self { peer, state: State::Idle, waiting, has_connected: false, has_warned: false }
    }

    pub(crate) fn send(&mut self, host: &mut Host, packet: &[u8]) {
        if self.waiting.len() == MAX_WAITING {
            // Room may have come since the last look.
            self.on_completions(host);
        }
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(packet.to_vec());
        } else {
            host.counters.dropped_queue_full += 1;
        }
        self.advance(host);
    }

    pub(crate) fn completions(&self) -> Option<BorrowedFd<'_>> {
        if let State::Up(link) = &self.state { Some(link.qp.as_fd()) } else { None }
    }

    pub(crate) fn on_completions(&mut self, host: &mut Host) {
        if !self.reap(host) {
            self.state = State::Idle;
        }
        self.advance(host);
    }

    pub(crate) fn on_progress(&mut self, host: &mut Host, progress: Progress) {
        if let Progress::Closed(end) = &progress {
            tracing::debug!("the connection to {}: {end}", self.peer);
            self.reap(host);
        }
        let next = match (mem::replace(&mut self.state, State::Idle), progress) {
            (_, Progress::Routed(path)) => self.ask(host, path),
            (State::Asking { qp, .. }, Progress::Replied(reply)) => self.establish(host, qp, reply),
            _ => Ok(State::Idle),
        };
        self.state = next.unwrap_or_else(|error| self.give_up(host, &error));
        self.advance(host);
    }

    /// Does whatever the waiting packets call for.
    fn advance(&mut self, host: &mut Host) {
        match &mut self.state {
            _ if self.waiting.is_empty() => {}
            State::Idle => {
                let target = Target::gid(self.peer.gid, wire::service_id(self.peer.qpn));
                let path =
                    host.stack.find_path(host.port.map_or(target, |it| target.leaving_by(it)));
                self.state = State::Routing { _wait: self.wait_for(host, path, Progress::Routed) };
            }
            State::Up(link) => {
                if let Err(error) = link.transmit(host, &mut self.waiting) {
                    self.state = self.give_up(host, &error);
                }
            }
            _ => {}
        }
    }

    fn ask(&self, host: &mut Host, path: madstack::Result<Path>) -> Result<State> {
        let path = path?;
        let qp = host.queue_pair(path.port, DEPTH)?;
        let target = Target::path(path, wire::service_id(self.peer.qpn));
        let reply = host.stack.connect(target, host.greeting.request(qp.offer()));
        Ok(State::Asking { qp, _wait: self.wait_for(host, reply, Progress::Replied) })
    }

    fn establish(
        &mut self,
        host: &mut Host,
        qp: QueuePair<Rc>,
        reply: madstack::Result<Reply>,
    ) -> Result<State> {
        let reply = reply?;
        let peer_mtu = Greeting::read(&reply.remote().private_data).mtu();
        let peer_mtu = peer_mtu.ok_or(Error::Mismatch("its receive size holds no packet"))?;
        let connection = qp.establish(reply)?;
        tracing::debug!("connected to {}, whose MTU is {peer_mtu}", self.peer);
        if mem::take(&mut self.has_warned) {
            tracing::info!("connected to {}", self.peer);
        }
        self.has_connected = true;
        host.counters.connects += 1;
        let _wait = self.wait_for(host, connection.closed(), Progress::Closed);
        let (spare, posted) = Default::default();
        Ok(State::Up(Link { _connection: connection, qp, peer_mtu, spare, posted, _wait }))
    }

    /// Returns whether the connection, if there is one, still works.
    fn reap(&mut self, host: &mut Host) -> bool {
        let State::Up(link) = &mut self.state else { return true };
        let (sent, works) = host.reap(self.peer, &mut link.qp);
        for completion in sent {
            host.counters.tx_packets += 1;
            host.counters.tx_bytes += (completion.buffer.len() - HEADER_SIZE) as u64;
            link.spare.push(completion.buffer);
        }
        works
    }

    /// A peer that has worked and is now out of reach is no news. Anything else is likely a mistake
    /// in the setup, and is worth one warning.
    fn give_up(&mut self, host: &mut Host, error: &Error) -> State {
        let is_outage = match error {
            Error::Cm(error) => error.rejection().is_none_or(|it| it.reason != RejReason::CONSUMER),
            Error::Verbs { cause, .. } => {
                matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::NetworkUnreachable)
            }
            _ => false,
        };
        if (is_outage && self.has_connected) || mem::replace(&mut self.has_warned, true) {
            tracing::debug!("{}: {error}", self.peer);
        } else {
            tracing::warn!("{}: {error}", self.peer);
        }
        host.counters.connect_failures += 1;
        host.counters.dropped_unreachable += mem::take(&mut self.waiting).len() as u64;
        let rest = host.stack.sleep(REST);
        State::Resting { _wait: self.wait_for(host, rest, |()| Progress::Rested) }
    }

    fn wait_for<T: 'static>(
        &self,
        host: &mut Host,
        result: madstack::Pending<T>,
        progress: fn(T) -> Progress,
    ) -> Wait {
        let peer = self.peer;
        host.wait_for(result, move |result| Event::Outgoing(peer, progress(result)))
    }
}

impl Link {
    fn transmit(&mut self, host: &mut Host, waiting: &mut VecDeque<Vec<u8>>) -> Result<()> {
        while self.qp.room().sends > 0
            && let Some(packet) = waiting.pop_front()
        {
            let Some(header) = wire::header(&packet).filter(|_| packet.len() <= self.peer_mtu)
            else {
                host.counters.dropped_too_long += 1;
                continue;
            };
            let length = HEADER_SIZE + packet.len();
            let mut buffer = match self.spare.pop() {
                Some(buffer) if buffer.capacity() >= length => buffer,
                _ => {
                    Buffer::new(self.qp.device(), length.max(host.greeting.receive_size as usize))?
                }
            };
            buffer.resize(length)?;
            buffer[..HEADER_SIZE].copy_from_slice(&header);
            buffer[HEADER_SIZE..].copy_from_slice(&packet);
            self.posted += 1;
            self.qp.send(self.posted, buffer)?;
        }
        Ok(())
    }
}
