//! The connection of a queue pair.

use std::net::SocketAddr;
use std::time::Duration;

use madstack::wire::cm::AprStatus;
use madstack::{
    Confirmation, End, Notifier, Path, PathProposal, Pending, QpAttributes, QpPath, Remote,
};

use crate::connector::Running;
use crate::{Result, Transition};

/// The private data that a DREQ holds.
const MAX_DISCONNECT_DATA: usize = 220;

/// The connection of a [`QueuePair`](crate::QueuePair). Dropping it disconnects.
///
/// Whoever ends it, the queue pair is stopped before our DREQ or DREP leaves, whether or not
/// anyone waits for that. The queue pair's number stays taken until timewait is over.
#[derive(Debug)]
#[must_use = "dropping this disconnects"]
pub struct Connection {
    // Fields are dropped in this order.
    running: Running,
    cm: madstack::Connection,
}

impl Connection {
    pub(crate) fn new(running: Running, cm: madstack::Connection) -> Self {
        let (closed, released, notifier) = (cm.closed(), cm.released(), cm.notifier());
        let connector = running.0.clone();
        running.0.device.events().spawn(async move {
            closed.await;
            connector.qp.stop();
            notifier.disconnect();
            released.await;
            drop(connector);
        });
        Self { running, cm }
    }

    /// What the peer offered.
    pub fn remote(&self) -> &Remote {
        self.cm.remote()
    }

    /// The attributes of the queue pair, as they were agreed.
    pub fn qp_attributes(&self) -> &QpAttributes {
        self.cm.qp_attributes()
    }

    /// What established the connection.
    pub fn confirmation(&self) -> &Confirmation {
        self.cm.confirmation()
    }

    /// Our address and port, if the connection was asked for by those.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.cm.local_addr()
    }

    /// The peer's.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.cm.peer_addr()
    }

    /// The way to pass on the queue pair's events. The device's thread does so for a `QueuePair`.
    pub fn notifier(&self) -> Notifier {
        self.cm.notifier()
    }

    /// Stops the queue pair, which flushes its work, then disconnects and returns [`Self::closed`].
    pub fn disconnect(&self) -> Pending<End> {
        self.running.0.qp.stop();
        self.cm.disconnect()
    }

    /// Like [`Self::disconnect`], with up to 220 bytes of private data. If the peer is silent,
    /// [`End::TimedOut`] comes by `deadline`. With too much data, the queue pair goes on running.
    pub fn disconnect_with(
        &self,
        private_data: &[u8],
        deadline: Option<Duration>,
    ) -> Result<Pending<End>> {
        // A call that is refused leaves the connection working.
        if private_data.len() <= MAX_DISCONNECT_DATA {
            self.running.0.qp.stop();
        }
        Ok(self.cm.disconnect_with(private_data, deadline)?)
    }

    /// Waits until the connection is over, and says who ended it and why.
    pub fn closed(&self) -> Pending<End> {
        self.cm.closed()
    }

    /// Waits until timewait is over too.
    pub fn released(&self) -> Pending<()> {
        self.cm.released()
    }

    /// Proposes a path to fail over to, and loads it into the queue pair once the peer has agreed.
    /// See [`madstack::Connection::load_path`].
    pub fn load_path(&mut self, path: Path, private_data: &[u8]) -> Pending<Result<QpPath>> {
        let (agreed, connector) = (self.cm.load_path(path, private_data), self.running.0.clone());
        self.running.0.device.stack().pending(async move {
            let path = agreed.await?;
            connector.qp.modify(Transition::load_path(&path)).map(|()| path)
        })
    }

    /// Waits for the requester to propose a path. `None` once the connection is closed.
    pub fn path_proposed(&self) -> Pending<Option<PathProposal>> {
        self.cm.path_proposed()
    }

    /// Answers a proposal. With [`AprStatus::SUCCESS`], its path is first loaded into the queue pair.
    pub fn answer_path(
        &self,
        proposal: &PathProposal,
        status: AprStatus,
        private_data: &[u8],
    ) -> Result<()> {
        if status == AprStatus::SUCCESS {
            self.running.0.qp.modify(Transition::load_path(&proposal.alternate))?;
        }
        Ok(self.cm.answer_path(status, private_data)?)
    }
}
