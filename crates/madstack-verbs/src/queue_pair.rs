//! Posting work and taking its completions, for either kind of queue pair.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use madstack::{Notifier, Qpn};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::{done, within};
use crate::memory::GRH_SIZE;
use crate::queues::Queues;
use crate::{Buffer, Completion, Destination, Device, Error, Modify, Result, Status, Work, sys};

/// The `wr_id`s. Each queue completes in order, so it is enough to know which one it was.
const SEND_QUEUE: u64 = 0;
const RECEIVE_QUEUE: u64 = 1;

/// How many work requests can be under way at once, until their completions are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Depth {
    /// Sends, RDMA writes and RDMA reads.
    pub sends: u32,
    /// Receives.
    pub receives: u32,
}

impl Depth {
    /// A depth with these values.
    pub const fn new(sends: u32, receives: u32) -> Self {
        Self { sends, receives }
    }
}

/// A queue pair, either [`Rc`](crate::Rc) or [`Ud`](crate::Ud), with its own completion queue.
///
/// Every work request gives one [`Completion`]. One that cannot be posted drops its buffer.
/// [`Self::wait`] blocks for one, and [`Self::completion`] is awaited. To wait in a loop of your own, [`Self::poll`] until it gives `None`, then poll the descriptor.
/// Dropping this stops the queue pair.
#[derive(Debug)]
pub struct QueuePair<Kind> {
    pub(crate) queues: Arc<Queues>,
    /// Of an accepted connection, until its first message.
    pub(crate) unconfirmed: Option<Notifier>,
    depth: Depth,
    header_size: usize,
    sends: VecDeque<Posted>,
    receives: VecDeque<Posted>,
    pub(crate) kind: Kind,
}

#[derive(Debug)]
struct Posted {
    id: u64,
    work: Work,
    buffer: Buffer,
    /// The adapter reads the address handle until the send is over.
    _to: Option<Destination>,
}

