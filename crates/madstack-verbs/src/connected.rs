//! Reliable connected queue pairs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use madstack::{Connect, Incoming, Offer, Pending, Reply, Target};

use crate::{
    Buffer, Connection, Connector, Depth, Device, Error, QueuePair, RemoteMemory, Result,
    Transition, sys,
};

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
        self.connector().offer()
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
        self.connector().connect(target, request)
    }

    /// The second half of [`Self::connect`], for a caller that has sent [`Self::offer`] with
    /// [`madstack::Stack::connect`] in order to judge the reply first. A failure rejects it.
    pub fn establish(&self, reply: Reply) -> Result<Connection> {
        self.connector().establish(reply)
    }

    /// Takes the queue pair to RTS, and only then sends the REP. A failure rejects the request.
    ///
    /// The result comes with the RTU. If that is lost, it comes with the device's "communication
    /// established", or when [`Self::poll`] finds the first message.
    pub fn accept(&mut self, incoming: Incoming, offer: Offer) -> Pending<Result<Connection>> {
        self.unconfirmed = Some(incoming.notifier());
        self.connector().accept(incoming, offer)
    }

    fn connector(&self) -> Connector {
        Connector {
            device: self.device().clone(),
            qp: Arc::<crate::queues::Queues>::clone(&self.queues),
        }
    }

    /// Sends the message in `buffer`.
    ///
    /// # Errors
    ///
    /// [`Error::Limit`] if there is no [room](Self::room), and [`Error::Mismatch`] if the buffer is
    /// of another [`Device`]. A failure on the way comes in the completion.
    pub fn send(&mut self, id: u64, buffer: Buffer) -> Result<()> {
        self.post(id, buffer, request(sys::IBV_WR_SEND, None, 0), None)
    }

    /// The same, with a number that the peer finds in [`Completion::immediate`](crate::Completion::immediate).
    pub fn send_with_immediate(&mut self, id: u64, buffer: Buffer, immediate: u32) -> Result<()> {
        self.post(id, buffer, request(sys::IBV_WR_SEND_WITH_IMM, None, immediate), None)
    }

    /// Writes the message in `buffer` into the peer's memory. A later send arrives only after it.
    pub fn write(&mut self, id: u64, buffer: Buffer, to: RemoteMemory) -> Result<()> {
        self.post(id, buffer, request(sys::IBV_WR_RDMA_WRITE, Some(to), 0), None)
    }

    /// The same, and then tells the peer so. That uses up one of its receives, which completes with
    /// `immediate`, with the length in [`Completion::written`](crate::Completion::written), and with an
    /// empty buffer.
    pub fn write_with_immediate(
        &mut self,
        id: u64,
        buffer: Buffer,
        to: RemoteMemory,
        immediate: u32,
    ) -> Result<()> {
        self.post(id, buffer, request(sys::IBV_WR_RDMA_WRITE_WITH_IMM, Some(to), immediate), None)
    }

    /// Reads as many bytes from the peer's memory as `buffer` is long, and not its whole capacity.
    ///
    /// Later work may overtake a read. So wait for its completion before you tell the peer that its
    /// memory is free again.
    ///
    /// # Errors
    ///
    /// Those of [`Self::send`], and [`Error::Mismatch`] if the peer serves no reads.
    pub fn read(&mut self, id: u64, buffer: Buffer, from: RemoteMemory) -> Result<()> {
        // The adapter would hold the read back for ever.
        if !self.queues.can_read.load(Ordering::Relaxed) {
            return Err(Error::Mismatch(
                "an RDMA read needs a connection, with our `initiator_depth` and the peer's \
                 `responder_resources` above zero",
            ));
        }
        self.post(id, buffer, request(sys::IBV_WR_RDMA_READ, Some(from), 0), None)
    }
}

fn request(opcode: u32, remote: Option<RemoteMemory>, immediate: u32) -> sys::ibv_send_wr {
    let mut request =
        sys::ibv_send_wr { opcode, imm_data: immediate.to_be(), ..Default::default() };
    if let Some(RemoteMemory { address, key }) = remote {
        request.wr.rdma = sys::ibv_send_rdma { remote_addr: address, rkey: key };
    }
    request
}
