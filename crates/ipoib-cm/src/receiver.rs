//! The connection that carries one peer's packets to us.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

use madstack::Incoming;
use madstack_verbs::{Buffer, Connection, Depth, QueuePair, Rc, Result};

use crate::host::{Event, Host, Wait};
use crate::wire::{self, LinkAddress};

/// A sender that gets further ahead than this has an RNR error, and connects again.
const DEPTH: Depth = Depth::new(0, 256);

pub(crate) struct Receiver {
    peer: LinkAddress,
    /// `None` until the RTU. Packets may come before that.
    connection: Option<Connection>,
    qp: QueuePair<Rc>,
    wait: Wait,
}

impl Receiver {
    pub(crate) fn accept(host: &mut Host, peer: LinkAddress, incoming: Incoming) -> Result<Self> {
        let mut qp = host.queue_pair(incoming.request().path.port, DEPTH)?;
        for id in 0..DEPTH.receives {
            let buffer = Buffer::new(qp.device(), host.greeting.receive_size as usize)?;
            qp.receive(id.into(), buffer)?;
        }
        let offer = host.greeting.reply(qp.offer(), incoming.request().remote.rnr_retry_count);
        let wait = host.wait_for(qp.accept(incoming, offer), move |it| Event::Accepted(peer, it));
        Ok(Self { peer, connection: None, qp, wait })
    }

    pub(crate) fn on_established(&mut self, host: &mut Host, connection: Connection) {
        let peer = self.peer;
        tracing::debug!("accepted a connection from {peer}");
        host.counters.accepts += 1;
        self.wait = host.wait_for(connection.closed(), move |end| Event::IncomingClosed(peer, end));
        self.connection = Some(connection);
    }

    pub(crate) fn completions(&self) -> BorrowedFd<'_> {
        self.qp.as_fd()
    }

    /// Passes on the packets that have come. Returns whether the connection still works.
    pub(crate) fn on_completions(&mut self, host: &mut Host) -> bool {
        let (messages, mut works) = host.reap(self.peer, &mut self.qp);
        for message in messages {
            // The kernel refuses a packet while the interface is down.
            match wire::packet_in(&message.buffer).map(|packet| host.tun.write(packet)) {
                Some(Ok(length)) => {
                    host.counters.rx_packets += 1;
                    host.counters.rx_bytes += length as u64;
                }
                _ => host.counters.dropped_on_receipt += 1,
            }
            if works && let Err(error) = self.qp.receive(message.id, message.buffer) {
                tracing::warn!("{}: {error}", self.peer);
                works = false;
            }
        }
        works
    }
}
