//! All transfers in progress, and those just received.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_stats::DropReason;
use mad_wire::rmpp::{RmppHeader, RmppStatus, RmppType};
use mad_wire::{Mad, PortId};

use super::receiver::{Receiver, ack};
use super::{Key, Sender, check, farewell, packet, reply};
use crate::event::Outbox;
use crate::{Address, Failure, Instant, Limits, Refused, Timers, TransactionId, Transmit};

/// How long the duplicates of a received message are acknowledged, and not taken as a new one.
const LINGER: Duration = Duration::from_secs(20);
/// Past this, the oldest is forgotten early.
const MAX_LINGERING: usize = 16_384;

/// A turn in a transfer that its owner must know of.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is returned, and never stored")]
pub(crate) enum Outcome {
    /// The first ACK came.
    Sending(TransactionId),
    Sent(TransactionId),
    /// The first of several segments came.
    Receiving(TransactionId),
    Received {
        owner: Option<TransactionId>,
        from: Address,
        head: Mad,
        body: Vec<u8>,
    },
    Failed(TransactionId, Address, Failure),
}

#[derive(Clone, Debug)]
enum Transfer {
    Out(Sender),
    In(Receiver),
}

impl Transfer {
    fn owner(&self) -> Option<TransactionId> {
        match self {
            Self::Out(sender) => sender.owner,
            Self::In(receiver) => receiver.owner,
        }
    }

    /// A packet of ours within this transfer.
    fn control(&self, rmpp: RmppHeader) -> Transmit {
        match self {
            Self::Out(sender) => Transmit::new(sender.to, packet(&sender.head, rmpp)),
            Self::In(receiver) => Transmit::new(receiver.from, reply(&receiver.head, rmpp)),
        }
    }

    fn failed(&self, cause: Failure) -> Option<Outcome> {
        let peer = match self {
            Self::Out(sender) => sender.to,
            Self::In(receiver) => receiver.from,
        };
        Some(Outcome::Failed(self.owner()?, peer, cause))
    }

    /// What counts against [`Limits::memory`]. The size of our own requests is up to the caller.
    fn memory(&self) -> usize {
        match self {
            Self::Out(sender) if sender.head.header.is_response() => sender.body.capacity(),
            Self::Out(_) => 0,
            Self::In(receiver) => receiver.body.capacity(),
        }
    }
}

/// A request and its response never move at once, so each [`Key`] has one transfer at most.
#[derive(Clone, Debug)]
pub(crate) struct Transfers {
    active: BTreeMap<Key, Transfer>,
    timers: Timers<Key>,
    memory: usize,
    /// The number of segments in each message that was received lately.
    lingering: BTreeMap<Key, u32>,
    linger_timers: Timers<Key>,
}

impl Transfers {
    pub(crate) fn new() -> Self {
        Self {
            active: BTreeMap::new(),
            timers: Timers::default(),
            memory: 0,
            lingering: BTreeMap::new(),
            linger_timers: Timers::default(),
        }
    }

    pub(crate) fn is_active(&self, key: &Key) -> bool {
        self.active.contains_key(key)
    }

    pub(crate) fn knows(&self, key: &Key) -> bool {
        self.is_active(key) || self.lingering.contains_key(key)
    }

    /// Whether a peer's request may have one more transfer, of `size` bytes.
    pub(crate) fn room(&self, key: &Key, size: usize, limits: &Limits) -> Result<(), Refused> {
        let Some((peer, _)) = key.requester else { return Ok(()) };
        let requesters = || self.active.keys().filter_map(|key| key.requester);
        let (all, own) = (requesters().count(), requesters().filter(|r| r.0 == peer).count());
        if all >= limits.transfers {
            Err(Refused::TooManyTransfers(all))
        } else if own >= limits.transfers.div_ceil(4) {
            Err(Refused::TooManyTransfers(own))
        } else if size > limits.memory.saturating_sub(self.memory) {
            Err(Refused::NoMemory(limits.memory))
        } else {
            Ok(())
        }
    }

