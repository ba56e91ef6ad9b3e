//! Requests that wait for their response.

use std::collections::HashMap;
use std::time::Duration;

use mad_wire::{Mad, PortId};

use crate::{Address, Instant, Timers, Transmit};

/// The low bits of a TID count the tries. umad refuses a TID that is still in flight, so each try
/// needs its own; a late response to any of them still ends the transaction.
const TRY_BITS: u32 = 4;

/// A request of ours, from when it is made until its one final [`Event`](crate::Event).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId(u32);

/// How long a request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Patience {
    /// The wait after each try. 1 s by default.
    pub timeout: Duration,
    /// How often the request is repeated: 3 by default, and at most 15.
    pub retries: u8,
    /// A limit on the whole, which cuts the tries short.
    pub deadline: Option<Duration>,
}

impl Default for Patience {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(1), retries: 3, deadline: None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Transaction {
    pub(crate) to: Address,
    request: Mad,
    timeout: Duration,
    give_up: Instant,
    max_tries: u8,
    pub(crate) tries: u8,
}

#[derive(Clone, Debug)]
pub(crate) struct Transactions {
    waiting: HashMap<TransactionId, Transaction>,
    timers: Timers<TransactionId>,
    last_id: u32,
}

impl Transactions {
    pub(crate) fn new(seed: u32) -> Self {
        Self { waiting: HashMap::new(), timers: Timers::default(), last_id: seed }
    }

    pub(crate) fn begin(
        &mut self,
        now: Instant,
        to: Address,
        request: Mad,
        patience: Patience,
    ) -> TransactionId {
        let id = loop {
            self.last_id = self.last_id.wrapping_add(1) & u32::MAX >> TRY_BITS;
            if !self.waiting.contains_key(&TransactionId(self.last_id)) {
                break TransactionId(self.last_id);
            }
        };
        let max_tries = patience.retries.min((1 << TRY_BITS) - 1) + 1;
        let give_up = now + patience.deadline.unwrap_or(Duration::MAX);
        let timeout = patience.timeout;
        self.waiting.insert(id, Transaction { to, request, timeout, give_up, max_tries, tries: 0 });
        id
    }

    /// The next try, or `None` if none is left.
    pub(crate) fn try_again(&mut self, now: Instant, id: TransactionId) -> Option<Transmit> {
        let transaction = self.waiting.get_mut(&id)?;
        let is_repeat = transaction.tries > 0;
        let tries_left = transaction.max_tries - transaction.tries;
        if tries_left == 0 || is_repeat && now >= transaction.give_up {
            return None;
        }
        let mut mad = transaction.request;
        mad.header.set_tid_low(id.0 << TRY_BITS | u32::from(transaction.tries));
        transaction.tries += 1;
        self.timers.set(id, (now + transaction.timeout).min(transaction.give_up));
        let rest = transaction.timeout.saturating_mul(tries_left.into());
        let response_timeout = Some(rest.min(transaction.give_up - now));
        Some(Transmit { to: transaction.to, mad, response_timeout, is_repeat })
    }

    /// The transaction that `response` answers. Like Linux, this ignores who sent it.
    pub(crate) fn answered_by(&self, port: PortId, response: &Mad) -> Option<TransactionId> {
        let id = TransactionId(response.header.tid_low() >> TRY_BITS);
        let Transaction { to, request, .. } = self.waiting.get(&id)?;
        (to.port == port && request.header.class() == response.header.class()).then_some(id)
    }

    pub(crate) fn end(&mut self, id: TransactionId) -> Option<Transaction> {
        self.timers.cancel(id);
        self.waiting.remove(&id)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<TransactionId> {
        self.timers.pop_due(now)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }
}
