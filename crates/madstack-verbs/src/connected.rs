//! Reliable connections: the queue pair's steps, in the order that the protocol needs.

use std::net::SocketAddr;
use std::sync::Arc;

use madstack::wire::TimeoutExp;
use madstack::{
    Confirmation, Connect, End, Incoming, Notifier, Offer, Pending, QpAttributes, QpType, Remote,
    Reply, Target,
};

use crate::queues::Queues;
use crate::{Buffer, Depth, Device, Error, QueuePair, RemoteMemory, Result, Side, Transition, sys};

/// The kind of a reliable connected [`QueuePair`]. Each serves one connection.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rc;

impl QueuePair<Rc> {
    /// A queue pair that takes receives, and is ready to connect or to accept.
    ///
    /// # Errors
    ///
    /// [`Error::Limit`] if `depth` is more than the device has.
    pub fn rc(device: &Device, depth: Depth) -> Result<Self> {
        let new = Self::new(device, sys::IBV_QPT_RC, depth, Rc)?;
        new.queues.apply([Transition::early_init(device.port().number, 0)])?;
        Ok(new)
    }

    /// An offer of this queue pair, with its device's depths and ack delay. Change what you like,
    /// but do not raise the depths.
    pub fn offer(&self) -> Offer {
        let (mut offer, limits) = (Offer::new(self.qpn()), self.device().limits());
        let depth = |limit: i32| limit.clamp(0, u8::MAX.into()) as u8;
        offer.responder_resources = depth(limits.max_qp_rd_atom);
        offer.initiator_depth = depth(limits.max_qp_init_rd_atom);
        offer.ack_delay = TimeoutExp::saturating(limits.local_ca_ack_delay);
        offer
    }

    /// Asks for a connection with [`Self::offer`], or a [`Connect`] made from it. When the reply
    /// comes, it takes the queue pair to RTS, and only then sends the RTU.
    ///
    /// # Errors
    ///
    /// [`Error::Cm`] with those of [`madstack::Stack::connect`], and [`Error::Mismatch`] if the
    /// offer or the path does not suit this queue pair.
    pub fn connect(
        &self,
        target: impl Into<Target>,
        request: impl Into<Connect>,
    ) -> Pending<Result<Connection>> {
        let (stack, request) = (self.device().stack(), request.into());
        let target = target.into().leaving_by(self.device().port());
        let reply = self.check_offer(&request.offer).map(|()| stack.connect(target, request));
        let queues = Arc::clone(&self.queues);
        stack.pending(async move { establish(queues, reply?.await?) })
    }

    /// The second half of [`Self::connect`], for a caller that has sent [`Self::offer`] with
    /// [`madstack::Stack::connect`] in order to judge the reply first. A failure rejects it.
    pub fn establish(&self, reply: Reply) -> Result<Connection> {
        establish(Arc::clone(&self.queues), reply)
    }

    /// Takes the queue pair to RTS, and only then sends the REP. A failure rejects the request.
    ///
    /// The result comes with the RTU. If that is lost, it comes with the device's "communication
    /// established", or when [`Self::poll`] finds the first message.
    pub fn accept(&mut self, incoming: Incoming, offer: Offer) -> Pending<Result<Connection>> {
        let start = || -> Result<_> {
            self.check_offer(&offer)?;
            let agreed = incoming.qp_attributes(&offer);
            let running = Running::start(Arc::clone(&self.queues), &agreed, Side::Listener)?;
            running.subscribe(incoming.notifier());
            self.unconfirmed = Some(incoming.notifier());
            Ok((running, incoming.accept(offer)?))
        };
        let started = start();
        self.device().stack().pending(async move {
            let (running, accepting) = started?;
            Ok(Connection::new(running, accepting.await?))
        })
    }

    /// Sends the message in `buffer`.
    ///
    /// # Errors
    ///
    /// [`Error::Limit`] if there is no [room](Self::room), and [`Error::Mismatch`] if the buffer is
    /// of another [`Device`]. A failure on the way comes in the completion.
    pub fn send(&mut self, id: u64, buffer: Buffer) -> Result<()> {
        let request = sys::ibv_send_wr { opcode: sys::IBV_WR_SEND, ..Default::default() };
        self.post(id, buffer, request, None)
    }

    /// Writes it into the peer's memory. A later send arrives only after it.
    pub fn write(&mut self, id: u64, buffer: Buffer, to: RemoteMemory) -> Result<()> {
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_RDMA_WRITE, ..Default::default() };
        request.wr.rdma = sys::ibv_send_rdma { remote_addr: to.address, rkey: to.key };
        self.post(id, buffer, request, None)
    }

    fn check_offer(&self, offer: &Offer) -> Result<()> {
        let most = self.offer();
        let is_within = offer.responder_resources <= most.responder_resources
            && offer.initiator_depth <= most.initiator_depth;
        let complaint =
            "the offer is not one that this queue pair can keep; start from its `offer`";
        (offer.qpn == most.qpn && is_within).then_some(()).ok_or(Error::Mismatch(complaint))
    }
}

fn establish(queues: Arc<Queues>, reply: Reply) -> Result<Connection> {
    let running = Running::start(queues, reply.qp_attributes(), Side::Requester)?;
    let connection = reply.establish(&[])?;
    running.subscribe(connection.notifier());
    Ok(Connection::new(running, connection))
}

/// A queue pair in RTS, which is stopped when this is dropped.
#[derive(Debug)]
struct Running(Arc<Queues>);

impl Running {
    fn start(queues: Arc<Queues>, agreed: &QpAttributes, side: Side) -> Result<Self> {
        if agreed.transport != QpType::Rc {
            return Err(Error::Mismatch("the connection is not RC, but the queue pair is"));
        } else if agreed.init.port.guid != queues.device.port().guid {
            return Err(Error::Mismatch(
                "the connection uses another device than the queue pair; open that of its path",
            ));
        }
        queues.apply(Transition::connecting(agreed, side))?;
        Ok(Self(queues))
    }

    fn subscribe(&self, notifier: Notifier) {
        self.0.device.events().subscribe(self.0.qpn, notifier);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// The connection of a [`QueuePair`]. Dropping it disconnects.
///
/// Whoever ends it, the queue pair is stopped before our DREQ or DREP leaves, whether or not
/// anyone waits for that. The queue pair's number stays taken until timewait is over.
#[derive(Debug)]
#[must_use = "dropping this disconnects"]
pub struct Connection {
    // Fields are dropped in this order.
    running: Running,
    cm: Arc<madstack::Connection>,
}

impl Connection {
    fn new(running: Running, cm: madstack::Connection) -> Self {
        let cm = Arc::new(cm);
        let (closed, released) = (cm.closed(), cm.released());
        let (queues, handle) = (Arc::clone(&running.0), Arc::downgrade(&cm));
        running.0.device.events().spawn(async move {
            closed.await;
            queues.stop();
            drop(handle.upgrade().map(|cm| cm.disconnect()));
            released.await;
            drop(queues);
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

    /// Stops the queue pair, which flushes its work, then disconnects and returns [`Self::closed`].
    pub fn disconnect(&self) -> Pending<End> {
        self.running.0.stop();
        self.cm.disconnect()
    }

    /// Waits until the connection is over, and says who ended it and why.
    pub fn closed(&self) -> Pending<End> {
        self.cm.closed()
    }
}