    pub(crate) fn send(
        &mut self,
        now: Instant,
        mut sender: Sender,
        limits: &Limits,
        out: &mut Outbox,
    ) -> Key {
        let key = Key::leaving(&sender.to, &sender.head.header);
        self.timers.set(key, sender.pump(now, limits, out));
        self.insert(key, Transfer::Out(sender));
        key
    }

    fn insert(&mut self, key: Key, transfer: Transfer) {
        self.memory += transfer.memory();
        self.memory -= self.active.insert(key, transfer).map_or(0, |old| old.memory());
    }

    fn remove(&mut self, key: Key) -> Option<Transfer> {
        self.timers.cancel(key);
        self.active.remove(&key).inspect(|ended| self.memory -= ended.memory())
    }

    /// Ends a transfer, and tells the peer nothing.
    pub(crate) fn fail(&mut self, key: Key, cause: Failure) -> Option<Outcome> {
        self.remove(key)?.failed(cause)
    }

    /// Ends a transfer that is no longer wanted. `aloud`, a peer in the midst of it is told.
    pub(crate) fn abandon(&mut self, key: Key, aloud: bool, out: &mut Outbox) {
        match self.remove(key).filter(|_| aloud) {
            Some(Transfer::Out(sender)) if sender.is_done() || !sender.has_begun() => {}
            Some(ended) => {
                out.transmits.push_back(ended.control(RmppHeader::abort(RmppStatus::UNSPECIFIED)));
            }
            None => {}
        }
    }

    pub(crate) fn owned_by(&self, owner: TransactionId) -> Option<Key> {
        self.active.iter().find(|(_, found)| found.owner() == Some(owner)).map(|(&key, _)| key)
    }

    pub(crate) fn on_port(&self, port: PortId) -> Vec<Key> {
        self.active.keys().copied().filter(|key| key.port == port).collect()
    }

    /// Takes a packet that is known or wanted. A transfer that it begins is `owner`'s.
    pub(crate) fn handle(
        &mut self,
        now: Instant,
        (from, mad): (&Address, &Mad),
        owner: Option<TransactionId>,
        limits: &Limits,
        out: &mut Outbox,
    ) -> Option<Outcome> {
        let (key, rmpp) = (Key::arriving(from, &mad.header), mad.rmpp_header());
        let result =
            check(rmpp).map_err(Failure::Protocol).and_then(|()| match rmpp.packet_type() {
                RmppType::DATA => self.handle_data(now, (from, mad), owner, limits, out),
                RmppType::ACK => self.handle_ack(now, key, rmpp, limits, out),
                _ => Err(Failure::PeerAborted(rmpp.status())),
            });
        result.unwrap_or_else(|cause| {
            if let Some(rmpp) = farewell(&cause) {
                let is_full = matches!(cause, Failure::NoRoom(_));
                let reason = if is_full { DropReason::Overload } else { DropReason::Malformed };
                out.stats.count_drop(from.port, reason);
                out.transmits.push_back(Transmit::new(*from, reply(mad, rmpp)));
            }
            let owner = self.remove(key).and_then(|ended| ended.owner()).or(owner)?;
            Some(Outcome::Failed(owner, *from, cause))
        })
    }

    fn handle_ack(
        &mut self,
        now: Instant,
        key: Key,
        rmpp: &RmppHeader,
        limits: &Limits,
        out: &mut Outbox,
    ) -> Result<Option<Outcome>, Failure> {
        // Others are late, or invite a response, which is safe to begin with a window of 1.
        let Some(Transfer::Out(sender)) = self.active.get_mut(&key) else { return Ok(None) };
        let (owner, had_begun) = (sender.owner, sender.has_begun());
        if !sender.handle_ack(now, rmpp, out).map_err(Failure::Protocol)? {
            return Ok(None);
        } else if !sender.is_done() {
            self.timers.set(key, sender.pump(now, limits, out));
            return Ok(owner.filter(|_| !had_begun && sender.has_begun()).map(Outcome::Sending));
        }
        // A request stays until its response, to renew the invitation after a repeated ACK.
        if sender.response_timeout.is_none() {
            self.remove(key);
        }
        self.timers.cancel(key);
        Ok(owner.map(Outcome::Sent))
    }

