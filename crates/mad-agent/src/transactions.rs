//! The table of our requests, and their places in the windows.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use mad_wire::{Mad, MadHeader, PortId, Qpn};

use crate::redirect::Service;
use crate::rmpp::Key;
use crate::window::{Destination, Window};
use crate::{Address, Instant, Limits, Refused, Timers};

/// The low bits of a TID count the tries. umad refuses a TID that is still in flight, so each try
/// needs its own; a late response to any of them still ends the transaction.
const TRY_BITS: u32 = 5;
const MAX_RETRIES: u8 = 15;
pub(crate) const MAX_BUSY: u8 = 8;
pub(crate) const MAX_REDIRECTS: u8 = 4;
const _: () = assert!(MAX_RETRIES + MAX_BUSY + MAX_REDIRECTS < 1 << TRY_BITS);

/// A request of ours, or a response by RMPP, from when it is made until its one final
/// [`Event`](crate::Event). Numbers are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId(u64);

impl TransactionId {
    /// The low TID half of the first try.
    pub(crate) fn tid(self) -> u32 {
        (self.0 << TRY_BITS) as u32
    }
}

/// How long a request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Patience {
    /// The wait after each try. 1 s by default. It rests while an RMPP transfer is under way.
    pub timeout: Duration,
    /// How often an unanswered request is repeated: 3 by default, and at most 15.
    pub retries: u8,
    /// A limit on the whole, with the time in the queue, back-off and RMPP transfers.
    pub deadline: Option<Duration>,
}

impl Patience {
    /// Sets the wait after each try.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how often an unanswered request is repeated.
    #[must_use]
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// Sets a limit on the whole.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }
}

impl Default for Patience {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(1), retries: 3, deadline: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Queued,
    /// A try has left, and nothing has come back.
    Sent,
    /// The peer has acknowledged a part of the request's body.
    Sending,
    /// The peer has acknowledged all of it.
    Acknowledged,
    /// A part of the response has come.
    Receiving,
    /// The peer was busy.
    BackingOff,
}

#[derive(Clone, Debug)]
pub(crate) struct Transaction {
    pub(crate) to: Address,
    pub(crate) request: Mad,
    pub(crate) body: Option<Arc<Vec<u8>>>,
    pub(crate) phase: Phase,
    pub(crate) timeout: Duration,
    pub(crate) give_up: Instant,
    pub(crate) tries: u8,
    pub(crate) retries_left: u8,
    pub(crate) times_busy: u8,
    pub(crate) times_redirected: u8,
    /// The RMPP transfer of the request or of its response.
    pub(crate) transfer: Option<Key>,
    /// Whom the caller addressed.
    pub(crate) service: Service,
    destination: Destination,
}

impl Transaction {
    pub(crate) fn new(now: Instant, to: Address, request: Mad, patience: Patience) -> Self {
        Self {
            to,
            request,
            body: None,
            phase: Phase::Queued,
            timeout: patience.timeout,
            give_up: now + patience.deadline.unwrap_or(Duration::MAX),
            tries: 0,
            retries_left: patience.retries.min(MAX_RETRIES),
            times_busy: 0,
            times_redirected: 0,
            transfer: None,
            service: Service::of(&to, &request),
            destination: Destination::of(&to, &request),
        }
    }

    pub(crate) fn lane(&self) -> Lane {
        (self.to.port, self.request.header.class().qpn())
    }

    /// Whether `header` belongs to the latest try, and that is still open.
    pub(crate) fn is_current(&self, header: &MadHeader) -> bool {
        self.phase != Phase::BackingOff && header.tid_low() == self.request.header.tid_low()
    }
}

/// A port and one of its two queue pairs.
pub(crate) type Lane = (PortId, Qpn);

#[derive(Clone, Debug)]
pub(crate) struct Transactions {
    by_tid: HashMap<u32, (TransactionId, Transaction)>,
    windows: HashMap<Lane, Window>,
    pub(crate) timers: Timers<TransactionId, foldhash::fast::RandomState>,
    last_id: TransactionId,
}

impl Transactions {
    pub(crate) fn new(seed: u32) -> Self {
        Self {
            by_tid: HashMap::default(),
            windows: HashMap::default(),
            timers: Timers::default(),
            last_id: TransactionId(seed.into()),
        }
    }

    /// A new ID, whose TIDs no transaction has.
    pub(crate) fn fresh_id(&mut self) -> TransactionId {
        loop {
            self.last_id.0 += 1;
            if !self.by_tid.contains_key(&self.last_id.tid()) {
                return self.last_id;
            }
        }
    }

    pub(crate) fn queue(
        &mut self,
        transaction: Transaction,
        limits: &Limits,
    ) -> Result<TransactionId, Refused> {
        let (id, lane) = (self.fresh_id(), transaction.lane());
        let window = self.windows.entry(lane).or_default();
        window.join(transaction.destination, id, limits.window(lane.1), limits.queue)?;
        self.by_tid.insert(id.tid(), (id, transaction));
        Ok(id)
    }

    /// The next transaction that has room in the window of `lane`.
    pub(crate) fn admit(&mut self, lane: Lane, limits: &Limits) -> Option<TransactionId> {
        self.windows.get_mut(&lane)?.admit(limits.window(lane.1))
    }

    pub(crate) fn get_mut(&mut self, id: TransactionId) -> Option<&mut Transaction> {
        self.by_tid.get_mut(&id.tid()).filter(|(held, _)| *held == id).map(|(_, found)| found)
    }

    /// The transaction that has sent the TID in `header`. Like Linux, this ignores who answers.
    pub(crate) fn find(
        &self,
        port: PortId,
        header: &MadHeader,
    ) -> Option<(TransactionId, &Transaction)> {
        let (id, found) = self.by_tid.get(&(header.tid_low() >> TRY_BITS << TRY_BITS))?;
        let was_sent = header.tid_low() - id.tid() < found.tries.into();
        let is_alike = found.to.port == port && found.request.header.class() == header.class();
        (was_sent && is_alike).then_some((*id, found))
    }

    pub(crate) fn remove(&mut self, id: TransactionId, limits: &Limits) -> Option<Transaction> {
        self.get_mut(id)?;
        let (_, ended) = self.by_tid.remove(&id.tid())?;
        let lane = ended.lane();
        self.timers.cancel(id);
        self.windows.get_mut(&lane)?.leave(ended.destination, id, limits.window(lane.1));
        Some(ended)
    }

    /// The transactions of `port`, oldest first.
    pub(crate) fn on_port(&self, port: PortId) -> Vec<TransactionId> {
        let on_port = self.by_tid.values().filter(|(_, found)| found.to.port == port);
        let mut ids: Vec<_> = on_port.map(|&(id, _)| id).collect();
        ids.sort_unstable();
        ids
    }

    pub(crate) fn lanes(&self) -> Vec<Lane> {
        let mut lanes: Vec<_> = self.windows.keys().copied().collect();
        lanes.sort_unstable();
        lanes
    }
}