impl<Kind> QueuePair<Kind> {
    pub(crate) fn new(device: &Device, qp_type: u32, depth: Depth, kind: Kind) -> Result<Self> {
        Ok(Self {
            queues: Arc::new(Queues::new(device, qp_type, depth)?),
            unconfirmed: None,
            depth,
            header_size: if qp_type == sys::IBV_QPT_UD { GRH_SIZE } else { 0 },
            sends: VecDeque::with_capacity(depth.sends as usize),
            receives: VecDeque::with_capacity(depth.receives as usize),
            kind,
        })
    }

    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.queues.qpn
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.queues.device
    }

    /// How many more of each kind can be posted now.
    pub fn room(&self) -> Depth {
        let Depth { sends, receives } = self.depth;
        Depth::new(sends - self.sends.len() as u32, receives - self.receives.len() as u32)
    }

    /// Offers the whole capacity of `buffer` for a message. Do so before connecting, since the
    /// peer may send at once.
    ///
    /// # Errors
    ///
    /// [`Error::Limit`] if there is no [room](Self::room), and [`Error::Mismatch`] if the buffer is
    /// of another [`Device`].
    pub fn receive(&mut self, id: u64, buffer: Buffer) -> Result<()> {
        self.check(&buffer, "receives under way", self.receives.len(), self.depth.receives)?;
        let mut span = buffer.to_receive(self.header_size);
        let mut request = sys::ibv_recv_wr { wr_id: RECEIVE_QUEUE, ..Default::default() };
        // To some adapters, a length of zero means 2 GiB.
        (request.num_sge, request.sg_list) = ((span.length > 0).into(), &raw mut span);
        let mut refused = ptr::null_mut();
        // SAFETY: nobody sees the buffer until its completion. If it is dropped before, its
        // bytes are used for nothing else until they have been deregistered.
        let status =
            unsafe { sys::ibv_post_recv(self.queues.qp, &raw mut request, &raw mut refused) };
        done("post a receive", status)?;
        self.receives.push_back(Posted { id, work: Work::Receive, buffer, _to: None });
        Ok(())
    }

    /// Posts a request that has its opcode and its target. That of a datagram must be `to`.
    pub(crate) fn post(
        &mut self,
        id: u64,
        buffer: Buffer,
        mut request: sys::ibv_send_wr,
        to: Option<Destination>,
    ) -> Result<()> {
        self.check(&buffer, "sends under way", self.sends.len(), self.depth.sends)?;
        let mut span = buffer.to_send();
        request.wr_id = SEND_QUEUE;
        (request.num_sge, request.sg_list) = ((span.length > 0).into(), &raw mut span);
        let mut refused = ptr::null_mut();
        // SAFETY: the buffer and the address handle are kept until the completion.
        let status =
            unsafe { sys::ibv_post_send(self.queues.qp, &raw mut request, &raw mut refused) };
        done("post a send, which needs a queue pair that is ready", status)?;
        let work = match request.opcode {
            sys::IBV_WR_RDMA_WRITE | sys::IBV_WR_RDMA_WRITE_WITH_IMM => Work::Write,
            sys::IBV_WR_RDMA_READ => Work::Read,
            _ => Work::Send,
        };
        self.sends.push_back(Posted { id, work, buffer, _to: to });
        Ok(())
    }

    fn check(&self, buffer: &Buffer, what: &'static str, posted: usize, depth: u32) -> Result<()> {
        if buffer.device() != self.device() {
            return Err(Error::Mismatch("the buffer is of another Device than the queue pair"));
        }
        within(what, posted as u64 + 1, depth.into())
    }

    /// A completion that is there now.
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let Some(raw) = self.queues.next_completion()? else { return Ok(None) };
        let queue = if raw.wr_id == SEND_QUEUE { &mut self.sends } else { &mut self.receives };
        let unasked = Error::Mismatch("the device completed work that was never posted");
        let Posted { id, work, mut buffer, .. } = queue.pop_front().ok_or(unasked)?;
        let (status, mut immediate, mut written) = (Status(raw.status), None, None);
        if work == Work::Receive {
            buffer.set_received(0);
        }
        if work == Work::Receive && status == Status::SUCCESS {
            // An RDMA write with immediate data uses up a receive, and puts nothing into it.
            if raw.opcode == sys::IBV_WC_RECV {
                buffer.set_received((raw.byte_len as usize).saturating_sub(self.header_size));
            } else {
                written = Some(raw.byte_len as usize);
            }
            immediate =
                (raw.wc_flags & sys::IBV_WC_WITH_IMM != 0).then(|| u32::from_be(raw.imm_data));
            // Not every device reports "communication established" once it is past RTR.
            self.unconfirmed.take().inspect(|notifier| notifier.established());
        }
        let vendor_code = raw.vendor_err;
        Ok(Some(Completion { id, work, status, vendor_code, immediate, written, buffer, raw }))
    }

    /// Waits for a completion, on any async runtime. Dropping the wait loses none.
    pub async fn completion(&mut self) -> Result<Completion> {
        poll_fn(|context| self.poll_completion(context)).await
    }

    /// The same, for a future or a stream of your own. The device's thread wakes the task.
    pub fn poll_completion(&mut self, context: &mut Context<'_>) -> Poll<Result<Completion>> {
        if let Some(completion) = self.poll()? {
            return Poll::Ready(Ok(completion));
        }
        self.device().events().wake_when_readable(self.qpn(), self.as_fd(), context.waker())?;
        Poll::Pending
    }

    /// Blocks until there is a completion. `None` after `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Completion>> {
        let start = Instant::now();
        loop {
            let (completion, left) = (self.poll()?, timeout.saturating_sub(start.elapsed()));
            if completion.is_some() || left.is_zero() {
                return Ok(completion);
            }
            let left = PollTimeout::try_from(left.as_micros().div_ceil(1000));
            let mut channel = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
            // A signal only makes for one more round.
            let _ = poll(&mut channel, left.unwrap_or(PollTimeout::MAX));
        }
    }
}

impl<Kind> AsFd for QueuePair<Kind> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queues.as_fd()
    }
}

impl<Kind> Drop for QueuePair<Kind> {
    fn drop(&mut self) {
        self.queues.stop();
    }
}