    fn handle_data(
        &mut self,
        now: Instant,
        (from, mad): (&Address, &Mad),
        owner: Option<TransactionId>,
        limits: &Limits,
        out: &mut Outbox,
    ) -> Result<Option<Outcome>, Failure> {
        let key = Key::arriving(from, &mad.header);
        let mut send_ack = |n| out.transmits.push_back(Transmit::new(*from, reply(mad, ack(n))));
        if let Some(&count) = self.lingering.get(&key) {
            send_ack(count);
            return Ok(None);
        }
        let is_new = mad.rmpp_header().first()
            && match self.active.get(&key) {
                None => true,
                // A response stands in for the last ACK of its request.
                Some(Transfer::Out(_)) => key.requester.is_none(),
                Some(Transfer::In(_)) => false,
            };
        if is_new {
            self.room(&key, 0, limits).map_err(Failure::NoRoom)?;
            self.insert(key, Transfer::In(Receiver::new(now, owner, *from, *mad)));
        }
        let Some(Transfer::In(receiver)) = self.active.get_mut(&key) else {
            out.stats.count_drop(from.port, DropReason::UnknownTransfer);
            return Ok(None);
        };
        let before = receiver.body.capacity();
        if receiver.accept(now, mad, limits, limits.memory.saturating_sub(self.memory))? {
            send_ack(receiver.received);
        }
        self.memory += receiver.body.capacity() - before;
        if !receiver.is_done() {
            self.timers.set(key, receiver.clock.expiry(limits));
            return Ok(owner.filter(|_| is_new).map(Outcome::Receiving));
        }
        let Some(Transfer::In(done)) = self.remove(key) else { return Ok(None) };
        self.linger(now, key, done.received);
        let Receiver { owner, from, head, body, .. } = done;
        Ok(Some(Outcome::Received { owner, from, head, body }))
    }

    fn linger(&mut self, now: Instant, key: Key, count: u32) {
        if self.lingering.len() >= MAX_LINGERING {
            self.forget_one(now + LINGER);
        }
        self.lingering.insert(key, count);
        self.linger_timers.set(key, now + LINGER);
    }

    /// Forgets the oldest received message, if its time has come.
    pub(crate) fn forget_one(&mut self, now: Instant) -> bool {
        self.linger_timers.pop_due(now).and_then(|key| self.lingering.remove(&key)).is_some()
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Key> {
        self.timers.pop_due(now)
    }

    pub(crate) fn handle_timeout(
        &mut self,
        now: Instant,
        key: Key,
        limits: &Limits,
        out: &mut Outbox,
    ) -> Option<Outcome> {
        let next = match self.active.get_mut(&key)? {
            Transfer::In(Receiver { clock, .. }) => {
                clock.check(now, limits).map(|()| clock.expiry(limits))
            }
            Transfer::Out(sender) => sender.clock.check(now, limits).map(|()| {
                sender.wake(out);
                sender.pump(now, limits, out)
            }),
        };
        let cause = next.map(|due| self.timers.set(key, due)).err()?;
        let ended = self.remove(key)?;
        let status = match (&ended, &cause) {
            (Transfer::Out(_), Failure::Stalled(_)) => RmppStatus::TOO_MANY_RETRIES,
            _ => RmppStatus::TOO_LONG,
        };
        out.transmits.push_back(ended.control(RmppHeader::abort(status)));
        ended.failed(cause)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next().into_iter().chain(self.linger_timers.next()).min()
    }
}
