//! The one loop, around `poll`.

use std::collections::{HashMap, HashSet};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use madstack::{Incoming, Listener};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::host::{Event, Host, Wait};
use crate::neighbours::{self, Neighbours};
use crate::receiver::Receiver;
use crate::sender::Sender;
use crate::wire::{self, Greeting, LinkAddress};

/// Packets or events that are taken before the other sources get their turn.
const BATCH: usize = 32;

#[derive(Clone, Copy)]
enum Source {
    Stop,
    Reader,
    Tun,
    Events,
    Sender(LinkAddress),
    Receiver(LinkAddress),
}

pub(crate) struct Interface {
    senders: HashMap<LinkAddress, Sender>,
    receivers: HashMap<LinkAddress, Receiver>,
    neighbours: Neighbours,
    peers: HashSet<LinkAddress>,
    /// A peer can cause these failures at will, so only the first in a row is a warning.
    has_warned_of_accept: bool,
    listener: Listener,
    next_request: Wait,
    host: Host,
}

impl Interface {
    pub(crate) fn listen(mut host: Host, neighbours: Neighbours) -> Result<Self> {
        let listener = host.stack.listen(wire::service_id(host.greeting.qpn))?;
        Ok(Self {
            senders: HashMap::new(),
            receivers: HashMap::new(),
            peers: neighbours.0.values().copied().collect(),
            neighbours,
            has_warned_of_accept: false,
            next_request: host.wait_for(listener.next(), Event::Requested),
            listener,
            host,
        })
    }

    /// Carries packets until `stop` is readable, and then disconnects.
    pub(crate) fn run(mut self, stop: BorrowedFd<'_>, readers: &UnixListener) -> Result<()> {
        let mut packet = vec![0; usize::from(u16::MAX)];
        loop {
            for source in self.wait(stop, readers.as_fd())? {
                match source {
                    Source::Stop => return Ok(()),
                    Source::Reader => self.host.counters.serve(readers),
                    Source::Tun => self.take_packets(&mut packet)?,
                    Source::Events => self.take_events()?,
                    Source::Sender(peer) => {
                        self.senders.entry(peer).and_modify(|it| it.on_completions(&mut self.host));
                    }
                    Source::Receiver(peer) => {
                        let receiver = self.receivers.get_mut(&peer);
                        if receiver.is_some_and(|it| !it.on_completions(&mut self.host)) {
                            self.receivers.remove(&peer);
                        }
                    }
                }
            }
        }
    }

    fn wait(&self, stop: BorrowedFd<'_>, readers: BorrowedFd<'_>) -> Result<Vec<Source>> {
        let receivers = self.receivers.iter();
        let receivers = receivers.map(|(&peer, it)| (Source::Receiver(peer), it.completions()));
        let senders = self.senders.iter();
        let senders =
            senders.filter_map(|(&peer, it)| Some((Source::Sender(peer), it.completions()?)));
        let others = [
            (Source::Events, self.host.events.as_fd()),
            (Source::Tun, self.host.tun.as_fd()),
            (Source::Reader, readers),
            (Source::Stop, stop),
        ];
        let all = receivers.chain(senders).chain(others);
        let (sources, mut fds): (Vec<_>, Vec<_>) =
            all.map(|(source, fd)| (source, PollFd::new(fd, PollFlags::POLLIN))).unzip();
        match poll(&mut fds, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for packets"),
        }
        let ready = sources.into_iter().zip(fds).filter(|(_, fd)| fd.any() != Some(false));
        Ok(ready.map(|(source, _)| source).collect())
    }

    fn take_packets(&mut self, room: &mut [u8]) -> Result<()> {
        for _ in 0..BATCH {
            let length = match self.host.tun.read(room) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                read => read.context("cannot read from the TUN device; was it deleted?")?,
            };
            let packet = &room[..length];
            match neighbours::destination(packet).and_then(|ip| self.neighbours.0.get(&ip)) {
                Some(&peer) => {
                    let sender = self.senders.entry(peer).or_insert_with(|| Sender::new(peer));
                    sender.send(&mut self.host, packet);
                }
                None => self.host.counters.dropped_no_peer += 1,
            }
        }
        Ok(())
    }

    fn take_events(&mut self) -> Result<()> {
        for _ in 0..BATCH {
            match self.host.events.try_next() {
                Some(Some(event)) => self.on_event(event)?,
                Some(None) => {}
                None => break,
            }
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Requested(incoming) => {
                self.on_request(incoming?);
                self.next_request = self.host.wait_for(self.listener.next(), Event::Requested);
            }
            Event::Outgoing(peer, progress) => {
                self.senders.entry(peer).and_modify(|it| it.on_progress(&mut self.host, progress));
            }
            Event::Accepted(peer, Ok(connection)) => {
                let receiver = self.receivers.entry(peer);
                receiver.and_modify(|it| it.on_established(&mut self.host, connection));
            }
            Event::Accepted(peer, Err(error)) => {
                tracing::debug!("{peer}: {error}");
                self.host.counters.accept_failures += 1;
                self.close_receiver(peer);
            }
            Event::IncomingClosed(peer, end) => {
                tracing::debug!("the connection from {peer}: {end}");
                self.close_receiver(peer);
            }
        }
        Ok(())
    }

    /// Dropping `incoming` rejects it.
    fn on_request(&mut self, incoming: Incoming) {
        let request = incoming.request();
        let qpn = Greeting::read(&request.remote.private_data).qpn;
        let peer = LinkAddress { gid: request.path.remote_gid, qpn };
        if !self.peers.contains(&peer) {
            self.host.counters.strangers += 1;
            return match self.host.counters.strangers {
                1 => tracing::warn!("rejected {peer}, which is not a peer; more are only counted"),
                _ => tracing::debug!("rejected {peer}, which is not a peer"),
            };
        }
        // A peer asks again only when it has given up its last connection.
        self.close_receiver(peer);
        match Receiver::accept(&mut self.host, peer, incoming) {
            Ok(receiver) => {
                self.receivers.insert(peer, receiver);
                self.has_warned_of_accept = false;
            }
            Err(error) => {
                self.host.counters.accept_failures += 1;
                match std::mem::replace(&mut self.has_warned_of_accept, true) {
                    false => tracing::warn!("rejected {peer}: {error}"),
                    true => tracing::debug!("rejected {peer}: {error}"),
                }
            }
        }
    }

    fn close_receiver(&mut self, peer: LinkAddress) {
        if let Some(mut receiver) = self.receivers.remove(&peer) {
            receiver.on_completions(&mut self.host);
        }
    }
}
